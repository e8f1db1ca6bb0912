"""What people ask of runs that exist: kill, abandon, dismiss, cancel, and hold a job's queue."""

import time
from collections.abc import Callable

from sqlalchemy import Select, select

from jobroll_admin.access import audit
from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.planning import force_index
from jobroll_admin.db.tables.runs import fire_keys, queue, runs
from jobroll_admin.errors import Conflict
from jobroll_admin.model.reasons import because
from jobroll_admin.model.records import OPEN, Run
from jobroll_admin.phrases import _
from jobroll_admin.runs import state_machine
from jobroll_admin.runs.failures import FailureChanges
from jobroll_admin.runs.unit_of_work import UnitOfWork
from jobroll_admin.services.runs.locking import audit_runs, is_from_code, lock_job, lock_run
from jobroll_admin.services.runs.queries import get_run, newest_run_id
from jobroll_executor.replies import Cancelled

CANCEL_BATCH = 2000
# One call cancels for this long at most, and then says that there is more.
CANCEL_SECONDS = 5


def kill(ctx: Context, who: Principal, run_id: int) -> Run:
    """Killing a run that has ended changes nothing."""

    def stop(work: UnitOfWork, run: Run) -> bool:
        is_new = run.state in OPEN and run.stopping != "killed"
        state_machine.request_stop(work, run, "killed", because("killed", name=who.name))
        return is_new

    return _change_run(ctx, who, run_id, "run.kill", stop)


def abandon(ctx: Context, who: Principal, run_id: int) -> Run:
    """Stop waiting for a run that will not stop. It ends `lost`, and its job goes on."""

    def give_up(work: UnitOfWork, run: Run) -> bool:
        is_open = run.state in OPEN
        if is_open and not run.stopping:
            raise Conflict(_("Run %(id)s has not been asked to stop. Kill it first.", id=run_id))
        state_machine.lose(work, run, because("abandoned", name=who.name))
        return is_open

    return _change_run(ctx, who, run_id, "run.abandon", give_up)


def dismiss(ctx: Context, who: Principal, run_id: int) -> Run:
    """Stop counting this run's fire against its job."""

    def forget(work: UnitOfWork, run: Run) -> bool:
        job = work.jobs[run.job_id]
        # The dispatcher would count it again at once.
        if run.state == "queued" and job.starved_at:
            raise Conflict(
                _("Run %(id)s is still waiting for an executor. Start one, or kill it.", id=run_id)
            )
        was_failing = job.failing_run is not None
        failures = FailureChanges(work)
        failures.dismiss(run)
        failures.write()
        return was_failing

    return _change_run(ctx, who, run_id, "run.dismiss", forget)


def cancel_key(ctx: Context, who: Principal, job_id: int, key: str) -> Cancelled:
    """Kill the open runs of every fire that has this key."""
    keyed = fire_keys.c.job_id == job_id, fire_keys.c.key == key.strip()
    return _cancel(
        ctx, who, job_id, _open_runs().where(*keyed, runs.c.fire_id == fire_keys.c.fire_id)
    )


def cancel_fire(ctx: Context, who: Principal, run: Run) -> Cancelled:
    """Kill every open shard and attempt of this run's fire."""
    return _cancel(ctx, who, run.job_id, _open_runs().where(runs.c.fire_id == run.fire_id))


def cancel_waiting(
    ctx: Context, who: Principal, job_id: int, up_to: int | None = None
) -> Cancelled:
    """Kill the job's waiting runs, due or not, up to this id or else the newest there is now."""
    newest = newest_run_id(ctx) if up_to is None else up_to
    waiting = select(queue.c.id).where(queue.c.job_id == job_id, queue.c.id + 0 <= newest)
    return _cancel(ctx, who, job_id, waiting.with_hint(*force_index(queue, "ix_queue_order")))


def set_held(ctx: Context, who: Principal, job_id: int, held: bool) -> None:
    """Nothing of a held job starts. Its runs go on to their ends, and new ones wait."""

    def switch(work: UnitOfWork) -> None:
        job = lock_job(work, who, job_id)
        if bool(job.held) != held:
            job.held = held or None
            job.wake(work.now)
            action = "job.hold" if held else "job.release"
            entry = audit.Action(action, job.rules.name, job.rules.app, job.id)
            audit.record(work.conn, work.now, who, [entry])

    ctx.runs.transact(switch)


def _open_runs() -> Select[int]:
    not_yet_killed = runs.c.stopping.is_distinct_from("killed")
    query = select(runs.c.id).where(runs.c.finished_at.is_(None), not_yet_killed)
    return query.with_hint(*force_index(runs, "uq_runs_fire"))


def _cancel(ctx: Context, who: Principal, job_id: int, run_ids: Select[int]) -> Cancelled:
    """A batch to a transaction, so that the job's results are not held up."""

    def kill_batch(work: UnitOfWork) -> int:
        job = lock_job(work, who, job_id)
        found = work.get_runs(work.conn.scalars(run_ids.limit(CANCEL_BATCH)).all())
        for run in found.values():
            state_machine.request_stop(work, run, "killed", because("killed", name=who.name))
        is_one_call = is_from_code(who, job) and len({r.fire_id for r in found.values()}) == 1
        if found and not (count or is_one_call):
            audit_runs(work, who, job, "job.cancel", list(found))
        return len(found)

    count, deadline = 0, time.monotonic() + CANCEL_SECONDS
    while True:
        count += (killed := ctx.runs.transact(kill_batch))
        if killed < CANCEL_BATCH or time.monotonic() > deadline:
            return Cancelled(count, more=killed == CANCEL_BATCH)


def _change_run(
    ctx: Context,
    who: Principal,
    run_id: int,
    action: str,
    change: Callable[[UnitOfWork, Run], bool],
) -> Run:
    """`change` returns whether there was anything to do, and so to audit."""

    def apply(work: UnitOfWork) -> None:
        job, run = lock_run(work, who, run_id)
        if change(work, run):
            audit_runs(work, who, job, action, [run_id])

    ctx.runs.transact(apply)
    return get_run(ctx, who, run_id)
