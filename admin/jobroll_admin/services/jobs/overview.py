"""Many jobs at a glance: those in trouble, those that fire next, and those that are linked."""

from collections.abc import Collection
from graphlib import TopologicalSorter
from typing import Any

from msgspec import Struct
from sqlalchemy import BigInteger, ColumnElement, cast, func, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.planning import unindexed
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import job_parents, job_waits, jobs
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.services.jobs.queries import LIVE, Job, load_jobs_in_order

LAST_SUCCESS = (
    select(runs.c.finished_at)
    .where(runs.c.job_id == jobs.c.id, runs.c.state == "succeeded")
    .order_by(runs.c.id.desc())
    .limit(1)
    .scalar_subquery()
)


class Some(Struct):
    """The first few of `count` jobs."""

    count: int
    jobs: list[Job]


class Family(Struct):
    jobs: dict[int, Job]
    links: set[tuple[int, int]]
    """Each is a parent and its child."""
    whole: bool

    def in_order(self) -> list[Job]:
        """Each after its parents."""
        order = TopologicalSorter[int](dict.fromkeys(sorted(self.jobs), ()))
        for parent, child in sorted(self.links):
            order.add(child, parent)
        return [self.jobs[id] for id in order.static_order()]


def failing_jobs(ctx: Context, who: Principal, limit: int) -> Some:
    """The latest failure first."""
    return _some(ctx, who, jobs.c.failing_run > 0, jobs.c.failing_run.desc(), limit)


def starved_jobs(ctx: Context, who: Principal, limit: int) -> Some:
    """The longest wait first."""
    return _some(ctx, who, jobs.c.starved_at > 0, jobs.c.starved_at.asc(), limit)


def overdue_jobs(ctx: Context, who: Principal, limit: int) -> Some:
    """Enabled jobs that have gone without a success for longer than they should."""
    return _some(ctx, who, _overdue(ctx), jobs.c.expect_success_within.asc(), limit)


def is_overdue(ctx: Context, job: Job) -> bool:
    with ctx.db.read() as conn:
        return bool(conn.scalar(select(jobs.c.id).where(jobs.c.id == job.id, _overdue(ctx))))


def next_to_fire(ctx: Context, who: Principal, limit: int) -> list[Job]:
    """`next_at` has no index, but a job wakes no later than it fires, and `wake_at` has one."""
    scheduled = who.sees(jobs.c.app), jobs.c.next_at.is_not(None), jobs.c.wake_at > 0
    waking = select(jobs.c.next_at, jobs.c.wake_at).where(*scheduled).order_by(jobs.c.wake_at)
    with ctx.db.read() as conn:
        horizon = max((max(row) for row in conn.execute(waking.limit(limit))), default=0)
        near = select(jobs.c.id).where(*scheduled, jobs.c.wake_at <= horizon)
        return load_jobs_in_order(
            conn, conn.scalars(near.order_by(jobs.c.next_at).limit(limit)).all()
        )


def family_of(ctx: Context, who: Principal, job: Job, limit: int) -> Family:
    """The jobs linked to this one, nearest first. The walk stops at any that `who` may not see."""
    found, links, edge = {job.id: job}, set(), [job.id]
    with ctx.db.read() as conn:
        while edge:
            for end in job_parents.c:
                query = select(job_parents).where(among(end, edge)).limit(limit * limit)
                links |= {(parent, child) for parent, child in conn.execute(query)}
            reached = {id for link in links for id in link} - found.keys()
            visible = select(jobs.c.id).where(among(jobs.c.id, reached), who.sees(jobs.c.app))
            edge = sorted(conn.scalars(visible))[: limit - len(found)]
            found |= {each.id: each for each in load_jobs_in_order(conn, edge)}
    shown = {link for link in links if found.keys() >= set(link)}
    return Family(found, shown, whole=shown == links)


def children_of(ctx: Context, who: Principal, job: Job, limit: int) -> list[Job]:
    query = select(jobs.c.id).join(job_parents, job_parents.c.job_id == jobs.c.id)
    query = query.where(job_parents.c.parent_id == job.id, who.sees(jobs.c.app))
    with ctx.db.read() as conn:
        return load_jobs_in_order(conn, conn.scalars(query.order_by(jobs.c.id).limit(limit)).all())


def latest_waits(ctx: Context, job_ids: Collection[int]) -> dict[int, int]:
    """When each of these jobs last began to wait for some of its parents."""
    query = select(job_waits.c.job_id, func.max(job_waits.c.since))
    query = query.where(among(job_waits.c.job_id, job_ids)).group_by(job_waits.c.job_id)
    with ctx.db.read() as conn:
        return dict(conn.execute(query).all())


def _overdue(ctx: Context) -> ColumnElement[bool]:
    allowed = jobs.c.expect_success_within
    expected_by = func.coalesce(LAST_SUCCESS, jobs.c.created_at) + cast(allowed, BigInteger) * 1000
    return (allowed > 0) & jobs.c.enabled.is_(True) & (expected_by < ctx.db.now())


def _some(
    ctx: Context, who: Principal, which: ColumnElement[bool], order: ColumnElement[Any], limit: int
) -> Some:
    visible = who.sees(unindexed(jobs.c.app))
    query = select(jobs.c.id, func.count().over()).where(LIVE, which, visible)
    with ctx.db.read() as conn:
        rows = conn.execute(query.order_by(order).limit(limit)).all()
        return Some(rows[0][1] if rows else 0, load_jobs_in_order(conn, [row.id for row in rows]))
