"""Maps: fires with a shard for each item of a list.

The list is copied when the fire is recorded, so that nothing done to the parent later changes it.
Runs are made for it a part at a time, as the queue gets to them. Until then one queued run, which
is UNSPLIT and has the first such item's position as its shard, stands for all that are left. So no
transaction is large, and killing that run ends the rest of the map.
"""

from collections.abc import Iterator, Sequence

from msgspec import Raw, ValidationError, json
from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, delete, func, or_, select

from jobroll_admin.db.sets import among, upsert
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import map_items, runs
from jobroll_admin.model.reasons import Reason, because
from jobroll_admin.model.records import OPEN, Fire, Run
from jobroll_admin.model.rules import parse_rules
from jobroll_admin.model.spec import PARAMS_LIMIT
from jobroll_admin.runs import state_machine, values
from jobroll_admin.runs.job_graph import load_children
from jobroll_admin.runs.unit_of_work import UnitOfWork
from jobroll_executor.wire import MAPPED_RESULT_LIMIT

MOST_ITEMS = 100_000
PART_ITEMS = 1000
PART_BYTES = 500_000

IS_PART = (map_items.c.fire_id == bindparam("fire")) & (map_items.c.position == bindparam("shard"))
PART = select(map_items.c.text).where(IS_PART)
FORGET_PART = delete(map_items).where(IS_PART)
UNDER_WAY = (
    select(runs.c.fire_id)
    .where(
        runs.c.job_id == bindparam("job_id"),
        among(runs.c.state, OPEN),
        or_(runs.c.item.is_not(None), runs.c.shard > 0),
    )
    .distinct()
)
SHARD_TOTAL = select(func.max(runs.c.shard_total)).where(
    runs.c.fire_id == bindparam("fire"), runs.c.shard == 0
)
SPEC = select(jobs.c.spec).where(jobs.c.id == bindparam("job_id"))

_split_list = json.Decoder(list[Raw]).decode


def list_length(conn: Connection, fire: Fire) -> int | None:
    """How many results the fire has if they make a list, as those of shards and of a map do."""
    if fire.item_count is not None:
        return fire.item_count
    if fire.shards_left is None:
        # A broadcast gives a list even on a day when it found only one executor.
        rules = parse_rules(conn.execute(SPEC, {"job_id": fire.job_id}).one()[0])
        return 1 if rules.route == "broadcast" else None
    total: int | None = conn.scalar(SHARD_TOTAL, {"fire": fire.id})
    return total


def items_in(text: str) -> list[Raw] | Reason:
    try:
        return _split_list(text)
    except (ValidationError, ValueError, RecursionError):
        return because("not_a_list")


def items_of(conn: Connection, parent: Fire) -> list[Raw] | Reason:
    """The list that a fire returned, or why there is none."""
    length = list_length(conn, parent)
    found: list[str] = []
    size = 0
    while len(found) < (1 if length is None else length):
        if not (page := values.load_page(conn, parent.id, len(found))):
            return because("items_not_kept")
        found += page
        if (size := size + sum(map(len, page))) > MAPPED_RESULT_LIMIT:
            return because("list_too_large", n=MAPPED_RESULT_LIMIT)
    return items_in(found[0]) if length is None else [Raw(value) for value in found]


def set_items(work: UnitOfWork, run: Run, items: list[Raw] | Reason) -> None:
    """Give a new fire its list. Without any items to run, the fire ends here."""
    if isinstance(items, Reason):
        state_machine.drop(work, run, "failed", items)
    elif why := _past_limits(items):
        state_machine.drop(work, run, "failed", why)
    elif items:
        run.fire.item_count = len(items)
        run.fire.shards_left = len(items) if len(items) > 1 else None
        work.flush()
        parts = [{"fire_id": run.fire_id, "position": at, "text": t} for at, t in _parts(items)]
        upsert(work.conn, map_items, parts)
    else:
        run.fire.item_count = 0
        children = load_children(work.conn, [run.job_id])
        work.lock(children.get(run.job_id, ()))
        work.children |= children
        work.flush()
        state_machine.drop(work, run, "succeeded", because("no_items"))


def expand(work: UnitOfWork, run: Run) -> list[Run]:
    """Make runs for the next part of the list. `run` becomes the first of them."""
    part = {"fire": run.fire_id, "shard": run.shard}
    items = [bytes(each).decode() for each in _split_list(work.conn.execute(PART, part).one()[0])]
    work.conn.execute(FORGET_PART, part)
    total, end = run.fire.item_count or 0, run.shard + len(items)
    # A map that has begun must not be left half done, so its items do not expire.
    run.expires_at = None
    # If `run` is a rerun, the later items have still had no attempt, and keep all their retries.
    rest = [replace(run, id=0, shard=end, attempt=1)] if end < total else []
    run.item, run.shard_total = items[0], total
    work.place(run, "pinned" if run.pinned else "accepted")
    numbered = enumerate(items[1:], run.shard + 1)
    others = [replace(run, id=0, shard=shard, attempt=1, item=item) for shard, item in numbered]
    return [run, *(state_machine.add(work, other) for other in (*others, *rest))]


def fires_under_way(conn: Connection, job_id: int) -> set[int]:
    return set(conn.scalars(UNDER_WAY, {"job_id": job_id}))


def _past_limits(items: Sequence[Raw]) -> Reason | None:
    if len(items) > MOST_ITEMS:
        return because("too_many_items", count=len(items), n=MOST_ITEMS)
    for index, item in enumerate(items):
        if len(item) > PARAMS_LIMIT and len(bytes(item).decode()) > PARAMS_LIMIT:
            return because("item_too_large", index=index, n=PARAMS_LIMIT)
    return None


def _parts(items: Sequence[Raw]) -> Iterator[tuple[int, str]]:
    start = size = 0
    for end, item in enumerate(items, 1):
        size += len(item)
        if end == len(items) or end - start == PART_ITEMS or size >= PART_BYTES:
            yield start, json.encode(items[start:end]).decode()
            start, size = end, 0
