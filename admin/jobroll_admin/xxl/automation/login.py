"""Logging in. Each generation has its own path and cookie."""

from typing import Any

from flask import Response, jsonify, redirect, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from jobroll_admin.bodies import SMALL_BODY
from jobroll_admin.delivery.xxl_replies import FAILURE
from jobroll_admin.errors import Refusal, Unauthenticated, Unavailable
from jobroll_admin.proxy import BYPASSED_PROXY
from jobroll_admin.services.accounts.sessions import SESSION_MS, sign_in, sign_out
from jobroll_admin.web import context
from jobroll_admin.xxl.automation.calls import COOKIE, OLD_COOKIE, Reply, blueprint, call, reply


@blueprint.post("/login", defaults={"cookie": OLD_COOKIE})
@blueprint.post("/auth/doLogin", defaults={"cookie": COOKIE})
def login(cookie: str) -> Response:
    request.max_content_length = SMALL_BODY
    name, password = (request.values.get(field, "") for field in ("userName", "password"))
    session = sign_in(context(), name, password, request.remote_addr, "xxl")
    response = jsonify(reply())
    response.set_cookie(
        cookie,
        session,
        # Some clients keep a cookie that has no expiry for ever, and never log in again.
        max_age=SESSION_MS // 1000,
        httponly=True,
        samesite="Strict",
        **_cookie_scope(),
    )
    return response


def _cookie_scope() -> dict[str, Any]:
    """A script that calls a node directly would never send back a cookie made for `public_url`."""
    if request.environ.get(BYPASSED_PROXY):
        return {"path": "/", "secure": False}
    return {"path": request.script_root or "/", "secure": request.is_secure}


@call("/logout", "/auth/logout")
def logout() -> Response:
    response = jsonify(reply())
    for cookie in request.cookies.keys() & {COOKIE, OLD_COOKIE}:
        sign_out(context(), request.cookies[cookie], "xxl")
        response.delete_cookie(cookie, **_cookie_scope())
    return response


@call("/toLogin")
def to_login() -> Reply:
    return reply(code=FAILURE, message="You are not signed in.")


@blueprint.errorhandler(Refusal)
@blueprint.errorhandler(Unavailable)
def refuse(error: Refusal | Unavailable) -> ResponseReturnValue:
    # Scripts written for 3.1.1 or older take this as their cue to log in again.
    expired = isinstance(error, Unauthenticated) and OLD_COOKIE in request.cookies
    if expired and not str(request.endpoint).endswith(".login"):
        return redirect(url_for(".to_login"))
    return reply(code=FAILURE, message=str(error))


@blueprint.errorhandler(HTTPException)
def fail(error: HTTPException) -> Reply:
    return reply(code=FAILURE, message=error.description)
