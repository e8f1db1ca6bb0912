"""Deciding what an import will do, without changing anything."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sqlalchemy import Connection, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.xxl import imported_jobs
from jobroll_admin.errors import Conflict, Invalid
from jobroll_admin.model.spec import FullName
from jobroll_admin.services.jobs.queries import LIVE
from jobroll_admin.xxl.jobinfo import split_ids, with_id
from jobroll_admin.xxl.migration.differences import differences_of
from jobroll_admin.xxl.migration.groups import Group, plan_groups
from jobroll_admin.xxl.migration.jobs import NewJob, convert_job, digest_of, origin_of
from jobroll_admin.xxl.migration.parents import link_jobs
from jobroll_admin.xxl.migration.report import Report
from jobroll_admin.xxl.migration.source import Row, Source
from jobroll_admin.xxl.migration.users import NewUser, plan_users

CLASHES_SHOWN = 10
TO_RESUME = (
    select(jobs.c.id)
    .join(imported_jobs, imported_jobs.c.job_id == jobs.c.id)
    .where(LIVE, imported_jobs.c.to_resume)
)


@dataclass(frozen=True)
class Plan:
    source: Source
    groups: list[Group]
    jobs: list[NewJob]
    """Parents first."""
    users: list[NewUser]
    imported_before: int
    to_resume: int
    """Including the jobs of earlier imports that have not been resumed yet."""
    report: Report


def plan_import(ctx: Context, who: Principal, source: Source, zone: str) -> Plan:
    who.require_admin()
    report, now = Report(), ctx.db.now()
    with ctx.db.read() as conn:
        before = _imported_before(conn, source.jobs, report)
        _refuse_clashes(conn, [row["id"] for row in source.jobs if row["id"] not in before])
        live = conn.execute(select(jobs.c.id, jobs.c.app, jobs.c.name).where(LIVE)).all()
        waiting = conn.scalars(TO_RESUME).all()
    groups = plan_groups(ctx, source.groups, report)
    new = _convert(source, before, groups, zone, report)
    _make_names_unique(new.values(), {(job.app, job.name) for job in live})
    earlier = {
        job.id: split_ids(before[job.id]["child_jobid"] or "")[0]
        for job in live
        if job.id in before
    }
    ordered = link_jobs(new, earlier, now)
    for job in new.values():
        job.notes += differences_of(job.spec, now, may_skip_months=source.may_skip_months)
        if job.spec.notify and ctx.settings.smtp_url is None:
            job.notes.append("Its alarm emails wait until you set smtp_url.")
        for note in job.notes:
            report.note(job.subject, note)
    users = plan_users(ctx, who, source.users, groups, report)
    own = [group for id, group in groups.items() if id == group.id]
    to_resume = len(waiting) + sum(job.to_resume for job in ordered)
    return Plan(source, own, ordered, users, len(before), to_resume, report)


def _imported_before(conn: Connection, rows: list[Row], report: Report) -> dict[int, Row]:
    known = {row.job_id: row for row in conn.execute(select(imported_jobs))}
    before = {}
    for row in rows:
        if (record := known.get(row["id"])) and record.origin == origin_of(row):
            before[row["id"]] = row
            if record.digest != digest_of(row):
                changed = "It has changed in XXL-JOB since it was imported. It is left as it is."
                report.note(_subject(row), changed)
    return before


def _refuse_clashes(conn: Connection, ids: Collection[int]) -> None:
    """A deleted job's history is still kept under its id."""
    query = select(jobs.c.id, jobs.c.app, jobs.c.name, jobs.c.deleted).where(among(jobs.c.id, ids))
    clashes = {
        id: f"{id} ({app}/{name}{', deleted' if deleted else ''})"
        for id, app, name, deleted in conn.execute(query)
    }
    pruned = select(imported_jobs.c.job_id).where(among(imported_jobs.c.job_id, ids))
    clashes = {id: f"{id} (deleted)" for id in conn.scalars(pruned)} | clashes
    if clashes:
        listed = [clashes[id] for id in sorted(clashes)[:CLASHES_SHOWN]]
        more = f" and {len(clashes) - len(listed):,} more" if len(clashes) > len(listed) else ""
        raise Conflict(
            f"Nothing was imported. Jobs keep their ids, and these clash with other jobs here: "
            f"{', '.join(listed)}{more}. Import into a new database, and then bring the jobs of "
            "this one over with `jobroll export` and `jobroll apply`."
        )


def _convert(
    source: Source, before: Collection[int], groups: Mapping[int, Group], zone: str, report: Report
) -> dict[int, NewJob]:
    new = {}
    for row in source.jobs:
        if (id := row["id"]) not in before:
            try:
                new[id] = convert_job(row, groups, source.script_history.get(id, []), zone)
            except Invalid as error:
                report.refuse(_subject(row), error)
    return new


def _make_names_unique(new: Collection[NewJob], taken: set[FullName]) -> None:
    for job in new:
        while job.spec.full_name in taken:
            job.spec = job.spec.model_copy(update={"name": with_id(job.spec.name, job.id)})
            job.notes.append("Another job of its app has its description, so its id is added.")
        taken.add(job.spec.full_name)


def _subject(row: Row) -> str:
    return f"job {row['id']} {row.get('job_desc') or row.get('name') or ''}"
