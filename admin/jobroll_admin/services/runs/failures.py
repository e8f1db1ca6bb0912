"""The failures that are neither mended nor dismissed, and acting on many of them at once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sqlalchemy import Select, func, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.paging import DEFAULT_LIMIT, Page, page_of
from jobroll_admin.db.planning import unindexed
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import failures
from jobroll_admin.errors import Conflict, Refusal
from jobroll_admin.model.records import Run
from jobroll_admin.phrases import _
from jobroll_admin.services.runs import actions, redo
from jobroll_admin.services.runs.queries import get_run, get_runs

# Counting stops here, so that it takes no longer when everything fails.
MOST_COUNTED = 10_000


class Handled(NamedTuple):
    runs: list[int]
    """The new attempts of a rerun, or the runs that were dismissed."""
    refused: dict[int, Refusal]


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
    """Refuses a record of many missed due times, of which a rerun would run only the first."""
    if run.count > 1:
        raise Conflict(
            _("Run %(id)s stands for %(n)s due times. Backfill them.", id=run.id, n=run.count)
        )
    return redo.rerun(ctx, who, run.id)


def rerun_many(ctx: Context, who: Principal, run_ids: Sequence[int]) -> Handled:
    """Only those that are still failures: someone else may have mended one meanwhile."""

    def rerun(run_id: int) -> list[int]:
        run = get_run(ctx, who, run_id)
        who.require("operator", run.app)
        with ctx.db.read() as conn:
            if not conn.scalar(select(failures.c.run_id).where(failures.c.run_id == run_id)):
                raise Conflict(_("Run %(id)s no longer counts as a failure.", id=run_id))
        return rerun_one(ctx, who, run)

    return _for_each(run_ids, rerun)


def dismiss_many(ctx: Context, who: Principal, run_ids: Sequence[int]) -> Handled:
    return _for_each(run_ids, lambda run_id: [actions.dismiss(ctx, who, run_id).id])


def _for_each(run_ids: Sequence[int], act: Callable[[int], list[int]]) -> Handled:
    """Oldest first, each in its own transaction. If all are refused, so is the call."""
    handled = Handled([], {})
    for run_id in sorted(set(run_ids)):
        try:
            handled.runs.extend(act(run_id))
        except Refusal as refusal:
            handled.refused[run_id] = refusal
    if handled.refused and not handled.runs:
        raise next(iter(handled.refused.values()))
    return handled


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
