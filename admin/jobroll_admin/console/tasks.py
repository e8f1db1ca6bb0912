"""Tasks at a glance, and what an operator does about the calls of one job."""

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext
from werkzeug import Response

from jobroll_admin.console.batches import (
    cancelled_runs,
    finish_or_continue,
    posted_number,
    queued_reruns,
)
from jobroll_admin.console.fires import operable_job
from jobroll_admin.console.jobs import LAST_OFFSET
from jobroll_admin.console.links import go_back, id_arg, text_arg
from jobroll_admin.console.signin import current_principal
from jobroll_admin.services.apps import list_apps
from jobroll_admin.services.jobs.pools import list_pools
from jobroll_admin.services.jobs.queries import get_job
from jobroll_admin.services.runs import actions, failures, reruns
from jobroll_admin.services.runs.queries import newest_run_id, runs_with_key
from jobroll_admin.services.runs.task_load import list_tasks
from jobroll_admin.text import clean_name
from jobroll_admin.web import context

PAGE = 50
POOLS_SHOWN = 100
CALLS_SHOWN = 20
RUNS_SHOWN = 100

blueprint = Blueprint("tasks", __name__)


@blueprint.get("/tasks")
def index() -> str:
    ctx, who, app, search = context(), current_principal(), text_arg("app"), text_arg("q")
    offset = min(id_arg() or 0, LAST_OFFSET)
    pools = [p for p in list_pools(ctx, who, app) if (search or "").casefold() in p.name.casefold()]
    return render_template(
        "tasks/index.html",
        page=list_tasks(ctx, who, app=app, search=search, offset=offset, limit=PAGE),
        pools=pools[:POOLS_SHOWN],
        pool_count=len(pools),
        most_counted=failures.MOST_COUNTED,
        apps=[each.name for each in list_apps(ctx, who)],
    )


@blueprint.post("/jobs/<id:job_id>/hold")
def hold(job_id: int) -> Response:
    actions.set_held(context(), current_principal(), job_id, True)
    flash(gettext("Held. Nothing of this job starts until you release it."))
    return go_back(url_for("jobs.show", job_id=job_id))


@blueprint.post("/jobs/<id:job_id>/release")
def release(job_id: int) -> Response:
    actions.set_held(context(), current_principal(), job_id, False)
    flash(gettext("Released. What has waited can start now."))
    return go_back(url_for("jobs.show", job_id=job_id))


@blueprint.get("/jobs/<id:job_id>/calls")
def calls(job_id: int) -> str:
    ctx, who, key = context(), current_principal(), text_arg("key")
    job = get_job(ctx, who, job_id)
    page = runs_with_key(ctx, who, job_id, key, id_arg(), CALLS_SHOWN) if key else None
    return render_template("tasks/calls.html", job=job, key=key, page=page, most_shown=RUNS_SHOWN)


@blueprint.post("/jobs/<id:job_id>/calls/cancel")
def cancel_key(job_id: int) -> Response:
    key = clean_name(request.form.get("key", ""), "key")
    cancelled = actions.cancel_key(context(), current_principal(), job_id, key)
    flash(cancelled_runs(cancelled.count))
    if cancelled.more:
        flash(gettext("Some are left. Cancel again."), "warning")
    return redirect(url_for(".calls", job_id=job_id, key=key), 303)


@blueprint.route("/jobs/<id:job_id>/cancel-waiting", methods=["GET", "POST"])
def cancel_waiting(job_id: int) -> ResponseReturnValue:
    ctx, who, job = context(), current_principal(), operable_job(job_id)
    if request.method != "POST":
        return render_template("tasks/cancel_waiting.html", job=job)
    up_to = posted_number("up_to", newest_run_id(ctx))
    cancelled = actions.cancel_waiting(ctx, who, job_id, up_to)
    rest, back = {"up_to": up_to} if cancelled.more else None, url_for("jobs.show", job_id=job_id)
    return finish_or_continue(job, back, cancelled_runs, cancelled.count, rest)


@blueprint.route("/jobs/<id:job_id>/rerun-failures", methods=["GET", "POST"])
def rerun_failures(job_id: int) -> ResponseReturnValue:
    ctx, who, job = context(), current_principal(), operable_job(job_id)
    if request.method != "POST":
        return render_template(
            "tasks/rerun_failures.html",
            job=job,
            count=failures.count_failures(ctx, who, job_id=job_id),
            most_counted=failures.MOST_COUNTED,
        )
    up_to, start = posted_number("up_to", newest_run_id(ctx)), posted_number("start", 0)
    handled, following = reruns.rerun_all_failures(ctx, who, job_id, up_to=up_to, start=start)
    back = url_for("jobs.show", job_id=job_id)
    rest = None if following is None else {"up_to": up_to, "start": following}
    return finish_or_continue(job, back, queued_reruns, len(handled.runs), rest, handled.refused)
