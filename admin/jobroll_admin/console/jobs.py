"""The list of jobs, one job's page, and pausing and deleting."""

from typing import NamedTuple

from flask import Blueprint, flash, redirect, render_template, url_for
from flask_babel import gettext, ngettext
from werkzeug import Response

from jobroll_admin.access.audit import list_entries
from jobroll_admin.console.charts import duration_chart
from jobroll_admin.console.graph import draw
from jobroll_admin.console.links import chosen_ids, go_back, id_arg, text_arg
from jobroll_admin.console.signin import current_principal
from jobroll_admin.model.records import Run
from jobroll_admin.services.alerts.channels import channel_names
from jobroll_admin.services.apps import list_apps
from jobroll_admin.services.jobs.editor import adopt_jobs, delete_jobs, set_enabled
from jobroll_admin.services.jobs.overview import family_of, is_overdue, latest_waits
from jobroll_admin.services.jobs.queries import (
    STATUSES,
    Job,
    Wait,
    get_job,
    get_jobs,
    list_jobs,
    list_waits,
    zones_of,
)
from jobroll_admin.services.runs.overview import last_attempts, latest_fires, latest_marks
from jobroll_admin.services.runs.queries import get_runs, list_runs, runs_awaited
from jobroll_admin.web import context

PAGE = 25
STRIP = 14
CHARTED = 60
FAMILY = 24
WAITS = 5
CHANGES = 8

blueprint = Blueprint("jobs", __name__, url_prefix="/jobs")


class Blocked(NamedTuple):
    wait: Wait
    runs: list[Run]
    """The shards of its parents that have not succeeded."""


@blueprint.get("")
def index() -> str:
    ctx, who = context(), current_principal()
    page = list_jobs(
        ctx,
        who,
        app=text_arg("app"),
        search=text_arg("q"),
        status=next((status for status in STATUSES if status == text_arg("status")), None),
        cursor=id_arg(),
        limit=PAGE,
    )
    return render_template(
        "jobs/index.html",
        page=page,
        marks=latest_marks(ctx, [job.id for job in page.items], STRIP),
        waiting=latest_waits(ctx, [job.id for job in page.items]),
        operable={job.spec.app for job in page.items if who.can("operator", job.spec.app)},
        apps=[app.name for app in list_apps(ctx, who)],
    )


@blueprint.get("/<id:job_id>")
def show(job_id: int) -> str:
    ctx, who = context(), current_principal()
    job = get_job(ctx, who, job_id)
    history = list_runs(ctx, who, job_id=job_id, limit=CHARTED).items
    family = family_of(ctx, who, job, FAMILY)
    linked = family.jobs if family.links else {}
    return render_template(
        "jobs/show.html",
        job=job,
        history=history,
        failure=get_runs(ctx, who, [job.failing_run]) if job.failing_run else [],
        timezone=zones_of(ctx, [job])[job_id],
        overdue=is_overdue(ctx, job),
        chart=duration_chart(history),
        family=family,
        drawing=draw(family.links) if linked else None,
        fires=latest_fires(ctx, who, linked),
        waiting_since=latest_waits(ctx, linked),
        parents=get_jobs(ctx, who, [id for id in job.spec.parents if isinstance(id, int)]),
        blocked=_blocked(job),
        channels=channel_names(ctx) if job.spec.notify else [],
        changes=list_entries(ctx.db, who, job_id, id_arg(), CHANGES),
    )


@blueprint.post("/pause")
def pause() -> Response:
    count = len(set_enabled(context(), current_principal(), chosen_ids(), False))
    flash(ngettext("Paused %(num)d job.", "Paused %(num)d jobs.", count))
    return go_back(url_for(".index"))


@blueprint.post("/resume")
def resume() -> Response:
    count = len(set_enabled(context(), current_principal(), chosen_ids(), True))
    flash(ngettext("Resumed %(num)d job.", "Resumed %(num)d jobs.", count))
    return go_back(url_for(".index"))


@blueprint.post("/<id:job_id>/adopt")
def adopt(job_id: int) -> Response:
    [job] = adopt_jobs(context(), current_principal(), [job_id])
    flash(gettext("Adopted the job %(name)s. It is now managed here.", name=job.spec.name))
    return redirect(url_for(".show", job_id=job_id), 303)


@blueprint.post("/<id:job_id>/delete")
def delete(job_id: int) -> Response:
    ctx, who = context(), current_principal()
    name = get_job(ctx, who, job_id).spec.name
    delete_jobs(ctx, who, [job_id])
    flash(gettext("Deleted the job %(name)s.", name=name))
    return redirect(url_for(".index"), 303)


def _blocked(job: Job) -> list[Blocked]:
    ctx, who, blocked = context(), current_principal(), []
    for wait in list_waits(ctx, job, WAITS):
        found = runs_awaited(ctx, who, wait)
        blocked.append(Blocked(wait, [r for r in last_attempts(found) if r.state != "succeeded"]))
    return blocked
