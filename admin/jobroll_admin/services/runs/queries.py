"""Reading runs, in time that does not grow with the history."""

from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import (
    Connection,
    func,
    select,
)

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.paging import Page, page_of
from jobroll_admin.db.sets import among, fetch_rows
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import failures, fire_keys, run_progress, runs
from jobroll_admin.model.reasons import load_reason
from jobroll_admin.model.records import OPEN, Run
from jobroll_admin.model.rules import parse_rules
from jobroll_admin.phrases import _
from jobroll_admin.runs.unit_of_work import RUNS_BY_FIRE, RUNS_BY_ID, read_fires
from jobroll_admin.runs.values import NOT_KEPT, load_values
from jobroll_admin.services.jobs.search import names_of
from jobroll_executor.wire import Progress


def get_run(ctx: Context, who: Principal, run_id: int) -> Run:
    with ctx.db.read() as conn:
        found = load_runs(conn, ctx.db.now(), [run_id])
    who.require_on("viewer", found[0].app if found else None, _("run %(id)s", id=run_id))
    return found[0]


def get_runs(ctx: Context, who: Principal, ids: Collection[int]) -> list[Run]:
    with ctx.db.read() as conn:
        return [run for run in load_runs(conn, ctx.db.now(), ids) if who.can("viewer", run.app)]


def newest_run_id(ctx: Context) -> int:
    """An action on many runs stops here, so that it passes over those that come meanwhile."""
    with ctx.db.read() as conn:
        return conn.scalar(select(func.max(runs.c.id))) or 0


def result_of(ctx: Context, run: Run) -> str | None:
    """What its handler returned, as JSON, or None if that was not kept."""
    with ctx.db.read() as conn:
        value = load_values(conn, [run.id]).get(run.id, NOT_KEPT)
    return None if value == NOT_KEPT else value


def counts_as_failure(ctx: Context, run: Run) -> bool:
    """Whether its fire is one of those that make its job failing."""
    query = select(failures.c.shard).where(failures.c.fire_id == run.fire_id).limit(1)
    with ctx.db.read() as conn:
        return conn.scalar(query) is not None


def runs_of_fires(ctx: Context, who: Principal, fire_ids: Collection[int]) -> list[Run]:
    """Every shard and attempt of these fires."""
    with ctx.db.read() as conn:
        found = _complete(conn, ctx.db.now(), fetch_rows(conn, RUNS_BY_FIRE, ids=fire_ids))
    visible = (run for run in found if who.can("viewer", run.app))
    return sorted(visible, key=lambda run: (run.shard, run.attempt))


def runs_with_key(
    ctx: Context, who: Principal, job_id: int, key: str, cursor: int | None, limit: int
) -> Page[Run]:
    """Newest first. A page has every run of `limit` fires."""
    keys = fire_keys.c
    query = select(keys.fire_id).where(keys.job_id == job_id, keys.key == key.strip())
    if cursor is not None:
        query = query.where(keys.fire_id < cursor)
    with ctx.db.read() as conn:
        ids = conn.scalars(query.order_by(keys.fire_id.desc()).limit(limit + 1)).all()
    fires = page_of(ids, limit, int)
    found = sorted(runs_of_fires(ctx, who, fires.items), key=lambda run: -run.id)
    return Page(found, fires.next if found else None)


def job_names(ctx: Context, who: Principal, some: Collection[Run]) -> dict[int, str]:
    """Including deleted jobs. One that has moved to an app that `who` cannot see is its id."""
    ids = {run.job_id for run in some}
    known = names_of(ctx, who, ids)
    return {id: known[id].name if id in known else f"#{id}" for id in ids}


def last_due_time(run: Run) -> int:
    """The last of the due times that a `missed` record stands for. Most runs have just one."""
    if run.count == 1:
        return run.scheduled_at
    details = load_reason(run.reason).arguments if run.reason else {}
    # A record from release 0.1.0 does not say, but they had all passed when it was made.
    last: int = details.get("last_at", run.created_at)
    return last


def open_attempts(ctx: Context, some: Collection[Run]) -> dict[int, int]:
    """For each of these runs that is being tried again, the id of that attempt."""
    query = select(runs.c.fire_id, runs.c.shard, runs.c.id).where(
        among(runs.c.fire_id, {run.fire_id for run in some}),
        among(runs.c.shard, {run.shard for run in some}),
        runs.c.attempt > 1,
        runs.c.finished_at.is_(None),
    )
    with ctx.db.read() as conn:
        going = {(fire, shard): id for fire, shard, id in conn.execute(query)}
    pairs = ((run.id, going.get((run.fire_id, run.shard), run.id)) for run in some)
    return {id: attempt for id, attempt in pairs if attempt != id}


def load_runs(conn: Connection, now: int, ids: Collection[int]) -> list[Run]:
    """Newest first, each with its fire."""
    rows = fetch_rows(conn, RUNS_BY_ID, ids=ids)
    return _complete(conn, now, sorted(rows, reverse=True))


def _complete(conn: Connection, now: int, rows: Iterable[tuple[Any, ...]]) -> list[Run]:
    found = [Run(*row) for row in rows]
    if not found:
        return []
    fires = read_fires(conn, {run.fire_id for run in found})
    for run in found:
        run.loaded_fire = fires.get(run.fire_id)
    # A waiting run is never written, so the reason that it waits is kept on its job.
    if due := [run for run in found if run.state == "queued" and run.due_at <= now]:
        of_jobs = among(jobs.c.id, {run.job_id for run in due})
        why = dict(conn.execute(select(jobs.c.id, jobs.c.waiting_for).where(of_jobs)).all())
        for run in due:
            run.reason = why.get(run.job_id) or run.reason
    # The pruner may have deleted a fire between the two queries.
    return [run for run in found if run.loaded_fire]


def follow(ctx: Context, who: Principal, run_id: int) -> tuple[list[Run], list[int]]:
    """Of this run and the later ones of its fire, the attempt that speaks for each shard.

    Also returns the ids of the others. A retry is stored with the failure that caused it, so a
    shard never looks over too early.
    """
    first = get_run(ctx, who, run_id)
    later = [run for run in runs_of_fires(ctx, who, [first.fire_id]) if run.id >= first.id]
    deciding = deciding_attempts(first, later)
    chosen = {run.id for run in deciding}
    return deciding, [run.id for run in later if run.id not in chosen]


def deciding_attempts(first: Run, attempts: Iterable[Run]) -> list[Run]:
    later = sorted((run for run in attempts if run.id >= first.id), key=_weight)
    return [run for _, run in sorted({run.shard: run for run in later or [first]}.items())]


def decisive(deciding: Collection[Run]) -> Run:
    """Of the runs that `follow` gives, the one whose state stands for them all."""
    return min(deciding, key=lambda run: (run.state not in OPEN, run.state == "succeeded"))


def priorities(ctx: Context, some: Collection[Run]) -> dict[int, int]:
    """By run: the priority that its trigger gave it, or else its job's."""
    query = select(jobs.c.id, jobs.c.spec).where(among(jobs.c.id, {run.job_id for run in some}))
    with ctx.db.read() as conn:
        of_jobs = {id: parse_rules(spec).priority for id, spec in conn.execute(query)}
    given = ((run, run.fire.priority) for run in some)
    return {run.id: of_jobs.get(run.job_id, 0) if own is None else own for run, own in given}


def progress_of(ctx: Context, some: Collection[Run]) -> dict[int, Progress]:
    query = select(run_progress).where(among(run_progress.c.run_id, [run.id for run in some]))
    with ctx.db.read() as conn:
        return {row.run_id: Progress(*row) for row in conn.execute(query)}


def _weight(run: Run) -> tuple[bool, bool, bool, int]:
    # A late result may turn a lost run into a success, and skip the retry that was waiting.
    return run.state in OPEN, run.state == "succeeded", run.state != "skipped", run.attempt
