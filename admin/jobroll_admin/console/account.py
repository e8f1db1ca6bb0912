"""One's own rights and password."""

from flask import Blueprint, flash, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext

from jobroll_admin.console.signin import current_principal, enter, why_refused
from jobroll_admin.console.words import word_refusal
from jobroll_admin.errors import Invalid, TooMany, Unauthenticated
from jobroll_admin.services.accounts import sessions, users
from jobroll_admin.web import context

blueprint = Blueprint("account", __name__, url_prefix="/account")


@blueprint.get("")
def index() -> ResponseReturnValue:
    return _page()


@blueprint.post("")
def change_password() -> ResponseReturnValue:
    old, new, again = (request.form.get(name, "") for name in ("old", "new", "again"))
    if new != again:
        return _page(400, again=gettext("The two new passwords differ."))
    try:
        token = sessions.change_password(
            context(), current_principal(), old, new, request.remote_addr
        )
    except Unauthenticated:
        return _page(400, old=gettext("This is not your current password."))
    except TooMany as error:
        return _page(error.status, old=why_refused(error))
    except Invalid as error:
        return _page(error.status, new=word_refusal(error))
    response = enter(token, url_for("account.index"))
    flash(gettext("Your password is changed, and your other sessions have ended."))
    return response


def _page(status: int = 200, **errors: str) -> ResponseReturnValue:
    user = users.own_account(context(), current_principal())
    return render_template("access/account.html", user=user, errors=errors), status
