"""Firing jobs by hand: now, with other params, for past due times, or without their parents."""

from typing import NamedTuple

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext, ngettext
from werkzeug import Response

from jobroll_admin.console.forms import Edit, posted_edit, same_text
from jobroll_admin.console.jobs import chosen_jobs
from jobroll_admin.console.links import go_back
from jobroll_admin.console.signin import current_principal
from jobroll_admin.console.times import moment_args, parse_moment
from jobroll_admin.console.words import word_refusal
from jobroll_admin.errors import Invalid, Refusal, TooMany
from jobroll_admin.phrases import _
from jobroll_admin.services.jobs.queries import Job, get_job
from jobroll_admin.services.runs import redo, triggers
from jobroll_admin.web import context

blueprint = Blueprint("fires", __name__, url_prefix="/jobs")


class Plan(NamedTuple):
    """A backfill's due times. It has no first or last if there are none, or too many."""

    total: int
    first: int | None = None
    last: int | None = None


@blueprint.post("/run")
def run_now() -> Response:
    ctx, who, ids = context(), current_principal(), chosen_jobs()
    if len(ids) == 1:
        return redirect(url_for("runs.show", run_id=triggers.trigger(ctx, who, ids[0])[0]), 303)
    for id in ids:
        _operable(id)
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
    job, form, error = _operable(job_id), request.form, None
    if request.method == "POST":
        params = posted_edit({"params": same_text(job.spec.params)}).mine.get("params")
        try:
            ids = triggers.trigger(
                context(),
                current_principal(),
                job_id,
                params=params,
                scheduled_at=parse_moment(form.get("scheduled_at", ""), "scheduled_at"),
                address=form.get("address") or None,
            )
            flash(ngettext("Triggered %(num)d job.", "Triggered %(num)d jobs.", 1))
            return redirect(url_for("runs.show", run_id=ids[0]), 303)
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
    job, error, plan, start, end = _operable(job_id), None, None, None, None
    try:
        start, end = moment_args("start", "end")
        if start and end:
            plan = _plan(job, start, end)
    except (Invalid, TooMany) as refusal:
        error = refusal
    page = render_template(
        "jobs/backfill.html",
        job=job,
        start=start,
        end=end,
        plan=plan,
        limit=redo.BACKFILL_TIMES,
        error=error,
    )
    return page, error.status if error else 200


@blueprint.post("/<id:job_id>/backfill")
def start_backfill(job_id: int) -> Response:
    """The form gives the first and last due time that it showed, and the version that has them."""
    start, end = (_posted_moment(name) for name in ("start", "end"))
    version = request.form.get("version", type=int)
    fired = redo.backfill(context(), current_principal(), job_id, start, end, version=version)
    flash(ngettext("Queued %(num)d fire.", "Queued %(num)d fires.", fired.count))
    return redirect(url_for("jobs.show", job_id=job_id), 303)


@blueprint.post("/<id:job_id>/waiting/release")
def release_wait(job_id: int) -> Response:
    ids = redo.release_wait(context(), current_principal(), job_id, _posted_moment("scheduled_at"))
    return redirect(url_for("runs.show", run_id=ids[0]), 303)


@blueprint.post("/<id:job_id>/waiting/dismiss")
def dismiss_wait(job_id: int) -> Response:
    redo.dismiss_wait(context(), current_principal(), job_id, _posted_moment("scheduled_at"))
    flash(gettext("That fire is no longer waiting."))
    return redirect(url_for("jobs.show", job_id=job_id), 303)


def _plan(job: Job, start: int, end: int) -> Plan:
    found = redo.backfill(context(), current_principal(), job.id, start, end, dry_run=True)
    return Plan(found.count, found.times[0], found.times[-1]) if found.times else Plan(found.count)


def _posted_moment(name: str) -> int:
    if (millis := parse_moment(request.form.get(name, ""), name)) is None:
        raise Invalid(_("%(field)s is required.", field=name))
    return millis


def _operable(job_id: int) -> Job:
    job = get_job(context(), current_principal(), job_id)
    current_principal().require("operator", job.spec.app)
    return job
