"""Rerunning many runs of one job: some of its failures, all of them, or all that a fire lacks.

Each batch is one transaction, so that the job's results are not held up.
"""

import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from sqlalchemy import ColumnElement, Select, exists, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.runs import failures, runs
from jobroll_admin.errors import Conflict, Refusal
from jobroll_admin.model.records import Fire, LockedJob, Run
from jobroll_admin.phrases import _
from jobroll_admin.runs.unit_of_work import UnitOfWork
from jobroll_admin.services.runs import redo, shards
from jobroll_admin.services.runs.locking import lock_job, split_all, store_runs

BATCH = 1000
# One call reruns for this long at most, and then says where to go on.
SECONDS = 3

_attempt = runs.alias("attempt")
IS_BEING_RERUN = exists().where(
    _attempt.c.fire_id == failures.c.fire_id,
    _attempt.c.shard == failures.c.shard,
    _attempt.c.finished_at.is_(None),
)


class Handled(NamedTuple):
    runs: list[int]
    """The new attempts of a rerun, or the runs that were dismissed."""
    refused: dict[int, Refusal]


class Progress(NamedTuple):
    handled: Handled
    next: int | None
    """The `start` of another call, if some are left."""


def require_one_due_time(run: Run) -> None:
    """Refuses a record of many missed due times, of which a rerun would run only the first."""
    if run.count > 1:
        raise Conflict(
            _("Run %(id)s stands for %(n)s due times. Backfill them.", id=run.id, n=run.count)
        )


def rerun_failures(ctx: Context, who: Principal, job_id: int, run_ids: Sequence[int]) -> Handled:
    """Only those that are still failures: someone else may have mended one meanwhile."""

    def rerun(work: UnitOfWork) -> Handled:
        work.lock([job_id])
        still = select(failures.c.run_id).where(among(failures.c.run_id, run_ids))
        found = work.get_runs(work.conn.scalars(still).all())
        handled = _rerun(ctx, work, who, work.jobs[job_id], list(found.values()))
        for id in set(run_ids) - found.keys():
            handled.refused[id] = Conflict(_("Run %(id)s no longer counts as a failure.", id=id))
        return handled

    return ctx.runs.transact(rerun)


def rerun_all_failures(
    ctx: Context, who: Principal, job_id: int, *, up_to: int, start: int = 0
) -> Progress:
    """Oldest first, passing over those that are being rerun already."""
    ids = failures.c.run_id
    query = select(ids).where(failures.c.job_id == job_id, ids <= up_to, ~IS_BEING_RERUN)
    return _in_batches(ctx, who, job_id, query.order_by(ids), ids, start)


def rerun_unfinished_shards(
    ctx: Context, who: Principal, fire: Fire, *, start: int = 0
) -> Progress:
    """Every shard that has ended without a success. The last to succeed fires the children."""
    query = shards.runs_in(fire.id, (*shards.UNSUCCESSFUL, "skipped")).where(shards.NEEDS_RERUN)
    return _in_batches(ctx, who, fire.job_id, query, runs.c.shard, start)


def _in_batches(
    ctx: Context,
    who: Principal,
    job_id: int,
    run_ids: Select[int],
    position: ColumnElement[int],
    start: int,
) -> Progress:
    """`run_ids` is in the order of `position`."""

    def rerun_batch(start: int, work: UnitOfWork) -> Progress:
        job = lock_job(work, who, job_id)
        query = run_ids.add_columns(position.label("position")).where(position >= start)
        rows = work.conn.execute(query.limit(BATCH)).all()
        found = list(work.get_runs([row[0] for row in rows]).values())
        following = rows[-1].position + 1 if len(rows) == BATCH else None
        return Progress(_rerun(ctx, work, who, job, found), following)

    total, deadline = Handled([], {}), time.monotonic() + SECONDS
    while True:
        handled, following = ctx.runs.transact(partial(rerun_batch, start))
        total.runs.extend(handled.runs)
        total.refused.update(handled.refused)
        if following is None or time.monotonic() > deadline:
            return Progress(total, following)
        start = following


def _rerun(
    ctx: Context, work: UnitOfWork, who: Principal, job: LockedJob, some: Sequence[Run]
) -> Handled:
    attempts, refused = redo.attempts_at_shards(work, some), {}
    new: list[Run] = []
    for run in some:
        try:
            who.require("operator", run.app)
            require_one_due_time(run)
            redo.require_rerunnable(ctx, who, job, run, attempts[run.id])
            new += redo.add_rerun(work, job, run, attempts[run.id])
        except Refusal as refusal:
            refused[run.id] = refusal
    ids = store_runs(work, who, job, "run.rerun", split_all(ctx, work, job, new)) if new else []
    return Handled(ids, refused)
