"""What handlers returned, as JSON text."""

from collections.abc import Collection

from msgspec import DecodeError, Raw, json
from sqlalchemy import Connection, bindparam, func, select

from jobroll_admin.db.planning import force_index, unindexed
from jobroll_admin.db.sets import among, upsert
from jobroll_admin.db.tables.runs import result_parts, runs
from jobroll_admin.model.records import Run
from jobroll_executor.wire import RESULT_LIMIT

# Neither is JSON, so the result column can hold them in place of a value.
NOT_KEPT = "not kept"
IN_PARTS = "in parts"
PART_CHARACTERS = 500_000
# A page of a fire's results ends at this many, or with the one that passes this size.
PAGE_RESULTS = 1000
PAGE_CHARACTERS = 2_000_000

SUCCESSES = (
    select(runs.c.shard, runs.c.id, func.length(runs.c.result))
    .where(
        runs.c.fire_id == bindparam("fire_id"),
        runs.c.shard >= bindparam("start"),
        runs.c.shard < bindparam("end"),
        unindexed(runs.c.state) == "succeeded",
    )
    .order_by(runs.c.shard, runs.c.attempt)
    .with_hint(*force_index(runs, "uq_runs_fire"))
)
VALUES = select(runs.c.id, runs.c.result).where(among(runs.c.id, name="ids"))
PARTS = (
    select(result_parts.c.text)
    .where(result_parts.c.run_id == bindparam("id"))
    .order_by(result_parts.c.position)
)

_check_json = json.Decoder(Raw).decode


def is_storable(value: str, limit: int) -> bool:
    """The API copies a result into its replies as it is, so it must be whole JSON."""
    if len(value) > limit:
        return False
    try:
        _check_json(value)
    except (DecodeError, RecursionError):
        return False
    return True


def store_value(conn: Connection, run: Run, value: str) -> None:
    run.result = value
    if len(value) > RESULT_LIMIT:
        run.result = IN_PARTS
        parts = [
            {"run_id": run.id, "position": at, "text": value[at : at + PART_CHARACTERS]}
            for at in range(0, len(value), PART_CHARACTERS)
        ]
        upsert(conn, result_parts, parts)


def load_values(conn: Connection, run_ids: Collection[int]) -> dict[int, str]:
    """For each run that is still stored, JSON or NOT_KEPT."""
    return {
        id: "".join(conn.scalars(PARTS, {"id": id})) if value == IN_PARTS else value or "null"
        for id, value in conn.execute(VALUES, {"ids": run_ids}).all()
    }


def load_page(conn: Connection, fire_id: int, start: int) -> list[str]:
    """The results of a fire's shards from `start` on, each from its latest success.

    The page ends before a shard that has no result to give, and so may be empty.
    """
    bounds = {"fire_id": fire_id, "start": start, "end": start + PAGE_RESULTS}
    latest = {shard: (id, size or 0) for shard, id, size in conn.execute(SUCCESSES, bounds)}
    ids: list[int] = []
    total = 0
    while total < PAGE_CHARACTERS and (found := latest.get(start + len(ids))):
        ids.append(found[0])
        total += found[1]
    stored = load_values(conn, ids)
    values = [stored.get(id, NOT_KEPT) for id in ids]
    return values[: values.index(NOT_KEPT)] if NOT_KEPT in values else values
