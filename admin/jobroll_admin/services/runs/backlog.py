"""How much is waiting, since when and why. It reads counters, and only the front of any queue."""

from collections import defaultdict
from typing import NamedTuple, get_args

from sqlalchemy import ColumnElement, bindparam, func, select, union_all

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.paging import CountedPage
from jobroll_admin.db.planning import force_index, hidden_from_planner
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import queue, runs
from jobroll_admin.model.reasons import Reason, load_reason
from jobroll_admin.runs.queue import Lane
from jobroll_admin.services.jobs.queries import HAS_WAITING_RUNS, Job, load_jobs_in_order

# An app's oldest waiting run is looked for among this many that were recorded first.
FIRST_RECORDED = 50

_OF_JOB = select(func.min(queue.c.due_at)).where(queue.c.job_id == bindparam("job_id"))
_FRONT_OF_EACH_LANE = union_all(*(_OF_JOB.where(queue.c.lane == lane) for lane in get_args(Lane)))
_FIRST_OF_APP = (
    select(runs.c.due_at)
    .with_hint(*force_index(runs, "ix_runs_app_state_id"))
    .where(
        runs.c.app == hidden_from_planner(bindparam("app", type_=runs.c.app.type)),
        runs.c.state == "queued",
    )
    .order_by(runs.c.id)
    .limit(FIRST_RECORDED)
    .subquery()
)
_OLDEST_OF_APP = select(func.min(_FIRST_OF_APP.c.due_at))


class AppBacklog(NamedTuple):
    app: str
    queued: int
    oldest_due_at: int | None
    reasons: list[tuple[Reason | None, int]]
    """Each with the runs of the jobs that give it, most first. None is for those not yet due."""


class JobBacklog(NamedTuple):
    job: Job
    oldest_due_at: int | None


def app_backlogs(
    ctx: Context, who: Principal, app: str | None, limit: int
) -> CountedPage[AppBacklog]:
    """The apps in which most is waiting. The total is of runs, in all apps."""
    size = func.sum(jobs.c.queued)
    query = select(jobs.c.app, jobs.c.waiting_for, size).where(*_waiting(who, app))
    query = query.group_by(jobs.c.app, jobs.c.waiting_for).order_by(size.desc())
    reasons: defaultdict[str, list[tuple[Reason | None, int]]] = defaultdict(list)
    with ctx.db.read() as conn:
        for name, why, count in conn.execute(query):
            reasons[name].append((load_reason(why) if why else None, int(count)))
        sizes = {name: sum(count for _, count in some) for name, some in reasons.items()}
        found = [
            AppBacklog(name, sizes[name], conn.scalar(_OLDEST_OF_APP, {"app": name}), reasons[name])
            for name in sorted(sizes, key=lambda name: (-sizes[name], name))[:limit]
        ]
    return CountedPage(found, None, sum(sizes.values()))


def job_backlogs(ctx: Context, who: Principal, app: str | None, limit: int) -> list[JobBacklog]:
    """The jobs of which most is waiting."""
    query = select(jobs.c.id).where(*_waiting(who, app)).order_by(jobs.c.queued.desc(), jobs.c.id)
    with ctx.db.read() as conn:
        found = load_jobs_in_order(conn, conn.scalars(query.limit(limit)).all())
        fronts = [conn.scalars(_FRONT_OF_EACH_LANE, {"job_id": job.id}).all() for job in found]
    return [
        JobBacklog(job, min(filter(None, times), default=None))
        for job, times in zip(found, fronts, strict=True)
    ]


def _waiting(who: Principal, app: str | None) -> list[ColumnElement[bool]]:
    return [HAS_WAITING_RUNS, who.sees(jobs.c.app), *([jobs.c.app == app] if app else [])]
