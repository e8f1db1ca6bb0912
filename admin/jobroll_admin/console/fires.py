"""Firing jobs by hand: now, with other params, or for a range of past due times."""

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import ngettext
from werkzeug import Response

from jobroll_admin.console.job_fields import same_text
from jobroll_admin.console.links import chosen_ids, go_back
from jobroll_admin.console.signin import current_principal
from jobroll_admin.console.times import now, parse_moment
from jobroll_admin.errors import Invalid, Refusal, TooMany
from jobroll_admin.runs.fires import WAITING_LIMIT
from jobroll_admin.services.jobs.queries import Job, get_job
from jobroll_admin.services.runs import actions
from jobroll_admin.web import context

blueprint = Blueprint("fires", __name__, url_prefix="/jobs")


@blueprint.post("/run")
def run_now() -> Response:
    ctx, who, ids = context(), current_principal(), chosen_ids()
    if len(ids) == 1:
        return redirect(url_for("runs.show", run_id=actions.trigger(ctx, who, ids[0])[0]), 303)
    for id in ids:
        _operable(id)
    fired = 0
    for id in ids:
        try:
            actions.trigger(ctx, who, id)
            fired += 1
        except Refusal as refusal:
            flash(str(refusal), "error")
    flash(ngettext("Triggered %(num)d job.", "Triggered %(num)d jobs.", fired))
    return go_back(url_for("jobs.index"))


@blueprint.route("/<id:job_id>/trigger", methods=["GET", "POST"])
def trigger(job_id: int) -> ResponseReturnValue:
    job, form, error = _operable(job_id), request.form, None
    if request.method == "POST":
        params = same_text(form.get("params", job.spec.params))
        try:
            ids = actions.trigger(
                context(),
                current_principal(),
                job_id,
                params=None if params == same_text(job.spec.params) else params,
                scheduled_at=parse_moment(form.get("scheduled_at", ""), "scheduled_at"),
                address=form.get("address") or None,
            )
            return redirect(url_for("runs.show", run_id=ids[0]), 303)
        except (Invalid, TooMany) as refusal:
            error = refusal
    page = render_template("jobs/trigger.html", job=job, error=error)
    return page, error.status if error else 200


@blueprint.route("/<id:job_id>/backfill", methods=["GET", "POST"])
def backfill(job_id: int) -> ResponseReturnValue:
    """A GET with a range counts its due times, and a POST of the same range fires them."""
    job, error, plan, counting = _operable(job_id), None, None, request.method != "POST"
    try:
        start, end = (parse_moment(request.values.get(name, ""), name) for name in ("start", "end"))
        if start and end:
            # Due times that pass between the count and the click must not be added to it.
            end = min(end, max(start, now()))
            ctx, who = context(), current_principal()
            count = actions.backfill(ctx, who, job_id, start, end, dry_run=counting).count
            if not counting:
                flash(ngettext("Queued %(num)d fire.", "Queued %(num)d fires.", count))
                return redirect(url_for("jobs.show", job_id=job_id), 303)
            plan = {"start": start, "end": end, "count": count}
    except (Invalid, TooMany) as refusal:
        error = refusal
    page = render_template(
        "jobs/backfill.html", job=job, plan=plan, limit=WAITING_LIMIT, error=error
    )
    return page, error.status if error else 200


def _operable(job_id: int) -> Job:
    job = get_job(context(), current_principal(), job_id)
    current_principal().require("operator", job.spec.app)
    return job
