"""The steps that every action on a job's runs shares: lock, check the caller's rights, audit."""

from sqlalchemy import select

from jobroll_admin.access import audit
from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.errors import NotFound, TooMany
from jobroll_admin.model.records import UNSPLIT, LockedJob, Run
from jobroll_admin.phrases import _
from jobroll_admin.registry.mirror import AppMembers
from jobroll_admin.runs.fires import split
from jobroll_admin.runs.job_graph import inherited_zones
from jobroll_admin.runs.unit_of_work import UnitOfWork


def lock_job(work: UnitOfWork, who: Principal, job_id: int) -> LockedJob:
    locked = [job for job in work.lock([job_id]) if not job.rules.deleted]
    who.require_on("operator", locked[0].rules.app if locked else None, _("job %(id)s", id=job_id))
    return locked[0]


def lock_run(work: UnitOfWork, who: Principal, run_id: int) -> tuple[LockedJob, Run]:
    work.lock(work.conn.scalars(select(runs.c.job_id).where(runs.c.id == run_id)).all())
    if (run := work.get_runs([run_id]).get(run_id)) is None:
        raise NotFound(_("There is no %(thing)s.", thing=_("run %(id)s", id=run_id)))
    who.require_on("operator", run.app, _("run %(id)s", id=run_id))
    return work.jobs[run.job_id], run


def require_room(ctx: Context, job: LockedJob, fires: int) -> None:
    waiting, limit = job.queued // job.rules.shards, ctx.settings.waiting_limit
    if waiting + fires > limit:
        raise TooMany(
            _(
                "At most %(limit)s fires of a job can wait. %(name)s has %(waiting)s, and"
                " this would add %(n)s.",
                limit=limit,
                name=job.rules.name,
                waiting=waiting,
                n=fires,
            )
        )


def zone_of(work: UnitOfWork, job: LockedJob) -> str:
    return job.rules.timezone or inherited_zones(work.conn, [job.id])[job.id]


def members_of(ctx: Context, work: UnitOfWork, job: LockedJob) -> AppMembers:
    return ctx.mirror.current(work.conn).of(job.rules.app)


def split_all(ctx: Context, work: UnitOfWork, job: LockedJob, whole: list[Run]) -> list[Run]:
    if all(run.shard_total != UNSPLIT for run in whole):
        return whole
    members, new = members_of(ctx, work, job), []
    for run in whole:
        new += split(work, run, members)
    return new


def store_runs(
    work: UnitOfWork, who: Principal, job: LockedJob, action: str, new: list[Run]
) -> list[int]:
    work.flush()
    ids = [run.id for run in new]
    audit_runs(work, who, job, action, ids)
    return ids


def audit_runs(
    work: UnitOfWork, who: Principal, job: LockedJob, action: str, ids: list[int]
) -> None:
    detail = {"run": ids[0], "runs": len(ids)}
    entry = audit.Action(action, job.rules.name, job.rules.app, job.id, detail)
    audit.record(work.conn, work.now, who, [entry])


def is_from_code(who: Principal, job: LockedJob) -> bool:
    """Whether a program is calling a task. Such calls are too many for the audit trail."""
    return job.rules.task and (who.is_token or who.user_id is None)
