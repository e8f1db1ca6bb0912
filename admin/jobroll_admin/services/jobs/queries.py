"""Reading jobs."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from msgspec import Struct, json
from sqlalchemy import ColumnElement, Connection, Row, bindparam, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.matching import contains
from jobroll_admin.db.paging import DEFAULT_LIMIT, Page, read_page
from jobroll_admin.db.planning import hidden_from_planner
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import job_waits, jobs
from jobroll_admin.model.reasons import Reason, load_reason
from jobroll_admin.model.spec import JobSpec
from jobroll_admin.phrases import _
from jobroll_admin.runs.job_graph import inherited_zones

Status = Literal["enabled", "paused", "failing", "starved", "held"]

# For someone who may see more apps than this, a query for each costs more than a walk of all jobs.
MANY_APPS = 50

LIVE = jobs.c.deleted == 0
HAS_WAITING_RUNS = jobs.c.queued > 0
STATUSES: dict[Status, ColumnElement[bool]] = {
    "enabled": jobs.c.enabled.is_(True),
    "paused": jobs.c.enabled.is_(False),
    "failing": jobs.c.failing_run > 0,
    "starved": jobs.c.starved_at > 0,
    "held": jobs.c.held.is_(True),
}


class CodeOrigin(Struct, frozen=True):
    """Which code a job's fields were last taken from. All is empty if that is not known."""

    program: str = ""
    digest: str = ""
    renamed_from: list[str] = []


@dataclass(frozen=True)
class Job:
    id: int
    spec: JobSpec
    """With its parents as ids, and a time zone unless it inherits one."""
    version: int
    created_at: int
    updated_at: int
    next_at: int | None
    queued: int
    waiting_for: Reason | None
    """Why its runs that are due have not started."""
    starved_at: int | None
    failing_run: int | None
    script_id: int | None
    code_fields: tuple[str, ...]
    """The fields that a worker's code sets, if it was declared in code."""
    code_origin: CodeOrigin
    left_code: bool
    """Its program no longer declares it, so nothing but a trigger fires it."""
    held: bool
    """Nothing of it starts until it is released."""

    @property
    def locked_fields(self) -> tuple[str, ...]:
        """Those that people cannot change, because the next deploy would undo it."""
        return () if self.left_code else self.code_fields


class Wait(Struct):
    """A fire that some of a job's parents have succeeded for, but not all."""

    scheduled_at: int
    since: int
    root_id: int
    parents: list[int]
    """Those that are still missing."""


def load_jobs(conn: Connection, *where: ColumnElement[bool]) -> list[Job]:
    query = select(jobs).where(LIVE, *where).order_by(jobs.c.id)
    return [_job(row) for row in conn.execute(query)]


def get_job(ctx: Context, who: Principal, job_id: int) -> Job:
    with ctx.db.read() as conn:
        found = load_jobs(conn, jobs.c.id == job_id)
    who.require_on("viewer", found[0].spec.app if found else None, _("job %(id)s", id=job_id))
    return found[0]


def get_jobs(ctx: Context, who: Principal, ids: Collection[int]) -> dict[int, Job]:
    """Those of them that exist and that `who` may see."""
    with ctx.db.read() as conn:
        return {j.id: j for j in load_jobs(conn, among(jobs.c.id, ids), who.sees(jobs.c.app))}


def list_jobs(
    ctx: Context,
    who: Principal,
    *,
    app: str | None = None,
    name: str | None = None,
    search: str | None = None,
    status: Status | None = None,
    cursor: int | None = None,
    limit: int = DEFAULT_LIMIT,
) -> Page[Job]:
    where = job_filters(app, search, status)
    if name is not None:
        where.append(jobs.c.name == name)
    if app is None and not who.sees_all and len(who.grants) <= MANY_APPS:
        where = [among(jobs.c.id, _newest_of_apps(ctx, who.grants, where, cursor, limit + 1))]
    return read_page(ctx.db, select(jobs).where(who.sees(jobs.c.app), *where), _job, cursor, limit)


def job_filters(
    app: str | None, search: str | None, status: Status | None
) -> list[ColumnElement[bool]]:
    """`search` is part of a name or a handler, in any letter case."""
    where = [LIVE]
    if app is not None:
        where.append(jobs.c.app == app)
    if search:
        where.append(contains(jobs.c.name, search) | contains(jobs.c.handler, search))
    if status:
        where.append(STATUSES[status])
    return where


def load_jobs_in_order(conn: Connection, ids: Collection[int]) -> list[Job]:
    found = {job.id: job for job in load_jobs(conn, among(jobs.c.id, ids))} if ids else {}
    return [found[id] for id in ids if id in found]


def zones_of(ctx: Context, some: Collection[Job]) -> dict[int, str]:
    """The time zone of each job, whether it is its own or inherited."""
    zones = {job.id: job.spec.timezone for job in some if job.spec.timezone}
    if inheriting := [job.id for job in some if job.id not in zones]:
        with ctx.db.read() as conn:
            zones |= inherited_zones(conn, inheriting)
    return zones


def list_waits(ctx: Context, job: Job, limit: int = 20) -> list[Wait]:
    query = select(job_waits).where(job_waits.c.job_id == job.id)
    with ctx.db.read() as conn:
        rows = conn.execute(query.order_by(job_waits.c.since.desc()).limit(limit))
        return [Wait(r.scheduled_at, r.since, r.root_id, json.decode(r.parents)) for r in rows]


def _newest_of_apps(
    ctx: Context,
    apps: Collection[str],
    where: list[ColumnElement[bool]],
    cursor: int | None,
    count: int,
) -> list[int]:
    """Asked about several apps at once, a planner walks every newer job of the other apps."""
    of_app = jobs.c.app == hidden_from_planner(bindparam("app", type_=jobs.c.app.type))
    query = select(jobs.c.id).where(of_app, *where).order_by(jobs.c.id.desc()).limit(count)
    if cursor is not None:
        query = query.where(jobs.c.id < cursor)
    with ctx.db.read() as conn:
        ids = [id for app in apps for id in conn.scalars(query, {"app": app})]
    return sorted(ids)[-count:]


def _job(row: Row[*tuple[Any, ...]]) -> Job:
    return Job(
        id=row.id,
        # A newer node may have stored fields that this one does not know.
        spec=JobSpec.model_validate_json(row.spec, extra="ignore"),
        version=row.version,
        created_at=row.created_at,
        updated_at=row.updated_at,
        next_at=row.next_at,
        queued=row.queued,
        waiting_for=load_reason(row.waiting_for) if row.waiting_for else None,
        starved_at=row.starved_at,
        failing_run=row.failing_run,
        script_id=row.script_id,
        code_fields=tuple(json.decode(row.code_fields or "[]")),
        code_origin=json.decode(row.code_origin or "{}", type=CodeOrigin),
        left_code=bool(row.left_code),
        held=bool(row.held),
    )
