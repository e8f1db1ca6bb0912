"""The list of jobs, one job's page, and pausing and deleting."""

from typing import NamedTuple

from flask import Blueprint, flash, redirect, render_template, url_for
from flask_babel import gettext, ngettext
from markupsafe import Markup, escape
from werkzeug import Response

from jobroll_admin.access.audit import list_entries
from jobroll_admin.console.charts import duration_chart
from jobroll_admin.console.differences import differences_by_entry
from jobroll_admin.console.graph import draw
from jobroll_admin.console.links import chosen_ids, go_back, id_arg, sort_args, text_arg
from jobroll_admin.console.signin import current_principal
from jobroll_admin.console.times import moment_args
from jobroll_admin.errors import NotFound
from jobroll_admin.model.records import Run
from jobroll_admin.phrases import _
from jobroll_admin.services.alerts.channels import channel_names
from jobroll_admin.services.apps import list_apps
from jobroll_admin.services.jobs.editor import adopt_jobs, delete_jobs, set_enabled
from jobroll_admin.services.jobs.overview import (
    Family,
    children_of,
    family_of,
    is_overdue,
    latest_waits,
)
from jobroll_admin.services.jobs.queries import (
    STATUSES,
    Job,
    Wait,
    get_job,
    get_jobs,
    list_waits,
    zones_of,
)
from jobroll_admin.services.jobs.search import ORDERS, sorted_jobs
from jobroll_admin.services.runs.failures import count_failures
from jobroll_admin.services.runs.listing import list_runs
from jobroll_admin.services.runs.overview import latest_fires, latest_marks, shards_awaited
from jobroll_admin.services.runs.pipelines import Column, read_grid
from jobroll_admin.services.runs.queries import get_runs
from jobroll_admin.web import context

PAGE = 25
STRIP = 14
CHARTED = 60
FAMILY = 24
GRID = 31
WAITS = 5
SHARDS_AWAITED = 5
CHANGES = 8
CHILDREN_NAMED = 5
LAST_OFFSET = 10**9

blueprint = Blueprint("jobs", __name__, url_prefix="/jobs")


class Blocked(NamedTuple):
    wait: Wait
    runs: list[Run]
    """The shards of its parents that have not succeeded."""


@blueprint.get("")
def index() -> str:
    ctx, who = context(), current_principal()
    order, descending = sort_args(ORDERS)
    page = sorted_jobs(
        ctx,
        who,
        app=text_arg("app"),
        search=text_arg("q"),
        status=next((status for status in STATUSES if status == text_arg("status")), None),
        order=order or "created",
        descending=descending,
        offset=min(id_arg() or 0, LAST_OFFSET),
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
    failure = get_runs(ctx, who, [job.failing_run]) if job.failing_run else []
    changes = list_entries(ctx.db, who, job_id, id_arg(), CHANGES)
    return render_template(
        "jobs/show.html",
        job=job,
        history=history,
        failure=failure,
        failure_count=count_failures(ctx, who, job_id=job_id) if failure else 0,
        timezone=zones_of(ctx, [job])[job_id],
        overdue=is_overdue(ctx, job),
        chart=duration_chart(history),
        family=family,
        drawing=draw(family.links) if linked else None,
        grid=_grid(job, family),
        grid_size=GRID,
        fires=latest_fires(ctx, who, linked),
        waiting_since=latest_waits(ctx, linked),
        parents=get_jobs(ctx, who, [id for id in job.spec.parents if isinstance(id, int)]),
        blocked=_blocked(job),
        channels=channel_names(ctx) if job.spec.notify else [],
        changes=changes,
        differences=differences_by_entry(changes.items),
    )


@blueprint.post("/pause")
def pause() -> Response:
    count = len(set_enabled(context(), current_principal(), chosen_jobs(), False))
    flash(ngettext("Paused %(num)d job.", "Paused %(num)d jobs.", count))
    return go_back(url_for(".index"))


@blueprint.post("/resume")
def resume() -> Response:
    count = len(set_enabled(context(), current_principal(), chosen_jobs(), True))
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
    job = get_job(ctx, who, job_id)
    who.require("editor", job.spec.app)
    if children := children_of(ctx, who, job, CHILDREN_NAMED):
        flash(_blocked_by(children), "error")
        return redirect(url_for(".show", job_id=job_id), 303)
    delete_jobs(ctx, who, [job_id])
    flash(gettext("Deleted the job %(name)s.", name=job.spec.name))
    return redirect(url_for(".index"), 303)


def chosen_jobs() -> list[int]:
    """The ticked jobs, without any that have been deleted since the list was shown."""
    ids = chosen_ids()
    found = get_jobs(context(), current_principal(), ids)
    if not found:
        raise NotFound(_("There is no %(thing)s.", thing=_("job %(id)s", id=ids[0])))
    if gone := len(ids) - len(found):
        flash(
            ngettext(
                "%(num)d of the jobs no longer exists.",
                "%(num)d of the jobs no longer exist.",
                gone,
            ),
            "warning",
        )
    return list(found)


def _blocked_by(children: list[Job]) -> Markup:
    link = Markup('<a href="{}">{}</a>')
    links = (link.format(url_for(".show", job_id=job.id), job.spec.name[:60]) for job in children)
    sentence = escape(
        gettext("It was not deleted. First change or delete the jobs that run after it:")
    )
    return Markup(" ").join([sentence, Markup(", ").join(links)])


def _blocked(job: Job) -> list[Blocked]:
    ctx, who, waits = context(), current_principal(), list_waits(context(), job, WAITS)
    return [Blocked(wait, shards_awaited(ctx, who, wait, SHARDS_AWAITED)) for wait in waits]


def _grid(job: Job, family: Family) -> list[Column] | None:
    """Only the root of a pipeline has one, and only once it has fired or should have."""
    if job.spec.parents or not family.links:
        return None
    [before] = moment_args("before")
    grid = read_grid(context(), current_principal(), family, job, before, GRID)
    return grid if grid or before else None
