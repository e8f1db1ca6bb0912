"""Firing jobs by hand: now, with other params, for past due times, or without their parents."""

from typing import Annotated, Any

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext, ngettext
from pydantic import BaseModel, Field
from werkzeug import Response

from jobroll_admin.console.forms import Edit, posted_edit, read_inputs, same_text
from jobroll_admin.console.jobs import chosen_jobs
from jobroll_admin.console.links import go_back
from jobroll_admin.console.signin import current_principal
from jobroll_admin.console.times import moment_args, parse_moment
from jobroll_admin.console.words import word_refusal
from jobroll_admin.errors import Invalid, Refusal, TooMany
from jobroll_admin.model.spec import Name, Priority
from jobroll_admin.phrases import _
from jobroll_admin.services.jobs.queries import Job, get_job, zones_of
from jobroll_admin.services.runs import backfills, triggers, waits
from jobroll_admin.services.runs.queries import newest_run_id
from jobroll_admin.services.runs.triggers import LONGEST_DELAY_MS, Trigger
from jobroll_admin.times import SECOND
from jobroll_admin.web import context

LONGEST_SECONDS = LONGEST_DELAY_MS // SECOND

blueprint = Blueprint("fires", __name__, url_prefix="/jobs")


class _TriggerOptions(BaseModel, defer_build=True):
    delay: Annotated[int, Field(ge=0, le=LONGEST_SECONDS)] | None = None
    expires: Annotated[int, Field(ge=1, le=LONGEST_SECONDS)] | None = None
    priority: Priority | None = None
    key: Name | None = None


class _BackfillOptions(BaseModel, defer_build=True):
    parallel: Annotated[int, Field(ge=1, le=backfills.MOST_PARALLEL)] | None = None
    only_failed: bool = False


@blueprint.post("/run")
def run_now() -> Response:
    ctx, who, ids = context(), current_principal(), chosen_jobs()
    if len(ids) == 1:
        return redirect(url_for("runs.show", run_id=triggers.trigger(ctx, who, ids[0])[0]), 303)
    for id in ids:
        operable_job(id)
    fired = 0
    for id in ids:
        try:
            triggers.trigger(ctx, who, id)
            fired += 1
        except Refusal as refusal:
            flash(word_refusal(refusal), "error")
    flash(ngettext("Triggered %(num)d job.", "Triggered %(num)d jobs.", fired))
    return go_back(url_for("jobs.index"))


@blueprint.route("/<id:job_id>/trigger", methods=["GET", "POST"])
def trigger(job_id: int) -> ResponseReturnValue:
    job, error = operable_job(job_id), None
    if request.method == "POST":
        params = posted_edit({"params": same_text(job.spec.params)}).mine.get("params")
        try:
            return _trigger(job, _posted_trigger(params))
        except (Invalid, TooMany) as refusal:
            error = refusal
    page = render_template(
        "jobs/trigger.html",
        job=job,
        edit=Edit.untouched({"params": same_text(job.spec.params)}),
        error=error,
    )
    return page, error.status if error else 200


@blueprint.get("/<id:job_id>/backfill")
def backfill(job_id: int) -> ResponseReturnValue:
    """With a range, it counts the due times and offers to fire exactly those."""
    ctx, who, job = context(), current_principal(), operable_job(job_id)
    error = plan = start = end = None
    try:
        start, end = moment_args("start", "end")
        if start and end:
            plan = backfills.backfill(
                ctx, who, job_id, start, end, dry_run=True, **_backfill_options()
            )
    except (Invalid, TooMany) as refusal:
        error = refusal
    page = render_template(
        "jobs/backfill.html",
        job=job,
        timezone=zones_of(ctx, [job])[job_id],
        start=start,
        end=end,
        plan=plan,
        limit=backfills.BACKFILL_TIMES,
        most_parallel=backfills.MOST_PARALLEL,
        error=error,
    )
    return page, error.status if error else 200


@blueprint.post("/<id:job_id>/backfill")
def start_backfill(job_id: int) -> Response:
    """The form gives the first and last due time that it showed, their number and the version."""
    ctx, who, form = context(), current_principal(), request.form
    start, end = (_posted_moment(name) for name in ("start", "end"))
    version, expected = (form.get(name, type=int) for name in ("version", "expected"))
    options = _backfill_options()
    fired = backfills.backfill(
        ctx, who, job_id, start, end, version=version, expected=expected, **options
    )
    flash(ngettext("Queued %(num)d fire.", "Queued %(num)d fires.", fired.count))
    return redirect(url_for("jobs.show", job_id=job_id), 303)


@blueprint.post("/<id:job_id>/waiting/release")
def release_wait(job_id: int) -> Response:
    ids = waits.release_wait(context(), current_principal(), job_id, _posted_moment("scheduled_at"))
    return redirect(url_for("runs.show", run_id=ids[0]), 303)


@blueprint.post("/<id:job_id>/waiting/dismiss")
def dismiss_wait(job_id: int) -> Response:
    waits.dismiss_wait(context(), current_principal(), job_id, _posted_moment("scheduled_at"))
    flash(gettext("That fire is no longer waiting."))
    return redirect(url_for("jobs.show", job_id=job_id), 303)


def _posted_trigger(params: str | None) -> Trigger:
    form, options = request.form, read_inputs(_TriggerOptions, request.form)
    return Trigger(
        params,
        scheduled_at=parse_moment(form.get("scheduled_at", ""), "scheduled_at"),
        address=form.get("address") or None,
        delay=options.delay and options.delay * SECOND,
        run_at=parse_moment(form.get("run_at", ""), "run_at"),
        priority=options.priority,
        expires=options.expires and options.expires * SECOND,
        key=options.key,
    )


def _trigger(job: Job, wanted: Trigger) -> Response:
    ctx, who = context(), current_principal()
    newest = newest_run_id(ctx)
    [ids] = triggers.trigger_many(ctx, who, job.id, [wanted])
    if wanted.key and ids[0] <= newest:
        flash(gettext("This run was already waiting with that key, so nothing was added."))
    else:
        flash(ngettext("Triggered %(num)d job.", "Triggered %(num)d jobs.", 1))
    return redirect(url_for("runs.show", run_id=ids[0]), 303)


def _backfill_options() -> dict[str, Any]:
    options = read_inputs(_BackfillOptions, request.values)
    return {"parallel": options.parallel, "only_failed": options.only_failed}


def _posted_moment(name: str) -> int:
    if (millis := parse_moment(request.form.get(name, ""), name)) is None:
        raise Invalid(_("%(field)s is required.", field=name))
    return millis


def operable_job(job_id: int) -> Job:
    job = get_job(context(), current_principal(), job_id)
    current_principal().require("operator", job.spec.app)
    return job
