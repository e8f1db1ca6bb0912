"""Creating, editing and deleting pools. A name may hold a slash, so it goes in the query."""

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext
from werkzeug import Response

from jobroll_admin.console.forms import Edit, posted_edit
from jobroll_admin.console.job_form import require_editor
from jobroll_admin.console.links import text_arg
from jobroll_admin.console.signin import current_principal
from jobroll_admin.console.words import word_refusal
from jobroll_admin.errors import Conflict, Forbidden, Invalid, Refusal
from jobroll_admin.model.spec import parse_pool
from jobroll_admin.phrases import _
from jobroll_admin.services.apps import list_apps
from jobroll_admin.services.jobs import pools
from jobroll_admin.web import context
from jobroll_executor.replies import PoolRecord

blueprint = Blueprint("pools", __name__, url_prefix="/pools")


@blueprint.route("/new", methods=["GET", "POST"])
def new() -> ResponseReturnValue:
    require_editor()
    return _open_or_save(None)


@blueprint.route("/edit", methods=["GET", "POST"])
def edit() -> ResponseReturnValue:
    return _open_or_save(_named_pool())


@blueprint.post("/delete")
def delete() -> Response:
    pool = _named_pool()
    try:
        pools.delete_pool(context(), current_principal(), pool.app, pool.name)
    except Conflict as refusal:
        flash(word_refusal(refusal), "error")
        return redirect(url_for(".edit", app=pool.app, name=pool.name), 303)
    flash(gettext("Deleted the pool %(name)s.", name=pool.name))
    return redirect(url_for("tasks.index"), 303)


def _named_pool() -> PoolRecord:
    who, app, name = current_principal(), text_arg("app") or "", text_arg("name") or ""
    found = [pool for pool in pools.list_pools(context(), who, app) if pool.name == name]
    who.require_on("editor", app if found else None, _("pool %(name)s", name=name))
    return found[0]


def _open_or_save(pool: PoolRecord | None) -> ResponseReturnValue:
    stored = {name: str(getattr(pool, name, None) or "") for name in pools.LIMITS}
    if request.method != "POST":
        return _form(pool, Edit.untouched(stored))
    change = posted_edit(stored)
    names = {name: getattr(pool, name, request.form.get(name, "")) for name in ("app", "name")}
    try:
        change.require_no_conflict()
        spec = parse_pool(names | {name: change.merged[name].strip() or None for name in stored})
        pools.replace_pool(context(), current_principal(), pool, spec)
    except (Invalid, Conflict, Forbidden) as error:
        return _form(pool, change, error)
    flash(gettext("Saved the pool %(name)s.", name=spec.name))
    return redirect(url_for("tasks.index"), 303)


def _form(
    pool: PoolRecord | None, change: Edit, error: Refusal | None = None
) -> ResponseReturnValue:
    who = current_principal()
    apps = [app.name for app in list_apps(context(), who) if who.can("editor", app.name)]
    page = render_template("tasks/pool.html", pool=pool, edit=change, apps=apps, error=error)
    return page, error.status if error else 200
