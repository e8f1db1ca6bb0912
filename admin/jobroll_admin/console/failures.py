"""Every failure that is neither mended nor dismissed, with rerun and dismiss for many at once."""

from flask import Blueprint, flash, render_template, url_for
from flask_babel import ngettext
from werkzeug import Response

from jobroll_admin.console.batches import flash_refusals, queued_reruns
from jobroll_admin.console.links import chosen_ids, go_back, id_arg, text_arg
from jobroll_admin.console.signin import current_principal
from jobroll_admin.services.apps import list_apps
from jobroll_admin.services.jobs.search import names_of
from jobroll_admin.services.runs import failures
from jobroll_admin.services.runs.queries import job_names, open_attempts
from jobroll_admin.web import context

PAGE = 100

blueprint = Blueprint("failures", __name__, url_prefix="/failures")


@blueprint.get("")
def index() -> str:
    ctx, who, job_id, app = context(), current_principal(), id_arg("job"), text_arg("app")
    page = failures.list_failures(ctx, who, job_id=job_id, app=app, cursor=id_arg(), limit=PAGE)
    return render_template(
        "failures.html",
        page=page,
        total=failures.count_failures(ctx, who, job_id=job_id, app=app),
        most_counted=failures.MOST_COUNTED,
        names=job_names(ctx, who, page.items),
        reruns=open_attempts(ctx, page.items),
        job=job_id and names_of(ctx, who, [job_id]).get(job_id),
        apps=[each.name for each in list_apps(ctx, who)],
        operable={run.app for run in page.items if who.can("operator", run.app)},
    )


@blueprint.post("/rerun")
def rerun() -> Response:
    handled = failures.rerun_many(context(), current_principal(), chosen_ids())
    flash(queued_reruns(len(handled.runs)))
    return _report_refusals(handled)


@blueprint.post("/dismiss")
def dismiss() -> Response:
    handled = failures.dismiss_many(context(), current_principal(), chosen_ids())
    flash(ngettext("Dismissed %(num)d failure.", "Dismissed %(num)d failures.", len(handled.runs)))
    return _report_refusals(handled)


def _report_refusals(handled: failures.Handled) -> Response:
    flash_refusals(handled.refused)
    return go_back(url_for(".index"))
