"""How much is waiting in each app, for how long and why."""

from flask import Blueprint, render_template

from jobroll_admin.console.links import text_arg
from jobroll_admin.console.signin import current_principal
from jobroll_admin.services.apps import list_apps
from jobroll_admin.services.executors import count_executors
from jobroll_admin.services.runs.backlog import read_backlog
from jobroll_admin.web import context

SHOWN = 20

blueprint = Blueprint("backlog", __name__)


@blueprint.get("/queue")
def index() -> str:
    ctx, who, app = context(), current_principal(), text_arg("app")
    return render_template(
        "backlog.html",
        backlog=read_backlog(ctx, who, app, SHOWN),
        executors=count_executors(ctx, who),
        apps=[each.name for each in list_apps(ctx, who)],
        most_shown=SHOWN,
    )
