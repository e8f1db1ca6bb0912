"""Users and their rights."""

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext

from jobroll_admin.console.links import id_arg
from jobroll_admin.console.rights import RightsForm
from jobroll_admin.console.signin import administrators_only, current_principal
from jobroll_admin.errors import Conflict, Invalid
from jobroll_admin.services.accounts import oidc, users
from jobroll_admin.services.accounts.user_store import User
from jobroll_admin.web import context

blueprint = Blueprint("users", __name__, url_prefix="/users")
blueprint.before_request(administrators_only)


@blueprint.get("")
def index() -> str:
    page = users.list_users(context(), current_principal(), id_arg())
    return render_template("access/users.html", page=page)


@blueprint.get("/new")
def new() -> ResponseReturnValue:
    return _form(None, RightsForm())


@blueprint.post("/new")
def create() -> ResponseReturnValue:
    ctx, who, rights = context(), current_principal(), RightsForm.posted()
    name, password = request.form.get("name", ""), request.form.get("password", "")
    try:
        if ctx.settings.oidc_issuer and not password:
            user = oidc.invite_user(ctx, who, name, rights.grants(), rights.is_admin)
        else:
            user = users.create_user(ctx, who, name, password, rights.grants(), rights.is_admin)
    except (Invalid, Conflict) as error:
        return _form(None, rights, error)
    return _done(gettext("Added the user %(name)s.", name=user.name))


@blueprint.get("/<id:user_id>")
def edit(user_id: int) -> ResponseReturnValue:
    user = _find(user_id)
    return _form(user, RightsForm.of(user.is_admin, user.grants))


@blueprint.post("/<id:user_id>")
def save(user_id: int) -> ResponseReturnValue:
    user, rights = _find(user_id), RightsForm.posted()
    try:
        users.update_user(
            context(),
            current_principal(),
            user_id,
            grants=rights.grants(),
            is_admin=rights.is_admin,
            password=request.form.get("password") or None,
        )
    except (Invalid, Conflict) as error:
        return _form(user, rights, error)
    stepped_down = user_id == current_principal().user_id and not rights.is_admin
    return _done(gettext("Saved the user %(name)s.", name=user.name), home=stepped_down)


@blueprint.post("/<id:user_id>/delete")
def delete(user_id: int) -> ResponseReturnValue:
    user = _find(user_id)
    users.delete_user(context(), current_principal(), user_id)
    return _done(gettext("Deleted the user %(name)s.", name=user.name))


def _find(user_id: int) -> User:
    return users.get_user(context(), current_principal(), user_id)


def _form(
    user: User | None, rights: RightsForm, error: Invalid | Conflict | None = None
) -> ResponseReturnValue:
    uses_oidc = context().settings.oidc_issuer is not None
    page = render_template(
        "access/user.html", user=user, rights=rights, error=error, uses_oidc=uses_oidc
    )
    return page, error.status if error else 200


def _done(message: str, home: bool = False) -> ResponseReturnValue:
    flash(message)
    return redirect(url_for("home.index" if home else "users.index"), 303)
