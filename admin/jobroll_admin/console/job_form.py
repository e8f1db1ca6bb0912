"""Creating, copying and editing a job."""

from itertools import islice

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext

from jobroll_admin.console import job_fields
from jobroll_admin.console.forms import Edit, Inputs, shown_inputs
from jobroll_admin.console.job_fields import SCHEDULE_INPUTS, fields_of, typed_inputs
from jobroll_admin.console.links import id_arg, text_arg
from jobroll_admin.console.signin import current_principal
from jobroll_admin.console.times import now
from jobroll_admin.console.words import word_refusal
from jobroll_admin.errors import Conflict, Forbidden, Invalid, Overtaken, Refusal
from jobroll_admin.model.spec import PARENT_FIELDS, SCHEDULE_FIELDS, JobSpec, parse_spec
from jobroll_admin.model.zones import find_zone
from jobroll_admin.phrases import _
from jobroll_admin.services.alerts.channels import channel_names
from jobroll_admin.services.apps import list_apps
from jobroll_admin.services.executors import offered_handlers
from jobroll_admin.services.jobs.due_times import first_times
from jobroll_admin.services.jobs.editor import create_jobs, patch_job
from jobroll_admin.services.jobs.queries import Job, get_job, get_jobs
from jobroll_admin.text import LARGEST_INTEGER
from jobroll_admin.times import to_datetime, to_millis
from jobroll_admin.web import context

PREVIEWED = 5

blueprint = Blueprint("job_form", __name__, url_prefix="/jobs")


@blueprint.route("/new", methods=["GET", "POST"])
def new() -> ResponseReturnValue:
    ctx, who = context(), current_principal()
    require_editor()
    if request.method != "POST":
        return _form(None, Edit.untouched(_starting_inputs()))
    typed = typed_inputs(request.form, _blank())
    try:
        [job_id] = create_jobs(ctx, who, [parse_spec(fields_of(typed, typed))])
    except (Invalid, Conflict, Forbidden) as refusal:
        return _form(None, Edit.untouched(typed), refusal)
    flash(gettext("Created the job."))
    return redirect(url_for("jobs.show", job_id=job_id), 303)


@blueprint.route("/<id:job_id>/edit", methods=["GET", "POST"])
def edit(job_id: int) -> ResponseReturnValue:
    ctx, who = context(), current_principal()
    job = get_job(ctx, who, job_id)
    who.require("editor", job.spec.app)
    stored = _stored(job)
    if request.method != "POST":
        return _form(job, Edit.untouched(stored))
    shown = _blank() | shown_inputs(stored)
    change = Edit(stored, shown, typed_inputs(request.form, shown), together=SCHEDULE_INPUTS)
    try:
        change.require_no_conflict()
        patch_job(ctx, who, job_id, fields_of(change.merged, change.mine), job.version)
    except (Invalid, Conflict, Forbidden) as refusal:
        was_overtaken = get_job(ctx, who, job_id).version != job.version
        return _form(job, change, Overtaken() if was_overtaken else refusal)
    flash(gettext("Saved the job."))
    return redirect(url_for("jobs.show", job_id=job_id), 303)


@blueprint.post("/preview")
def preview() -> str:
    """The parts of the form that follow what is typed."""
    require_editor()
    shown = _blank() | shown_inputs({})
    typed = typed_inputs(request.form, shown)
    is_new_time = "job" not in request.args or typed["at"] != shown["at"]
    return render_template("jobs/preview.html", **_help(typed, is_new_time))


def may_create() -> bool:
    who = current_principal()
    return who.is_admin or "editor" in (who.everywhere, *who.grants.values())


def require_editor() -> None:
    if not may_create():
        raise Forbidden(_("This needs the editor role in an app."))


def _form(job: Job | None, change: Edit, error: Refusal | None = None) -> ResponseReturnValue:
    ctx, who = context(), current_principal()
    from_code = job.locked_fields if job else ()
    page = render_template(
        "jobs/form.html",
        job=job,
        edit=change,
        typed=change.merged,
        blank=_blank(),
        locked=job_fields.locked_inputs(from_code),
        error=error,
        faulty=_faulty_input(error) if error else None,
        apps=[app.name for app in list_apps(ctx, who) if who.can("editor", app.name)],
        channels=channel_names(ctx),
        default_zone=ctx.settings.timezone,
        **_help(change.merged, is_new_time=not job or change.merged["at"] != change.stored["at"]),
    )
    return page, error.status if error else 200


def _help(typed: Inputs, is_new_time: bool) -> dict[str, object]:
    handlers = offered_handlers(context(), current_principal(), typed["app"].strip())
    if not typed.get(typed["kind"], "").strip():
        return {"handlers": handlers}
    names = {"app": "app", "name": "name", "handler": "handler"}
    try:
        fields = fields_of(typed, {name: typed[name] for name in (*SCHEDULE_FIELDS, "enabled")})
        fields["timezone"] = fields["timezone"] or context().settings.timezone
        spec = parse_spec(names | fields)
    except Invalid as error:
        return {"handlers": handlers, "unreadable": word_refusal(error)}
    schedule = spec.schedule()
    times = islice(schedule.between(now() + 1, LARGEST_INTEGER), PREVIEWED) if schedule else ()
    upcoming = [(at, to_datetime(at).astimezone(find_zone(spec.timezone or "UTC"))) for at in times]
    # The engine takes a single time that has passed to be late, and catches up with it.
    first, _wake_at = first_times(spec, now())
    is_late = is_new_time and first is not None and first <= now()
    return {"handlers": handlers, "spec": spec, "upcoming": upcoming, "is_late": is_late}


def _faulty_input(refusal: Refusal) -> str | None:
    name = (refusal.phrase.field or "").partition(".")[0]
    return "parents" if name in PARENT_FIELDS else name if name in job_fields.INPUTS else None


def _stored(job: Job) -> Inputs:
    ids = [int(id) for id in job.spec.parents]
    return job_fields.inputs_of(job.spec, get_jobs(context(), current_principal(), ids))


def _blank() -> Inputs:
    spec = JobSpec.model_construct(app="", name="", handler="")
    return job_fields.inputs_of(spec, {})


def _starting_inputs() -> Inputs:
    if original := id_arg("copy"):
        job = get_job(context(), current_principal(), original)
        inputs = _stored(job) | {"name": f"{job.spec.name}-copy"}
        # With a time that has passed, the copy would at once repeat what the original did.
        has_passed = job.spec.at and to_millis(job.spec.at) <= now()
        return inputs | {"at": ""} if has_passed else inputs
    return _blank() | {"kind": "cron", "app": text_arg("app") or ""}
