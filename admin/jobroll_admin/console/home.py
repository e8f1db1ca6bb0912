"""The first page: what needs attention, how the day has gone, and what comes next."""

from collections import Counter

from flask import Blueprint, render_template

from jobroll_admin.console.charts import hourly_chart
from jobroll_admin.console.links import text_arg
from jobroll_admin.console.signin import current_principal
from jobroll_admin.model.records import FAILURES
from jobroll_admin.services.alerts.channels import list_stuck
from jobroll_admin.services.executors import count_executors
from jobroll_admin.services.jobs import overview
from jobroll_admin.services.jobs.queries import list_jobs
from jobroll_admin.services.runs.overview import count_open, counts_by_hour
from jobroll_admin.services.runs.queries import get_runs, open_attempts
from jobroll_admin.web import context

SHOWN = 8
UNFOLDED = 200
HOURS = 24

blueprint = Blueprint("home", __name__)


@blueprint.get("/")
def index() -> str:
    ctx, who = context(), current_principal()
    failing = overview.failing_jobs(ctx, who, SHOWN)
    starved = overview.starved_jobs(ctx, who, SHOWN)
    overdue = overview.overdue_jobs(ctx, who, UNFOLDED if text_arg("overdue") else SHOWN)
    troubled = [*failing.jobs, *starved.jobs, *overdue.jobs]
    failures = get_runs(ctx, who, [job.failing_run for job in troubled if job.failing_run])
    hours = counts_by_hour(ctx, who, HOURS)
    ended = sum(hours.values(), Counter())
    return render_template(
        "home.html",
        well_known_token=who.is_admin and ctx.tokens.accepts_well_known(),
        has_jobs=bool(list_jobs(ctx, who, limit=1).items),
        failing=failing,
        starved=starved,
        overdue=overdue,
        stuck=list_stuck(ctx, who)[:SHOWN],
        failures={run.job_id: run for run in failures},
        reruns=open_attempts(ctx, failures),
        first_hour=min(hours),
        upcoming=overview.next_to_fire(ctx, who, SHOWN),
        executors=count_executors(ctx, who),
        open=count_open(ctx, who),
        ended=ended,
        failed=sum(ended[state] for state in FAILURES),
        chart=hourly_chart(hours),
    )
