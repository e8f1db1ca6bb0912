"""Finding jobs by parts of their fields, with numbered pages and a total."""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import JSON, ColumnElement, Connection, cast, func, select, type_coerce

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import job_parents, jobs
from jobroll_admin.services.jobs.queries import LIVE, Job, load_jobs
from jobroll_admin.services.jobs.scripts import Version, load_versions


class Found(NamedTuple):
    job: Job
    children: list[int]
    script: Version | None
    last_due: int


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
    if scheduled is not None:
        where.append(jobs.c.next_at.is_not(None) if scheduled else jobs.c.next_at.is_(None))
    with ctx.db.snapshot() as conn:
        parts = (jobs.c.name, name), (jobs.c.handler, handler), (_owner(conn), owner)
        where += [column.icontains(part, autoescape=True) for column, part in parts if part]
        total = conn.scalar(select(func.count()).select_from(jobs).where(*where)) or 0
        page = select(jobs.c.id, jobs.c.last_due).where(*where).order_by(jobs.c.id.desc())
        last_due = {row.id: row.last_due for row in conn.execute(page.offset(offset).limit(limit))}
        ids = list(last_due)
        found = load_jobs(conn, among(jobs.c.id, ids))
        scripts = load_versions(conn, [job.script_id for job in found if job.script_id])
        links = select(job_parents).join(jobs, jobs.c.id == job_parents.c.job_id)
        links = links.where(among(job_parents.c.parent_id, ids), who.sees(jobs.c.app))
        children = defaultdict(list)
        for parent, child in conn.execute(links):
            children[parent].append(child)
    return [
        Found(job, sorted(children[job.id]), scripts.get(job.script_id or 0), last_due[job.id])
        for job in reversed(found)
    ], total


def _owner(conn: Connection) -> ColumnElement[str]:
    # Only PostgreSQL will not read text as JSON without a cast, and MariaDB has no such cast.
    as_json = cast if conn.dialect.name == "postgresql" else type_coerce
    owner: ColumnElement[str] = as_json(jobs.c.spec, JSON)["owner"].as_string()
    return owner
