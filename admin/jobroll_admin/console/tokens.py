"""API tokens: one's own, or everyone's for an administrator."""

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext

from jobroll_admin.console.links import id_arg
from jobroll_admin.console.rights import RightsForm
from jobroll_admin.console.signin import current_principal
from jobroll_admin.console.times import now
from jobroll_admin.errors import Conflict, Forbidden, Invalid, Refusal
from jobroll_admin.services.accounts import tokens
from jobroll_admin.times import DAY
from jobroll_admin.web import context

LIFETIMES = {"7": 7, "30": 30, "90": 90, "365": 365, "never": None}

blueprint = Blueprint("tokens", __name__, url_prefix="/tokens")


@blueprint.get("")
def index() -> str:
    page = tokens.list_tokens(context(), current_principal(), id_arg())
    return render_template("access/tokens.html", page=page)


@blueprint.get("/new")
def new() -> ResponseReturnValue:
    return _form(RightsForm())


@blueprint.post("/new")
def create() -> ResponseReturnValue:
    rights = RightsForm.posted()
    try:
        record, secret = tokens.create_token(
            context(),
            current_principal(),
            request.form.get("name", ""),
            rights.grants(),
            rights.is_admin,
            _expiry(request.form.get("lifetime", "")),
            unique_name=True,
        )
    except (Invalid, Conflict, Forbidden) as error:
        return _form(rights, error)
    rights.warn_of_unknown_apps()
    # No redirect: the secret would have to wait in a cookie.
    return render_template("access/token_issued.html", token=record, secret=secret), 201


@blueprint.post("/<id:token_id>/revoke")
def revoke(token_id: int) -> ResponseReturnValue:
    tokens.revoke_token(context(), current_principal(), token_id)
    flash(gettext("The token is revoked."))
    return redirect(url_for("tokens.index"), 303)


def _expiry(lifetime: str) -> int | None:
    if lifetime not in LIFETIMES:
        raise Invalid(f"lifetime must be one of {', '.join(LIFETIMES)}.")
    days = LIFETIMES[lifetime]
    return now() + days * DAY if days else None


def _form(rights: RightsForm, error: Refusal | None = None) -> ResponseReturnValue:
    page = render_template("access/token.html", rights=rights, error=error, lifetimes=LIFETIMES)
    return page, error.status if error else 200
