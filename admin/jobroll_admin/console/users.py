"""Users and their rights."""

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext

from jobroll_admin.console.forms import Edit, shown_inputs
from jobroll_admin.console.links import id_arg
from jobroll_admin.console.rights import RightsForm
from jobroll_admin.console.signin import administrators_only, current_principal
from jobroll_admin.errors import Conflict, Invalid, Refusal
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
    return _form(None, RightsForm(), None)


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
        return _form(None, rights, None, error)
    rights.warn_of_unknown_apps()
    return _done(gettext("Added the user %(name)s.", name=user.name))


@blueprint.get("/<id:user_id>")
def edit(user_id: int) -> ResponseReturnValue:
    user = _find(user_id)
    rights = RightsForm.of(user.is_admin, user.grants)
    return _form(user, rights, Edit.untouched(rights.inputs()))


@blueprint.post("/<id:user_id>")
def save(user_id: int) -> ResponseReturnValue:
    user, rights = _find(user_id), RightsForm.posted()
    stored = RightsForm.of(user.is_admin, user.grants).inputs()
    # If the typed rights cannot be read, the form comes back as it was sent.
    change = Edit.untouched(shown_inputs(stored))
    try:
        change = Edit(stored, change.shown, rights.inputs())
        rights = RightsForm.from_inputs(change.merged)
        change.require_no_conflict()
        users.update_user(
            context(),
            current_principal(),
            user_id,
            grants=rights.grants(),
            is_admin=rights.is_admin,
            password=request.form.get("password") or None,
            replaces=user,
        )
    except (Invalid, Conflict) as error:
        return _form(user, rights, change, error)
    rights.warn_of_unknown_apps()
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
    user: User | None, rights: RightsForm, change: Edit | None, error: Refusal | None = None
) -> ResponseReturnValue:
    uses_oidc = context().settings.oidc_issuer is not None
    page = render_template(
        "access/user.html", user=user, rights=rights, edit=change, error=error, uses_oidc=uses_oidc
    )
    return page, error.status if error else 200


def _done(message: str, home: bool = False) -> ResponseReturnValue:
    flash(message)
    return redirect(url_for("home.index" if home else "users.index"), 303)
