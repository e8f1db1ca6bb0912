"""Editing jobs the way XXL-JOB does.

There a parent lists its children, and stopping a job stops only its schedule: its parents still
fire it. A paused job of ours skips those fires too. So a stopped child is enabled, with a schedule
that has ended.
"""

from collections.abc import Collection
from secrets import token_hex
from typing import Any

from sqlalchemy import select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.tables.jobs import job_parents, jobs
from jobroll_admin.errors import Invalid
from jobroll_admin.model.channel_urls import is_email, split_emails
from jobroll_admin.model.spec import JobSpec, parse_spec, patch_spec
from jobroll_admin.services.alerts.channels import ensure_email_channels
from jobroll_admin.services.jobs.editor import Editor, edit_jobs, respect_code
from jobroll_admin.services.jobs.queries import Job, load_jobs
from jobroll_admin.services.jobs.scripts import add_versions, clean_script, current_scripts
from jobroll_admin.services.jobs.search import scheduled_ids
from jobroll_admin.times import to_datetime, to_millis
from jobroll_admin.xxl.jobinfo import SCHEDULES, JobInfo, info_of, split_ids, with_id


def add_job(ctx: Context, who: Principal, app: str, info: JobInfo) -> int:
    who.require("editor", app)
    if info.is_script:
        who.require_admin()
    fields = info.spec_fields() | {"app": app, "enabled": info.trigger_status == 1}

    def add(editor: Editor) -> int:
        spec = parse_spec(fields | {"notify": _channels(editor, info.alarm_email)})
        repeated = bool(editor.find([spec.full_name]))
        # Its final name includes its id, so it is created under a temporary one.
        first = patch_spec(spec, {"name": token_hex(16)}) if repeated else spec
        [saved] = editor.save([(None, first)])
        if repeated:
            _patch(editor, editor.get([saved.id])[0], {"name": with_id(spec.name, saved.id)})
        if info.is_script:
            add_versions(editor, [(saved.id, info.script())])
        _set_children(editor, saved.id, _child_ids(info))
        return saved.id

    return edit_jobs(ctx, who, add)


def update_job(
    ctx: Context, who: Principal, job_id: int, app: str | None, info: JobInfo, *, children: bool
) -> None:
    """A field that comes back as it was read is left alone: XXL-JOB may have no word for it."""

    def update(editor: Editor) -> None:
        [job] = editor.get([job_id])
        who.require("editor", job.spec.app)
        read = info_of(job, _language(editor, job))
        old = read.spec_fields()
        new = info.model_copy(update={"glue_type": read.glue_type}).spec_fields()
        fields = {name: value for name, value in new.items() if value != old[name]}
        if job.spec.retries:
            fields.pop("retry_delay", None)
        if info.alarm_email != read.alarm_email:
            others = [name for name in job.spec.notify if not is_email(name)]
            fields["notify"] = others + _channels(editor, info.alarm_email)
        fields["app"], name = app or job.spec.app, new["name"]
        repeated = any(each.id != job_id for each in editor.find([(fields["app"], name)]).values())
        fields["name"] = with_id(name, job_id) if repeated else name
        # In XXL-JOB, giving a job a schedule does not start it.
        gets_schedule = any(new[name] for name in SCHEDULES.values())
        if gets_schedule and job.spec.enabled and not scheduled_ids(editor.conn, [job_id]):
            fields |= _stopped(editor, job.spec, is_child=bool(job.spec.parents), scheduled=True)
        _patch(editor, job, fields)
        if children:
            _set_children(editor, job_id, _child_ids(info))

    edit_jobs(ctx, who, update)


def start_job(ctx: Context, who: Principal, job_id: int) -> None:
    def start(editor: Editor) -> None:
        [job] = editor.get([job_id])
        who.require("operator", job.spec.app)
        reopened = {"ends_at": None} if job.spec.parents and _has_ended(editor, job.spec) else {}
        _patch(editor, job, {"enabled": True} | reopened)
        if not scheduled_ids(editor.conn, [job_id]):
            raise Invalid(f"The job {job.spec.name} cannot be started: it has no due time ahead.")

    edit_jobs(ctx, who, start)


def stop_job(ctx: Context, who: Principal, job_id: int) -> None:
    def stop(editor: Editor) -> None:
        [job] = editor.get([job_id])
        who.require("operator", job.spec.app)
        if job.spec.enabled:
            scheduled = bool(scheduled_ids(editor.conn, [job_id]))
            is_child = bool(job.spec.parents)
            _patch(editor, job, _stopped(editor, job.spec, is_child=is_child, scheduled=scheduled))

    edit_jobs(ctx, who, stop)


def remove_job(ctx: Context, who: Principal, job_id: int) -> None:
    def remove(editor: Editor) -> None:
        [job] = editor.get([job_id])
        who.require("editor", job.spec.app)
        # A child that needs all of several parents would start firing without this one.
        kept = [child.id for child in _children(editor, job_id) if len(child.spec.after) > 1]
        _set_children(editor, job_id, kept)
        editor.delete([job])

    edit_jobs(ctx, who, remove)


def save_source(ctx: Context, who: Principal, job_id: int, source: str, remark: str) -> None:
    who.require_admin()

    def save(editor: Editor) -> None:
        [job] = editor.get([job_id])
        if (language := _language(editor, job)) is None:
            raise Invalid(f"The job {job.spec.name} is not a script.")
        add_versions(editor, [(job_id, clean_script(language, source, remark))])

    edit_jobs(ctx, who, save)


def _language(editor: Editor, job: Job) -> str | None:
    script = current_scripts(editor.conn, [job]).get(job.id)
    return script.language if script else None


def _set_children(editor: Editor, job_id: int, wanted: Collection[int]) -> None:
    """Children that the caller cannot see are left as they are."""
    present = {child.id: child for child in _children(editor, job_id)}
    for child in present.values():
        # A map cannot do without its parent, and XXL-JOB's clients know nothing of maps.
        if child.id not in wanted and not child.spec.map_over:
            others = [parent for parent in child.spec.parents if parent != job_id]
            _patch(editor, child, {child.spec.parents_field: others})
    for child in editor.get([id for id in wanted if id not in present]):
        spec = child.spec
        fields: dict[str, Any] = {spec.parents_field: [*spec.parents, job_id]}
        # A paused job that already has parents was paused to skip their fires too, so it stays so.
        if not (spec.enabled or spec.parents):
            fields |= _stopped(editor, spec, is_child=True, scheduled=spec.has_schedule)
        _patch(editor, child, fields)


def _children(editor: Editor, job_id: int) -> list[Job]:
    ids = select(job_parents.c.job_id).where(job_parents.c.parent_id == job_id)
    return load_jobs(editor.conn, jobs.c.id.in_(ids), editor.who.sees(jobs.c.app))


def _child_ids(info: JobInfo) -> list[int]:
    ids, bad = split_ids(info.child_job_id)
    if bad:
        raise Invalid(f"childJobId must be job ids with commas between; got {bad[0]!r:.50}.")
    return ids


def _stopped(editor: Editor, spec: JobSpec, *, is_child: bool, scheduled: bool) -> dict[str, Any]:
    if not is_child:
        return {"enabled": False}
    if not scheduled or _has_ended(editor, spec):
        return {"enabled": True}
    return {"enabled": True} | ended_schedule(spec, editor.ctx.db.now())


def ended_schedule(spec: JobSpec, now: int) -> dict[str, Any]:
    moment = to_datetime(now)
    return {"ends_at": moment, "starts_at": spec.starts_at and min(spec.starts_at, moment)}


def _has_ended(editor: Editor, spec: JobSpec) -> bool:
    return spec.ends_at is not None and to_millis(spec.ends_at) <= editor.ctx.db.now()


def _channels(editor: Editor, emails: str) -> list[str]:
    """Only administrators make channels. Anyone else's alerts wait, visibly, until one has."""
    names, rejected = split_emails(emails)
    if rejected:
        raise Invalid(f"alarmEmail must be email addresses; got {rejected[0]!r:.50}.")
    if editor.who.is_admin:
        ensure_email_channels(editor.conn, editor.ctx.db.now(), editor.who, emails)
    return names


def _patch(editor: Editor, job: Job, fields: dict[str, Any]) -> None:
    spec = patch_spec(job.spec, fields)
    if spec != job.spec:
        [saved] = editor.save([(job, spec)])
        respect_code(editor, job, saved.changes.keys() - {"enabled"})
