"""Signing in and out. Every console page needs a session unless it is marked `public`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from flask import (
    Blueprint,
    Flask,
    current_app,
    redirect,
    render_template,
    request,
    session,
    url_for,
)
from flask.typing import ResponseReturnValue
from flask_babel import gettext
from flask_login import LoginManager, UserMixin, current_user, login_user
from flask_wtf.csrf import CSRFError, CSRFProtect
from werkzeug import Response

from jobroll_admin.access.principal import Principal
from jobroll_admin.bodies import SMALL_BODY
from jobroll_admin.console.links import referring_page
from jobroll_admin.console.protections import ClusterSessions, add_headers, load_session_key
from jobroll_admin.errors import Forbidden, TooMany, Unauthenticated
from jobroll_admin.phrases import _
from jobroll_admin.services.accounts import sessions
from jobroll_admin.services.accounts.throttle import Throttled
from jobroll_admin.web import context

View = TypeVar("View", bound=Callable[..., ResponseReturnValue])

# A browser reads `//host` and `/\host` as another site, and drops tabs and line ends first.
LOCAL_PATH = re.compile(r"/(?!/)[^\\\x00-\x20\x7f]{0,2000}")

blueprint = Blueprint("signin", __name__)
_public_views: set[Callable[..., object]] = set()


@dataclass
class Visitor(UserMixin):  # type: ignore[misc]
    id: str
    """The session's token, so that a copy of the cookie dies with the session."""
    principal: Principal


def init_sign_in(app: Flask) -> None:
    app.session_interface = ClusterSessions()
    app.config.update(
        PERMANENT_SESSION_LIFETIME=sessions.SESSION_MS // 1000,
        SESSION_COOKIE_NAME="jobroll_session",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_PROTECTION=None,
        SESSION_REFRESH_EACH_REQUEST=False,
        WTF_CSRF_CHECK_DEFAULT=False,
        WTF_CSRF_SSL_STRICT=False,
        # A form stays good for as long as its session.
        WTF_CSRF_TIME_LIMIT=None,
    )
    CSRFProtect(app)
    LoginManager(app, add_context_processor=False).user_loader(_load_visitor)
    app.before_request(_guard)
    app.after_request(add_headers)
    app.jinja_env.globals["viewer"] = current_principal
    app.register_blueprint(blueprint)


def current_principal() -> Principal:
    if not current_user.is_authenticated:
        raise Unauthenticated(_("You are not signed in."))
    principal: Principal = current_user.principal
    return principal


def administrators_only() -> None:
    current_principal().require_admin()


def public(view: View) -> View:
    _public_views.add(view)
    return view


def safe_target(text: str | None) -> str | None:
    """`text` if it is a path in this console."""
    ours = text and LOCAL_PATH.fullmatch(text) and text.startswith(f"{request.script_root}/")
    return text if ours else None


def enter(token: str, target: str | None) -> Response:
    """Nothing of the cookie from before, which someone else may have planted, is kept."""
    _leave()
    session.permanent = True
    login_user(_load_visitor(token))
    return redirect(safe_target(target) or url_for("home.index"), 303)


def show_form(problem: str | None = None, status: int = 200) -> ResponseReturnValue:
    page = render_template(
        "access/sign_in.html",
        problem=problem,
        target=safe_target(request.values.get("next")),
        uses_oidc=context().settings.oidc_issuer is not None,
    )
    return page, status


def why_refused(error: TooMany) -> str:
    if isinstance(error, Throttled):
        return str(gettext("Too many wrong passwords. Try again in %(n)s min.", n=error.minutes))
    return str(gettext("Too many people are signing in at once. Try again in a moment."))


@blueprint.get("/sign-in")
@public
def form() -> ResponseReturnValue:
    if current_user.is_authenticated:
        return redirect(safe_target(request.args.get("next")) or url_for("home.index"))
    if "unsent" in request.args:
        return show_form(
            gettext(
                "Your session had ended, so nothing was saved. Sign in to go back to what you "
                "were doing."
            )
        )
    return show_form()


@blueprint.post("/sign-in")
@public
def sign_in() -> ResponseReturnValue:
    name, password = request.form.get("username", ""), request.form.get("password", "")
    try:
        token = sessions.sign_in(context(), name, password, request.remote_addr, "console")
    except Unauthenticated:
        return show_form(gettext("The name or the password is wrong."), 401)
    except TooMany as error:
        return show_form(why_refused(error), error.status)
    return enter(token, request.form.get("next"))


@blueprint.errorhandler(CSRFError)
def form_is_stale(error: CSRFError) -> ResponseReturnValue:
    if current_user.is_authenticated and request.endpoint == "signin.sign_in":
        return redirect(url_for("home.index"), 303)
    if "csrf_token" not in session and request.is_secure:
        problem = gettext("Open the console at %(url)s and allow cookies.", url=request.url_root)
    else:
        problem = gettext("This page was out of date, or cookies are blocked. Try again.")
    return show_form(problem, 400)


@blueprint.post("/sign-out")
def sign_out() -> Response:
    _leave()
    return redirect(url_for("signin.form"), 303)


def _leave() -> None:
    if current_user.is_authenticated:
        sessions.sign_out(context(), current_user.id, "console")
    session.clear()


def _load_visitor(token: str) -> Visitor | None:
    try:
        return Visitor(token, sessions.principal_for_session(context(), token, "console"))
    except Unauthenticated:
        return None


def _guard() -> Response | None:
    """A blueprint is the console's if it is defined in this package, so none can be forgotten."""
    app, owner = current_app, current_app.blueprints.get(request.blueprint or "")
    if not owner or not owner.import_name.startswith(f"{__package__}."):
        return None
    if request.endpoint == "console.static":
        return None
    load_session_key(app)
    reading = request.method in ("GET", "HEAD", "OPTIONS")
    if app.view_functions[request.endpoint or ""] in _public_views:
        request.max_content_length = SMALL_BODY
    elif not current_user.is_authenticated:
        return _ask_to_sign_in(reading)
    # A sibling host or port can plant cookies, and so defeat a CSRF token alone.
    if not reading and request.headers.get("Sec-Fetch-Site") in ("same-site", "cross-site"):
        raise Forbidden(_("This form was sent from another site."))
    app.extensions["csrf"].protect()
    return None


def _ask_to_sign_in(reading: bool) -> Response:
    """Afterwards the person is back on the page that they wanted, or that held their form."""
    if reading:
        here = request.script_root + request.full_path.removesuffix("?")
        return redirect(url_for("signin.form", next=None if request.full_path == "/?" else here))
    page = None if request.endpoint == "signin.sign_out" else referring_page()
    return redirect(url_for("signin.form", next=page, unsent=page and 1), 303)
