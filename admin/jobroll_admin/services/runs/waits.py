"""Ending the wait of a fire for those of its parents that have not succeeded."""

from msgspec import json
from sqlalchemy import delete, func, select

from jobroll_admin.access import audit
from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.tables.jobs import job_waits
from jobroll_admin.errors import Conflict
from jobroll_admin.model.records import FireKind, LockedJob
from jobroll_admin.phrases import _
from jobroll_admin.runs.fan_in import Match, load_history
from jobroll_admin.runs.fires import add_fire
from jobroll_admin.runs.unit_of_work import UnitOfWork, read_fires
from jobroll_admin.services.runs.locking import (
    lock_job,
    require_room,
    split_all,
    store_runs,
    zone_of,
)
from jobroll_admin.times import to_datetime


def release_wait(ctx: Context, who: Principal, job_id: int, scheduled_at: int) -> list[int]:
    """Start a fire that is waiting for some of its parents, without them."""

    def release(work: UnitOfWork) -> list[int]:
        job = lock_job(work, who, job_id)
        if job.rules.map_over:
            raise Conflict(_("A map cannot start without the list that its parent returns."))
        root_id = _end_wait(work, job, scheduled_at)
        require_room(ctx, job, 1)
        kind: FireKind = "adhoc" if root_id else "redo"
        run = add_fire(work, job, kind, "trigger", scheduled_at, timezone=zone_of(work, job))
        # The job's own children then match this fire with the others of that trigger.
        run.fire.root_id = root_id or None
        history = load_history(work.conn, job.rules.parent_ids, [scheduled_at])
        own = (history[id, Match(scheduled_at, root_id)] for id in job.rules.parent_ids)
        if done := [each[-1].id for each in own if each and not each[-1].shards_left]:
            run.fire.parent_fires = json.encode(done).decode()
            run.fire.previous_at = read_fires(work.conn, done)[done[0]].previous_at
        return store_runs(work, who, job, "job.release_wait", split_all(ctx, work, job, [run]))

    return ctx.runs.transact(release)


def dismiss_wait(ctx: Context, who: Principal, job_id: int, scheduled_at: int) -> None:
    """Stop showing a fire as waiting. It still starts if its missing parents succeed after all."""

    def forget(work: UnitOfWork) -> None:
        job = lock_job(work, who, job_id)
        _end_wait(work, job, scheduled_at)
        detail = {"scheduled_at": to_datetime(scheduled_at)}
        entry = audit.Action("job.dismiss_wait", job.rules.name, job.rules.app, job.id, detail)
        audit.record(work.conn, work.now, who, [entry])

    ctx.runs.transact(forget)


def _end_wait(work: UnitOfWork, job: LockedJob, scheduled_at: int) -> int:
    """Returns its root fire's id, or 0 if its parents are matched by time alone."""
    chosen = job_waits.c.job_id == job.id, job_waits.c.scheduled_at == scheduled_at
    root_id: int | None = work.conn.scalar(select(func.min(job_waits.c.root_id)).where(*chosen))
    if root_id is None:
        raise Conflict(_("No fire for %(due_at)s is waiting for its parents.", due_at=scheduled_at))
    work.conn.execute(delete(job_waits).where(*chosen, job_waits.c.root_id == root_id))
    return root_id
