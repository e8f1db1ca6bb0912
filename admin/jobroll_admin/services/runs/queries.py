"""Reading runs, in time that does not grow with the history."""

from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import (
    Connection,
    select,
)

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import among, fetch_rows
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import failures, run_progress, runs
from jobroll_admin.model.reasons import load_reason
from jobroll_admin.model.records import OPEN, Fire, Run
from jobroll_admin.phrases import _
from jobroll_admin.runs.fan_in import Match, load_history
from jobroll_admin.runs.unit_of_work import FIRES_BY_ID, RUNS_BY_FIRE, RUNS_BY_ID
from jobroll_admin.services.jobs.queries import Wait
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


def result_of(ctx: Context, run: Run) -> str | None:
    """What its handler returned, as JSON."""
    with ctx.db.read() as conn:
        result: str | None = conn.scalar(select(runs.c.result).where(runs.c.id == run.id))
    return result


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


def runs_awaited(ctx: Context, who: Principal, wait: Wait) -> list[Run]:
    """The runs of the newest fire that each missing parent has for this wait, if it has one."""
    match = Match(wait.scheduled_at, wait.root_id)
    with ctx.db.read() as conn:
        history = load_history(conn, wait.parents, [wait.scheduled_at])
    newest = [own[-1].id for parent in wait.parents if (own := history[parent, match])]
    return runs_of_fires(ctx, who, newest)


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
    fire_rows = fetch_rows(conn, FIRES_BY_ID, ids={run.fire_id for run in found})
    fires = {row[0]: Fire(*row) for row in fire_rows}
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
    by_shard = {run.shard: run for run in sorted(later, key=_weight) or [first]}
    others = [run.id for run in later if run is not by_shard[run.shard]]
    return [run for _, run in sorted(by_shard.items())], others


def progress_of(ctx: Context, some: Collection[Run]) -> dict[int, Progress]:
    query = select(run_progress).where(among(run_progress.c.run_id, [run.id for run in some]))
    with ctx.db.read() as conn:
        return {row.run_id: Progress(*row) for row in conn.execute(query)}


def _weight(run: Run) -> tuple[bool, bool, bool, int]:
    # A late result may turn a lost run into a success, and skip the retry that was waiting.
    return run.state in OPEN, run.state == "succeeded", run.state != "skipped", run.attempt
