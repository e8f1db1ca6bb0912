"""Pruning old runs in small batches: never an open run, nor a job's last result or last success."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, delete, literal, select

from jobroll_admin.context import Context
from jobroll_admin.db.planning import unforeseen
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import run_logs, run_progress, runs
from jobroll_admin.runs.queries import first_id_at
from jobroll_admin.runs.records import OPEN, RETRIED, STATES, State
from jobroll_admin.times import DAY

BATCH = 500
ENDED = [state for state in STATES if state not in OPEN]
RESULTS: tuple[State, ...] = ("succeeded", *RETRIED, "killed")


def prune_runs(ctx: Context) -> Iterator[int]:
    """Yields the number deleted after each batch, so that the caller sets the pace."""
    default = ctx.settings.retention_days
    shorter = select(jobs.c.id, jobs.c.retention_days).where(jobs.c.retention_days < default)
    with ctx.db.read() as conn:
        hasty = conn.execute(shorter).all()
        days = {default, *(days for _, days in hasty)}
        ends = {each: first_id_at(conn, ctx.db.now() - each * DAY) for each in days}
    # One walk along the old end of the table serves every job but those that keep less.
    yield from _walk(ctx, runs.c.id < ends[default])
    for job_id, its_days in hasty:
        for state in ENDED:
            of_job = runs.c.job_id == unforeseen(literal(job_id)), runs.c.state == state
            yield from _walk(ctx, *of_job, runs.c.id < ends[its_days])


def _walk(ctx: Context, *where: ColumnElement[bool]) -> Iterator[int]:
    query = select(runs.c.id, runs.c.job_id, runs.c.fire_key, runs.c.finished_at).where(*where)
    after = 0
    while True:
        with ctx.db.read() as conn:
            batch = query.where(runs.c.id > after).order_by(runs.c.id).limit(BATCH)
            rows = conn.execute(batch).all()
            doomed = _expired(ctx, conn, rows) if rows else []
        if not rows:
            return
        if doomed:
            ctx.db.write(partial(_delete, doomed))
        after = rows[-1].id
        yield len(doomed)


def _expired(ctx: Context, conn: Connection, rows: Sequence[Row[*tuple[Any, ...]]]) -> list[int]:
    newest = (
        select(runs.c.id)
        .where(runs.c.job_id == jobs.c.id, runs.c.state == state)
        .order_by(runs.c.id.desc())
        .limit(1)
        .scalar_subquery()
        for state in RESULTS
    )
    query = select(jobs.c.id, jobs.c.retention_days, jobs.c.deleted, *newest)
    cutoffs, keepers = {}, set()
    for job_id, days, deleted, success, *others in conn.execute(
        query.where(among(jobs.c.id, {row.job_id for row in rows}))
    ):
        cutoffs[job_id] = ctx.db.now() - (days or ctx.settings.retention_days) * DAY
        if not deleted:
            keepers |= {success or 0, max(id or 0 for id in (success, *others))}
    # A result is kept with the other shards and attempts of its fire.
    fires = select(runs.c.job_id, runs.c.fire_key).where(among(runs.c.id, keepers))
    kept = set(map(tuple, conn.execute(fires)))
    return [
        id
        for id, job_id, key, finished_at in rows
        if finished_at and finished_at < cutoffs[job_id] and (job_id, key) not in kept
    ]


def _delete(ids: list[int], conn: Connection) -> None:
    for column in (run_logs.c.run_id, run_progress.c.run_id, runs.c.id):
        conn.execute(delete(column.table).where(among(column, ids)))
