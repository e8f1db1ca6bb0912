"""Apps: their titles, hand-entered addresses and tokens."""

import shlex

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext

from jobroll_admin.access.secrets import new_token
from jobroll_admin.console.forms import Edit, posted_edit
from jobroll_admin.console.links import id_arg, text_arg
from jobroll_admin.console.signin import administrators_only, current_principal
from jobroll_admin.db.paging import DEFAULT_LIMIT, page_of
from jobroll_admin.errors import Conflict, Invalid, NotFound, Refusal
from jobroll_admin.phrases import _
from jobroll_admin.services import apps
from jobroll_admin.services.executors import count_executors
from jobroll_admin.web import context

blueprint = Blueprint("apps", __name__, url_prefix="/apps")
blueprint.before_request(administrators_only)


@blueprint.get("")
def index() -> str:
    search, start = (text_arg("q") or "").casefold(), id_arg() or 0
    found = [app for app in _all() if search in f"{app.name}\n{app.title or ''}".casefold()]
    page = page_of(found[start:], DEFAULT_LIMIT, lambda _: start + DEFAULT_LIMIT)
    counts = count_executors(context(), current_principal())
    return render_template("access/apps.html", page=page, counts=counts)


@blueprint.route("/new", methods=["GET", "POST"])
def new() -> ResponseReturnValue:
    return _open_or_save(None)


@blueprint.route("/<id:app_id>", methods=["GET", "POST"])
def edit(app_id: int) -> ResponseReturnValue:
    return _open_or_save(_find(app_id))


@blueprint.post("/<id:app_id>/token")
def set_token(app_id: int) -> ResponseReturnValue:
    token = None if request.form.get("kind") == "shared" else new_token()
    apps.set_app_token(context(), current_principal(), _find(app_id).name, token)
    flash(gettext("The token has changed. Give the new one to this app's executors."))
    return redirect(url_for("apps.edit", app_id=app_id), 303)


@blueprint.post("/<id:app_id>/delete")
def delete(app_id: int) -> ResponseReturnValue:
    name = _find(app_id).name
    apps.delete_app(context(), current_principal(), name)
    flash(gettext("Deleted the app %(name)s.", name=name))
    return redirect(url_for("apps.index"), 303)


def _all() -> list[apps.App]:
    return apps.list_apps(context(), current_principal())


def _find(app_id: int) -> apps.App:
    if found := next((app for app in _all() if app.id == app_id), None):
        return found
    raise NotFound(_("There is no app %(name)s.", name=str(app_id)))


def _open_or_save(app: apps.App | None) -> ResponseReturnValue:
    stored = {"title": "", "addresses": ""}
    if app:
        stored = {"title": app.title or "", "addresses": "\n".join(app.addresses)}
    if request.method != "POST":
        return _form(app, Edit.untouched(stored))
    change, name = posted_edit(stored), app.name if app else request.form.get("name", "").strip()
    addresses = change.mine.get("addresses")
    try:
        change.require_no_conflict()
        if app is None and any(other.name == name for other in _all()):
            raise Conflict(_("There is already an app %(name)s.", name=name))
        apps.save_app(
            context(),
            current_principal(),
            name,
            title=change.mine.get("title"),
            addresses=None if addresses is None else addresses.replace(",", " ").split(),
            replaces=app,
        )
    except (Invalid, Conflict) as error:
        return _form(app, change, error)
    flash(gettext("Saved the app %(name)s.", name=name))
    return redirect(url_for("apps.index"), 303)


def _form(app: apps.App | None, change: Edit, error: Refusal | None = None) -> ResponseReturnValue:
    token = shlex.quote(context().tokens.reveal(current_principal(), app.name)) if app else None
    page = render_template("access/app.html", app=app, edit=change, quoted_token=token, error=error)
    return page, error.status if error else 200
