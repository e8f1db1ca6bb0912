"""How much is waiting, since when and why. It reads counters, and only the front of any queue."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.planning import force_index, hidden_from_planner, unindexed
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import queue, runs
from jobroll_admin.model.reasons import Reason, load_reason
from jobroll_admin.runs.queue import oldest_due_times
from jobroll_admin.services.jobs.queries import HAS_WAITING_RUNS, Job, load_jobs_in_order

# An app's oldest waiting run is looked for at the front of this many jobs' queues, the longest
# first. In case more jobs wait, it is also looked for among the runs that were recorded first.
MOST_JOBS = 300
FIRST_RECORDED = 50
# The jobs that have a queue are found in up to this many reads, each of this many of its rows.
QUEUE_READS, QUEUE_ROWS = 10, 200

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


class Backlog(NamedTuple):
    queued: int
    """In all apps, listed or not."""
    apps: list[AppBacklog]
    jobs: list[JobBacklog]


def has_waiting_runs(conn: Connection) -> ColumnElement[bool]:
    """A condition on jobs. `queued` has no index, so it names the jobs if they are few."""
    found: set[int] = set()
    query = select(queue.c.job_id).order_by(queue.c.job_id).limit(QUEUE_ROWS)
    for _ in range(QUEUE_READS):
        ids = conn.scalars(query.where(queue.c.job_id > max(found, default=0))).all()
        found.update(ids)
        if len(ids) < QUEUE_ROWS:
            return among(jobs.c.id, found) & HAS_WAITING_RUNS
    return HAS_WAITING_RUNS


def read_backlog(ctx: Context, who: Principal, app: str | None, limit: int) -> Backlog:
    """The apps in which most is waiting, and the jobs."""
    reasons: defaultdict[str, list[tuple[Reason | None, int]]] = defaultdict(list)
    with ctx.db.read() as conn:
        waiting = [has_waiting_runs(conn), who.sees(unindexed(jobs.c.app))]
        waiting += [jobs.c.app == app] if app else []
        size = func.sum(jobs.c.queued)
        query = select(jobs.c.app, jobs.c.waiting_for, size).where(*waiting).order_by(size.desc())
        for name, why, count in conn.execute(query.group_by(jobs.c.app, jobs.c.waiting_for)):
            reasons[name].append((load_reason(why) if why else None, int(count)))
        sizes = {name: sum(count for _, count in some) for name, some in reasons.items()}

        longest = select(jobs.c.id, jobs.c.app).where(*waiting).order_by(jobs.c.queued.desc())
        app_of = dict(conn.execute(longest.order_by(jobs.c.id).limit(MOST_JOBS)).all())
        fronts = oldest_due_times(conn, app_of)

        def oldest_of(app: str) -> int | None:
            times: list[int | None] = [at for id, at in fronts.items() if app_of[id] == app]
            if len(app_of) == MOST_JOBS:
                times.append(conn.scalar(_OLDEST_OF_APP, {"app": app}))
            return _earliest(times)

        apps = sorted(sizes, key=lambda name: (-sizes[name], name))[:limit]
        found = load_jobs_in_order(conn, list(app_of)[:limit])
        return Backlog(
            sum(sizes.values()),
            [AppBacklog(name, sizes[name], oldest_of(name), reasons[name]) for name in apps],
            [JobBacklog(job, fronts.get(job.id)) for job in found],
        )


def _earliest(times: Iterable[int | None]) -> int | None:
    return min(filter(None, times), default=None)
