"""Creating, copying and editing a job.

The form carries what it first showed, and a save sends only what differs from that. If someone
else has saved meanwhile, the form comes back with their changes beneath this person's.
"""

import re
from itertools import islice

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext
from msgspec import DecodeError, json

from jobroll_admin.console import job_fields
from jobroll_admin.console.job_fields import Inputs, changed_inputs, fields_of, typed_inputs
from jobroll_admin.console.links import id_arg, text_arg
from jobroll_admin.console.signin import current_principal
from jobroll_admin.console.times import now
from jobroll_admin.errors import Conflict, Forbidden, Invalid, Refusal
from jobroll_admin.model.spec import SCHEDULE_FIELDS, JobSpec, parse_spec
from jobroll_admin.model.zones import find_zone
from jobroll_admin.services.alerts.channels import channel_names
from jobroll_admin.services.apps import list_apps
from jobroll_admin.services.executors import offered_handlers
from jobroll_admin.services.jobs.editor import create_jobs, patch_job
from jobroll_admin.services.jobs.queries import Job, get_job, get_jobs
from jobroll_admin.text import LARGEST_INTEGER
from jobroll_admin.times import to_datetime
from jobroll_admin.web import context

PREVIEWED = 5

blueprint = Blueprint("job_form", __name__, url_prefix="/jobs")


@blueprint.route("/new", methods=["GET", "POST"])
def new() -> ResponseReturnValue:
    ctx, who = context(), current_principal()
    _require_editor()
    if request.method != "POST":
        return _form(None, _starting_inputs())
    typed = typed_inputs(request.form, _blank())
    try:
        [job_id] = create_jobs(ctx, who, [parse_spec(fields_of(typed, typed))])
    except (Invalid, Conflict, Forbidden) as refusal:
        return _form(None, typed, error=refusal)
    flash(gettext("Created the job."))
    return redirect(url_for("jobs.show", job_id=job_id), 303)


@blueprint.route("/<id:job_id>/edit", methods=["GET", "POST"])
def edit(job_id: int) -> ResponseReturnValue:
    ctx, who = context(), current_principal()
    job = get_job(ctx, who, job_id)
    who.require("editor", job.spec.app)
    if request.method != "POST":
        return _form(job, _stored(job))
    shown = _shown()
    typed = typed_inputs(request.form, shown)
    mine, version = changed_inputs(typed, shown), request.form.get("version", 0, type=int)
    try:
        patch_job(ctx, who, job_id, fields_of(typed, mine), version)
    except (Invalid, Conflict, Forbidden) as refusal:
        job = get_job(ctx, who, job_id)
        theirs = changed_inputs(_stored(job), shown) if job.version != version else None
        return _form(job, _stored(job) | mine, error=refusal, theirs=theirs)
    flash(gettext("Saved the job."))
    return redirect(url_for("jobs.show", job_id=job_id), 303)


@blueprint.post("/preview")
def preview() -> str:
    """The parts of the form that follow what is typed."""
    _require_editor()
    return render_template("jobs/preview.html", **_help(typed_inputs(request.form, _shown())))


def may_create() -> bool:
    who = current_principal()
    return who.is_admin or "editor" in (who.everywhere, *who.grants.values())


def _require_editor() -> None:
    if not may_create():
        raise Forbidden("This needs the editor role in an app.")


def _form(
    job: Job | None, typed: Inputs, error: Refusal | None = None, theirs: Inputs | None = None
) -> ResponseReturnValue:
    ctx, who = context(), current_principal()
    from_code = job.locked_fields if job else ()
    page = render_template(
        "jobs/form.html",
        job=job,
        typed=typed,
        shown=json.encode(_stored(job) if job else _blank()).decode(),
        blank=_blank(),
        locked=job_fields.locked_inputs(from_code),
        error=error,
        faulty=_faulty_input(error) if error else None,
        theirs=theirs,
        apps=[app.name for app in list_apps(ctx, who) if who.can("editor", app.name)],
        channels=channel_names(ctx),
        default_zone=ctx.settings.timezone,
        **_help(typed),
    )
    return page, error.status if error else 200


def _help(typed: Inputs) -> dict[str, object]:
    handlers = offered_handlers(context(), current_principal(), typed["app"].strip())
    if not typed.get(typed["kind"], "").strip():
        return {"handlers": handlers}
    names = {"app": "app", "name": "name", "handler": "handler"}
    try:
        fields = fields_of(typed, {name: typed[name] for name in SCHEDULE_FIELDS})
        fields["timezone"] = fields["timezone"] or context().settings.timezone
        spec = parse_spec(names | fields)
    except Invalid as error:
        return {"handlers": handlers, "unreadable": str(error)}
    schedule = spec.schedule()
    times = islice(schedule.between(now() + 1, LARGEST_INTEGER), PREVIEWED) if schedule else ()
    in_zone = find_zone(spec.timezone or "UTC")
    upcoming = [(at, to_datetime(at).astimezone(in_zone)) for at in times]
    return {"handlers": handlers, "spec": spec, "upcoming": upcoming}


def _faulty_input(refusal: Refusal) -> str | None:
    """A refusal opens with the name of the field that it is about."""
    first = re.split(r"\W", str(refusal))[0]
    return "parents" if first.startswith("after") else first if first in job_fields.INPUTS else None


def _stored(job: Job) -> Inputs:
    ids = [int(id) for id in job.spec.parents]
    return job_fields.inputs_of(job.spec, get_jobs(context(), current_principal(), ids))


def _blank() -> Inputs:
    spec = JobSpec.model_construct(app="", name="", handler="")
    return job_fields.inputs_of(spec, {})


def _starting_inputs() -> Inputs:
    if original := id_arg("copy"):
        inputs = _stored(get_job(context(), current_principal(), original))
        return inputs | {"name": f"{inputs['name']}-copy"}
    return _blank() | {"kind": "cron", "app": text_arg("app") or ""}


def _shown() -> Inputs:
    try:
        return _blank() | json.decode(request.form.get("shown", ""), type=dict[str, str])
    except DecodeError:
        raise Invalid("This form is damaged. Open it again.") from None
