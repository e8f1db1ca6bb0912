"""One fire of a pipeline, and redoing it from one of its steps."""

from collections.abc import Mapping
from typing import NamedTuple

from flask import Blueprint, flash, redirect, render_template, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext

from jobroll_admin.console.batches import (
    finish_or_continue,
    posted_number,
    queued_reruns,
)
from jobroll_admin.console.graph import draw
from jobroll_admin.console.jobs import FAMILY
from jobroll_admin.console.signin import current_principal
from jobroll_admin.console.times import now
from jobroll_admin.errors import Conflict
from jobroll_admin.phrases import _
from jobroll_admin.services.jobs.overview import family_of
from jobroll_admin.services.jobs.queries import Job
from jobroll_admin.services.runs import pipelines, redo, reruns
from jobroll_admin.services.runs.pipelines import StepDetails
from jobroll_admin.services.runs.results import preview_results
from jobroll_admin.web import context

FAILURES_SHOWN = 10
RESULT_SHOWN = 1000
# As a percentage of the timeline: a step of one millisecond must still be seen.
THINNEST = 0.8

blueprint = Blueprint("pipelines", __name__, url_prefix="/fires")


class Timeline(NamedTuple):
    start: int
    end: int
    bars: dict[int, tuple[float, float]]
    """By job, its distance from the left and its width, as percentages."""


@blueprint.get("/<id:fire_id>")
def show(fire_id: int) -> str:
    ctx, who = context(), current_principal()
    fire, job = pipelines.get_fire(ctx, who, fire_id)
    family = family_of(ctx, who, job, FAMILY)
    steps = pipelines.read_steps(ctx, who, family, fire, FAILURES_SHOWN)
    order = family.in_order()
    return render_template(
        "pipelines/show.html",
        fire=fire,
        job=job,
        root=next((each for each in order if each.id in steps), job),
        family=family,
        order=order,
        steps=steps,
        drawing=draw(family.links) if family.links else None,
        timeline=_timeline(steps),
        results=preview_results(ctx, [step.run for step in steps.values()], RESULT_SHOWN),
        most_counted=pipelines.MOST_FAILURES_COUNTED,
    )


@blueprint.get("/<id:fire_id>/redo")
def plan_redo(fire_id: int) -> str:
    ctx, who = context(), current_principal()
    job, step = _step_to_redo(fire_id)
    names = redo.steps_following(ctx, who, job)
    return render_template(
        "pipelines/redo.html",
        job=job,
        step=step,
        names=names,
        most_counted=pipelines.MOST_FAILURES_COUNTED,
    )


@blueprint.post("/<id:fire_id>/redo")
def start_redo(fire_id: int) -> ResponseReturnValue:
    """The form says whether it offered to redo the step whole, or only what had not succeeded."""
    ctx, who, back = context(), current_principal(), url_for(".show", fire_id=fire_id)
    job, step = _step_to_redo(fire_id)
    is_whole = step.cell.state == "succeeded"
    if is_whole != bool(posted_number("whole", 0)):
        raise Conflict(_("The step has changed since you were shown what would run. Look again."))
    if is_whole:
        redo.rerun(ctx, who, step.run.id, downstream=True)
        flash(gettext("Redoing %(name)s and all that follows it.", name=job.spec.name))
        return redirect(back, 303)
    start = posted_number("start", 0)
    handled, following = reruns.rerun_unfinished_shards(ctx, who, step.run.fire, start=start)
    rest = None if following is None else {"start": following}
    return finish_or_continue(job, back, queued_reruns, len(handled.runs), rest, handled.refused)


def _step_to_redo(fire_id: int) -> tuple[Job, StepDetails]:
    ctx, who = context(), current_principal()
    fire, job = pipelines.get_fire(ctx, who, fire_id)
    who.require("operator", job.spec.app)
    step = pipelines.read_steps(ctx, who, family_of(ctx, who, job, 1), fire, 0).get(job.id)
    if not step or step.cell.fire_id != fire_id:
        raise Conflict(_("%(name)s has been redone for this time since.", name=job.spec.name))
    return job, step


def _timeline(steps: Mapping[int, StepDetails]) -> Timeline | None:
    """Without the steps that are about to be redone, which may have run days before the rest."""
    spans = {
        id: (step.started_at, step.ended_at or now())
        for id, step in steps.items()
        if step.started_at and not step.cell.is_outdated
    }
    if not spans:
        return None
    start, end = min(first for first, _last in spans.values()), max(map(max, spans.values()))
    scale, bars = (100 - THINNEST) / max(end - start, 1), {}
    for id, (first, last) in spans.items():
        bars[id] = round((first - start) * scale, 2), round((last - first) * scale + THINNEST, 2)
    return Timeline(start, end, bars)
