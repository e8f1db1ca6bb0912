"""The list of runs, one run with its log, and what can be done to it."""

from functools import partial
from typing import Any

from flask import Blueprint, flash, redirect, render_template, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext
from msgspec.structs import asdict
from werkzeug import Response

from jobroll_admin.console.links import go_back, id_arg, is_poll, sort_args, text_arg, url_with
from jobroll_admin.console.signin import current_principal
from jobroll_admin.console.times import moment_args
from jobroll_admin.console.words import readable, wording
from jobroll_admin.errors import NotFound
from jobroll_admin.model.records import ACTIVE, FAILURES, OPEN, STATES, Run, State
from jobroll_admin.phrases import _
from jobroll_admin.services.apps import list_apps
from jobroll_admin.services.executors import is_silent
from jobroll_admin.services.jobs.overview import children_of
from jobroll_admin.services.jobs.queries import get_jobs
from jobroll_admin.services.jobs.scripts import version_at
from jobroll_admin.services.jobs.search import jobs_named, names_of
from jobroll_admin.services.runs import actions
from jobroll_admin.services.runs.failures import rerun_one
from jobroll_admin.services.runs.listing import ORDERS, browse_runs
from jobroll_admin.services.runs.overview import attempts_of
from jobroll_admin.services.runs.queries import (
    counts_as_failure,
    get_run,
    job_names,
    progress_of,
    result_of,
)
from jobroll_admin.services.runs.results import preview_results
from jobroll_admin.services.runs.shards import has_open_shards, most_urgent_shards
from jobroll_admin.web import context, log_reader

PAGE = 40
SHARDS_SHOWN = 30
RESULT_SHOWN = 10_000
# Seconds between looks at a log: while its run goes on, and while a lost one may yet report.
LOG_POLL, LOST_LOG_POLL = 1, 5
STATE_FILTERS: dict[str | None, tuple[State, ...]] = {
    "failures": FAILURES,
    "open": OPEN,
    "active": ACTIVE,
    **{state: (state,) for state in STATES},
}

blueprint = Blueprint("runs", __name__, url_prefix="/runs")


@blueprint.get("")
def index() -> ResponseReturnValue:
    ctx, who, job_id = context(), current_principal(), id_arg("job")
    apps = [app.name for app in list_apps(ctx, who)]
    since, until = moment_args("since", "until")
    show = partial(render_template, "runs/index.html", apps=apps, since=since, until=until)
    if name := text_arg("name"):
        named = jobs_named(ctx, who, text_arg("app"), name, PAGE)
        if len(named) == 1:
            return redirect(url_with(job=named[0].id, name=None))
        return show(page=None, candidates=named)
    (order, descending), cursor = sort_args(ORDERS), id_arg()
    page = browse_runs(
        ctx,
        who,
        job_id=job_id,
        app=text_arg("app"),
        address=text_arg("address"),
        states=STATE_FILTERS.get(text_arg("state"), ()),
        since=since,
        until=until,
        time="ended" if text_arg("time") == "ended" else "due",
        order=order,
        descending=descending,
        cursor=cursor,
        limit=PAGE,
    )
    return show(
        page=page,
        cursor=cursor,
        is_sorted=bool(order),
        names=job_names(ctx, who, page.items),
        job=job_id and names_of(ctx, who, [job_id]).get(job_id),
    )


@blueprint.get("/<id:run_id>")
def show(run_id: int) -> str:
    ctx, who = context(), current_principal()
    run = get_run(ctx, who, run_id)
    job = get_jobs(ctx, who, [run.job_id]).get(run.job_id)
    is_divided = run.fire.shards_left is not None
    # The script follows the log. It also fetches one that is kept by the executor, which may hang.
    with_log = not is_poll() and (run.protocol.sends_logs or not run.started_at)
    return render_template(
        "runs/show.html",
        run=run,
        name=job_names(ctx, who, [run]).get(run.job_id, ""),
        job=job,
        script=job and job.script_id and run.started_at and version_at(ctx, job, run.started_at),
        is_unreachable=bool(run.stopping) and is_silent(ctx, *run.executor),
        attempts=attempts_of(ctx, who, run) or [run],
        shards=most_urgent_shards(ctx, who, run.fire, SHARDS_SHOWN) if is_divided else [],
        has_open_shards=has_open_shards(ctx, run.fire),
        is_step=job and bool(job.spec.parents or children_of(ctx, who, job, 1)),
        is_failure=counts_as_failure(ctx, run),
        result=preview_results(ctx, [run], RESULT_SHOWN).get(run_id),
        progress=progress_of(ctx, [run]).get(run_id),
        log=_read_log(run) if with_log else None,
    )


@blueprint.get("/<id:run_id>/log")
def log(run_id: int) -> dict[str, Any]:
    return _read_log(get_run(context(), current_principal(), run_id), id_arg("offset") or 0)


@blueprint.get("/<id:run_id>/log.txt")
def log_text(run_id: int) -> Response:
    found = _read_log(get_run(context(), current_principal(), run_id))
    return Response(found["head"] + found["tail"], mimetype="text/plain")


@blueprint.get("/<id:run_id>/result.json")
def result(run_id: int) -> Response:
    ctx = context()
    if (value := result_of(ctx, get_run(ctx, current_principal(), run_id))) is None:
        raise NotFound(_("The result of run %(id)s was not kept.", id=run_id))
    download = {"Content-Disposition": f"attachment; filename=result-{run_id}.json"}
    return Response(value, mimetype="application/json", headers=download)


@blueprint.post("/<id:run_id>/rerun")
def rerun(run_id: int) -> Response:
    ctx, who = context(), current_principal()
    new = rerun_one(ctx, who, get_run(ctx, who, run_id))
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


def _read_log(run: Run, offset: int = 0) -> dict[str, Any]:
    """`wait` is the seconds until the page should ask for more, if any more can come."""
    found = log_reader().read(current_principal(), run.id, offset)
    wait = LOG_POLL if run.state in OPEN else LOST_LOG_POLL if run.state == "lost" else None
    texts = {"head": readable(run, found.head), "tail": readable(run, found.tail)}
    problem = found.problem and found.problem.word(wording())
    return asdict(found) | texts | {"problem": problem, "wait": wait}
