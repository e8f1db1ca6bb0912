"""Executors by app, and draining them."""

from flask import Blueprint, flash, render_template, url_for
from flask_babel import gettext
from werkzeug import Response

from jobroll_admin.console.links import go_back, id_arg, text_arg
from jobroll_admin.console.signin import current_principal
from jobroll_admin.services.apps import list_apps
from jobroll_admin.services.executors import (
    count_executors,
    executors_by_app,
    recent_changes,
    set_draining,
)
from jobroll_admin.web import context

PAGE = 40
CHANGES = 10

blueprint = Blueprint("executors", __name__, url_prefix="/executors")


@blueprint.get("")
def index() -> str:
    ctx, who, app = context(), current_principal(), text_arg("app")
    apps = list_apps(ctx, who)
    return render_template(
        "executors.html",
        page=executors_by_app(ctx, who, app, text_arg("q"), id_arg() or 0, PAGE),
        counts=count_executors(ctx, who),
        apps=[each.name for each in apps],
        has_own_token=any(each.has_own_token for each in apps if each.name == app),
        changes=recent_changes(ctx, who, app, CHANGES),
    )


@blueprint.post("/<executor_id>/drain")
def drain(executor_id: str) -> Response:
    member = set_draining(context(), current_principal(), executor_id, True).member
    flash(
        gettext(
            "%(address)s gets no new work. The drain belongs to this address: a worker with no "
            "fixed port restarts at a new one, and gets work again.",
            address=member.address,
        )
    )
    return go_back(url_for(".index"))


@blueprint.post("/<executor_id>/resume")
def resume(executor_id: str) -> Response:
    member = set_draining(context(), current_principal(), executor_id, False).member
    flash(gettext("%(address)s gets work again.", address=member.address))
    return go_back(url_for(".index"))
