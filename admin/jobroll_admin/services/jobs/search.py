"""Finding jobs by parts of their fields, with numbered pages and a total."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, func, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.matching import contains, json_text
from jobroll_admin.db.paging import CountedPage
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import job_parents, jobs
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.runs.fires import IS_OPEN_AND_SCHEDULED
from jobroll_admin.services.jobs.queries import (
    LIVE,
    Job,
    Status,
    job_filters,
    load_jobs,
    load_jobs_in_order,
)
from jobroll_admin.services.jobs.scripts import Version, load_versions
from jobroll_admin.text import LARGEST_INTEGER

# What a list can be sorted by. A job that will not fire counts as the last to fire.
ORDERS: dict[str, tuple[ColumnElement[Any], ...]] = {
    "created": (),
    "name": (func.lower(jobs.c.name),),
    "next": (func.coalesce(jobs.c.next_at, LARGEST_INTEGER),),
    "queued": (jobs.c.queued,),
}
NAMES = select(jobs.c.id, jobs.c.app, jobs.c.name, jobs.c.deleted)


class Named(NamedTuple):
    id: int
    app: str
    name: str
    deleted: int
    """Other than 0 once the job has been deleted."""


class Found(NamedTuple):
    job: Job
    children: list[int]
    script: Version | None
    last_due: int
    is_scheduled: bool


def sorted_jobs(
    ctx: Context,
    who: Principal,
    *,
    app: str | None,
    search: str | None,
    status: Status | None,
    order: str,
    descending: bool,
    offset: int,
    limit: int,
) -> CountedPage[Job]:
    where = [*job_filters(app, search, status), who.sees(jobs.c.app)]
    keys = [key.desc() if descending else key for key in (*ORDERS[order], jobs.c.id)]
    query = select(jobs.c.id).where(*where).order_by(*keys).offset(offset).limit(limit)
    with ctx.db.read() as conn:
        ids = conn.scalars(query).all()
        total = len(ids)
        if offset or total == limit:
            total = conn.scalar(select(func.count()).select_from(jobs).where(*where)) or 0
        following = offset + limit if offset + limit < total else None
        return CountedPage(load_jobs_in_order(conn, ids), following, total)


def jobs_named(ctx: Context, who: Principal, app: str | None, part: str, limit: int) -> list[Named]:
    """Including deleted jobs, whose runs are still on record."""
    query = NAMES.where(who.sees(jobs.c.app), contains(jobs.c.name, part))
    if app is not None:
        query = query.where(jobs.c.app == app)
    with ctx.db.read() as conn:
        return [Named(*row) for row in conn.execute(query.order_by(jobs.c.id.desc()).limit(limit))]


def names_of(ctx: Context, who: Principal, ids: Collection[int]) -> dict[int, Named]:
    """Including deleted jobs, but none that `who` may not see."""
    query = NAMES.where(among(jobs.c.id, ids), who.sees(jobs.c.app))
    with ctx.db.read() as conn:
        return {row.id: Named(*row) for row in conn.execute(query)}


def search_jobs(
    ctx: Context,
    who: Principal,
    *,
    app: str | None,
    scheduled: bool | None,
    name: str,
    handler: str,
    owner: str,
    offset: int,
    limit: int,
) -> tuple[list[Found], int]:
    """One page, newest first, and how many match in all. Text matches in any letter case."""
    where = [LIVE, who.sees(jobs.c.app)]
    if app is not None:
        where.append(jobs.c.app == app)
    with ctx.db.snapshot() as conn:
        if scheduled is not None:
            where.append(_is_scheduled(conn) if scheduled else ~_is_scheduled(conn))
        its_owner = json_text(conn, jobs.c.spec, "owner")
        parts = (jobs.c.name, name), (jobs.c.handler, handler), (its_owner, owner)
        where += [contains(column, part) for column, part in parts if part]
        total = conn.scalar(select(func.count()).select_from(jobs).where(*where)) or 0
        page = select(jobs.c.id, jobs.c.last_due).where(*where).order_by(jobs.c.id.desc())
        last_due = {row.id: row.last_due for row in conn.execute(page.offset(offset).limit(limit))}
        ids = list(last_due)
        found, on_schedule = load_jobs(conn, among(jobs.c.id, ids)), scheduled_ids(conn, ids)
        scripts = load_versions(conn, [job.script_id for job in found if job.script_id])
        links = select(job_parents).join(jobs, jobs.c.id == job_parents.c.job_id)
        links = links.where(among(job_parents.c.parent_id, ids), who.sees(jobs.c.app))
        children = defaultdict(list)
        for parent, child in conn.execute(links):
            children[parent].append(child)
    return [
        Found(
            job,
            sorted(children[job.id]),
            scripts.get(job.script_id or 0),
            last_due[job.id],
            job.id in on_schedule,
        )
        for job in reversed(found)
    ], total


def scheduled_ids(conn: Connection, ids: Collection[int]) -> set[int]:
    """Those of these jobs that their own schedule will fire again."""
    return set(conn.scalars(select(jobs.c.id).where(among(jobs.c.id, ids), _is_scheduled(conn))))


def _is_scheduled(conn: Connection) -> ColumnElement[bool]:
    """A job with a `fixed_delay` has no next due time until its fire ends."""
    has_delay = json_text(conn, jobs.c.spec, "fixed_delay").is_not(None)
    is_open = exists().where(runs.c.job_id == jobs.c.id, IS_OPEN_AND_SCHEDULED)
    return jobs.c.next_at.is_not(None) | (jobs.c.enabled & has_delay & is_open)
