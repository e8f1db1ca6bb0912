"""Each task's backlog, rate and failures, in time that grows with neither history nor backlog."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.paging import CountedPage
from jobroll_admin.db.planning import hidden_from_planner
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import failures
from jobroll_admin.dispatch.limits import count_running
from jobroll_admin.runs.queue import oldest_due_times
from jobroll_admin.runs.task_starts import starts_in_last_minute, total_starts
from jobroll_admin.services.jobs.queries import job_filters
from jobroll_admin.services.runs.failures import MOST_COUNTED

TASKS = (
    select(jobs.c.id, jobs.c.app, jobs.c.name, jobs.c.held, jobs.c.queued, jobs.c.failing_run)
    .where(jobs.c.task.is_(True))
    .order_by(jobs.c.app, jobs.c.name)
)
COUNT_FAILURES = select(func.count()).select_from(
    select(failures.c.run_id)
    .where(failures.c.job_id == hidden_from_planner(bindparam("id", type_=failures.c.job_id.type)))
    .limit(MOST_COUNTED)
    .subquery()
)


class TaskLoad(NamedTuple):
    id: int
    app: str
    name: str
    held: bool
    queued: int
    """Whether or not they are due."""
    oldest_wait: int | None
    """Milliseconds since the oldest of them fell due, if any has."""
    running: int
    starts: int
    starts_in_minute: int
    failures: int
    """Neither mended nor dismissed. Counting stops at MOST_COUNTED."""


def list_tasks(
    ctx: Context, who: Principal, *, app: str | None, search: str | None, offset: int, limit: int
) -> CountedPage[TaskLoad]:
    where = [*job_filters(app, search, None), who.sees(jobs.c.app)]
    with ctx.db.read() as conn:
        total = conn.scalar(select(func.count()).where(jobs.c.task.is_(True), *where)) or 0
        found = _load(conn, ctx.db.now(), where, offset, limit)
    return CountedPage(found, offset + limit if offset + limit < total else None, total)


def all_tasks(ctx: Context, who: Principal) -> list[TaskLoad]:
    with ctx.db.read() as conn:
        return _load(conn, ctx.db.now(), [*job_filters(None, None, None), who.sees(jobs.c.app)])


def _load(
    conn: Connection,
    now: int,
    where: Sequence[ColumnElement[bool]],
    offset: int | None = None,
    limit: int | None = None,
) -> list[TaskLoad]:
    if not (rows := conn.execute(TASKS.where(*where).offset(offset).limit(limit)).all()):
        return []
    ids = [row.id for row in rows]
    fronts = oldest_due_times(conn, [row.id for row in rows if row.queued])
    waits = {id: now - due_at for id, due_at in fronts.items() if due_at <= now}
    running, starts = count_running(conn, ids), total_starts(conn, ids)
    recent = starts_in_last_minute(conn, ids, now)
    return [
        TaskLoad(
            id,
            app,
            name,
            bool(held),
            queued,
            waits.get(id),
            running[id],
            starts[id],
            recent[id],
            conn.scalar(COUNT_FAILURES, {"id": id}) or 0 if failing_run else 0,
        )
        for id, app, name, held, queued, failing_run in rows
    ]
