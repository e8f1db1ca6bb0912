"""The failures that are neither mended nor dismissed, and acting on many of them at once."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Select, func, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.paging import DEFAULT_LIMIT, Page, page_of
from jobroll_admin.db.planning import unindexed
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import failures
from jobroll_admin.errors import Refusal
from jobroll_admin.model.records import Run
from jobroll_admin.phrases import _
from jobroll_admin.services.runs import actions, redo, reruns
from jobroll_admin.services.runs.queries import get_runs
from jobroll_admin.services.runs.reruns import Handled as Handled

# Counting stops here, so that it takes no longer when everything fails.
MOST_COUNTED = 10_000


def list_failures(
    ctx: Context,
    who: Principal,
    *,
    job_id: int | None = None,
    app: str | None = None,
    cursor: int | None = None,
    limit: int = DEFAULT_LIMIT,
) -> Page[Run]:
    """Newest first."""
    query = _run_ids(who, job_id, app).order_by(failures.c.run_id.desc()).limit(limit + 1)
    if cursor is not None:
        query = query.where(failures.c.run_id < cursor)
    with ctx.db.read() as conn:
        page = page_of(conn.scalars(query).all(), limit, int)
    return Page(get_runs(ctx, who, page.items), page.next)


def count_failures(
    ctx: Context, who: Principal, *, job_id: int | None = None, app: str | None = None
) -> int:
    counted = _run_ids(who, job_id, app).limit(MOST_COUNTED).subquery()
    with ctx.db.read() as conn:
        return conn.scalar(select(func.count()).select_from(counted)) or 0


def rerun_one(ctx: Context, who: Principal, run: Run) -> list[int]:
    reruns.require_one_due_time(run)
    return redo.rerun(ctx, who, run.id)


def rerun_many(ctx: Context, who: Principal, run_ids: Sequence[int]) -> Handled:
    """Oldest first, in one transaction for each job."""
    found = {run.id: run for run in get_runs(ctx, who, run_ids)}
    handled, by_job = Handled([], {}), defaultdict(list)
    for id in sorted(set(run_ids)):
        try:
            who.require_on(
                "operator", found[id].app if id in found else None, _("run %(id)s", id=id)
            )
            by_job[found[id].job_id].append(id)
        except Refusal as refusal:
            handled.refused[id] = refusal
    for job_id, ids in by_job.items():
        new, refused = reruns.rerun_failures(ctx, who, job_id, ids)
        handled.runs.extend(new)
        handled.refused.update(refused)
    return _unless_all_refused(handled)


def dismiss_many(ctx: Context, who: Principal, run_ids: Sequence[int]) -> Handled:
    """Oldest first, each in its own transaction."""
    handled = Handled([], {})
    for id in sorted(set(run_ids)):
        try:
            handled.runs.append(actions.dismiss(ctx, who, id).id)
        except Refusal as refusal:
            handled.refused[id] = refusal
    return _unless_all_refused(handled)


def _unless_all_refused(handled: Handled) -> Handled:
    refused = dict(sorted(handled.refused.items()))
    if refused and not handled.runs:
        raise next(iter(refused.values()))
    return Handled(handled.runs, refused)


def _run_ids(who: Principal, job_id: int | None, app: str | None) -> Select[int]:
    query = select(failures.c.run_id)
    if job_id is not None:
        query = query.where(failures.c.job_id == job_id)
    if app is None and who.sees_all:
        return query
    failing = select(jobs.c.id).where(jobs.c.failing_run > 0, who.sees(unindexed(jobs.c.app)))
    if app is not None:
        failing = failing.where(jobs.c.app == app)
    return query.where(failures.c.job_id.in_(failing))
