"""The list of runs, one run with its log, and what can be done to it."""

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext
from msgspec.structs import asdict
from werkzeug import Response

from jobroll_admin.console.links import go_back, id_arg, is_poll, text_arg, url_with
from jobroll_admin.console.signin import current_principal
from jobroll_admin.console.times import parse_moment
from jobroll_admin.db.paging import Page
from jobroll_admin.model.records import FAILURES, OPEN, STATES, State
from jobroll_admin.services.apps import list_apps
from jobroll_admin.services.jobs.queries import get_jobs, list_jobs
from jobroll_admin.services.runs import actions
from jobroll_admin.services.runs.overview import last_attempts
from jobroll_admin.services.runs.queries import (
    counts_as_failure,
    get_run,
    job_names,
    list_runs,
    progress_of,
    result_of,
    runs_of_fires,
)
from jobroll_admin.web import context, log_reader

PAGE = 40
STATE_FILTERS: dict[str | None, tuple[State, ...]] = {
    "failures": FAILURES,
    "open": OPEN,
    **{state: (state,) for state in STATES},
}

blueprint = Blueprint("runs", __name__, url_prefix="/runs")


@blueprint.get("")
def index() -> ResponseReturnValue:
    ctx, who, job_id = context(), current_principal(), id_arg("job")
    apps = [app.name for app in list_apps(ctx, who)]
    if name := text_arg("name"):
        named = list_jobs(ctx, who, app=text_arg("app"), search=name, limit=PAGE).items
        if len(named) == 1:
            return redirect(url_with(job=named[0].id, name=None))
        return render_template("runs/index.html", page=Page([], None), apps=apps, candidates=named)
    page = list_runs(
        ctx,
        who,
        job_id=job_id,
        app=text_arg("app"),
        states=STATE_FILTERS.get(text_arg("state"), ()),
        since=parse_moment(request.args.get("since", ""), "since"),
        until=parse_moment(request.args.get("until", ""), "until"),
        cursor=id_arg(),
        limit=PAGE,
    )
    return render_template(
        "runs/index.html",
        page=page,
        names=job_names(ctx, who, page.items),
        apps=apps,
        job=job_id and get_jobs(ctx, who, [job_id]).get(job_id),
    )


@blueprint.get("/<id:run_id>")
def show(run_id: int) -> str:
    ctx, who = context(), current_principal()
    run = get_run(ctx, who, run_id)
    fire = runs_of_fires(ctx, who, [run.fire_id])
    # The script follows the log. It also fetches one that is kept by the executor, which may hang.
    with_log = not is_poll() and (run.protocol.sends_logs or not run.started_at)
    return render_template(
        "runs/show.html",
        run=run,
        name=job_names(ctx, who, [run]).get(run.job_id, ""),
        job=get_jobs(ctx, who, [run.job_id]).get(run.job_id),
        attempts=[each for each in fire if each.shard == run.shard] or [run],
        shards=last_attempts(fire),
        is_failure=counts_as_failure(ctx, run),
        result=result_of(ctx, run),
        progress=progress_of(ctx, [run]).get(run_id),
        log=log_reader().read(who, run_id) if with_log else None,
    )


@blueprint.get("/<id:run_id>/log")
def log(run_id: int) -> dict[str, object]:
    return asdict(log_reader().read(current_principal(), run_id, id_arg("offset") or 0))


@blueprint.get("/<id:run_id>/log.txt")
def log_text(run_id: int) -> Response:
    found = log_reader().read(current_principal(), run_id)
    return Response(found.head + found.tail, mimetype="text/plain")


@blueprint.post("/<id:run_id>/rerun")
def rerun(run_id: int) -> Response:
    new = actions.rerun(context(), current_principal(), run_id)
    return redirect(url_for(".show", run_id=new[0]), 303)


@blueprint.post("/<id:run_id>/kill")
def kill(run_id: int) -> Response:
    actions.kill(context(), current_principal(), run_id)
    return redirect(url_for(".show", run_id=run_id), 303)


@blueprint.post("/<id:run_id>/abandon")
def abandon(run_id: int) -> Response:
    actions.abandon(context(), current_principal(), run_id)
    return redirect(url_for(".show", run_id=run_id), 303)


@blueprint.post("/<id:run_id>/dismiss")
def dismiss(run_id: int) -> Response:
    actions.dismiss(context(), current_principal(), run_id)
    flash(gettext("Run #%(id)s no longer counts against its job.", id=run_id))
    return go_back(url_for(".show", run_id=run_id))
