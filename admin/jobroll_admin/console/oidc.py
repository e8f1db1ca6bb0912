"""Single sign-on: OpenID Connect's authorization code flow, with PKCE and a nonce."""

import logging
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

from flask import Blueprint, current_app, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext

from jobroll_admin.console.signin import enter, public, safe_target, show_form
from jobroll_admin.errors import NotFound, Refusal, TooMany, Unauthenticated
from jobroll_admin.services.accounts import oidc
from jobroll_admin.web import context

PROVIDER_SECONDS = 10
# Anyone can start a sign-in, and a provider that hangs must not hold every web thread.
PLACES = 32

blueprint = Blueprint("oidc", __name__, url_prefix="/sign-in/oidc")
log = logging.getLogger(__name__)
_places = threading.BoundedSemaphore(PLACES)


def _with_provider(view: Callable[[Any], ResponseReturnValue]) -> Callable[[], ResponseReturnValue]:
    @wraps(view)
    def serve() -> ResponseReturnValue:
        if not context().settings.oidc_issuer:
            raise NotFound("Single sign-on is not set up.")
        from authlib.common.errors import AuthlibBaseError

        if not _places.acquire(blocking=False):
            raise TooMany("Too many people are signing in at once.")
        try:
            return view(_client())
        except oidc.NotAdmitted as error:
            problem = gettext(
                "%(name)s has no access here. Ask an administrator to add you.", name=error.name
            )
            return show_form(problem, error.status)
        except Refusal as error:
            return show_form(str(error), error.status)
        except (AuthlibBaseError, OSError) as error:
            log.warning("Single sign-on failed: %.300r", str(error))
            problem = gettext("Single sign-on failed. Try again; the admin's log has the cause.")
            return show_form(problem, 502 if isinstance(error, OSError) else 401)
        finally:
            _places.release()

    return public(serve)


@blueprint.get("")
@_with_provider
def start(client: Any) -> ResponseReturnValue:
    session["next"] = safe_target(request.args.get("next"))
    to_provider: ResponseReturnValue = client.authorize_redirect(
        url_for("oidc.callback", _external=True)
    )
    return to_provider


@blueprint.get("/callback")
@_with_provider
def callback(client: Any) -> ResponseReturnValue:
    token = client.authorize_access_token()
    if not token.get("userinfo"):
        raise Unauthenticated("The provider sent no ID token.")
    # Some providers tell the email address and the groups only when asked.
    asked = client.userinfo() if "userinfo_endpoint" in client.server_metadata else {}
    claims = _merge(asked, token["userinfo"])
    return enter(oidc.sign_in(context(), claims, request.remote_addr), session.get("next"))


def _merge(asked: dict[str, Any], signed: dict[str, Any]) -> dict[str, Any]:
    """One source's `email_verified` must not vouch for the other's address."""
    if "email" in asked and "email" in signed and asked["email"] != signed["email"]:
        return {**asked, "email_verified": False, **signed}
    return {**asked, **signed}


def _client() -> Any:
    """Kept, as it caches the provider's keys. Authlib is slow to import, so only now."""
    from authlib.integrations.flask_client import OAuth

    if "jobroll.oidc" not in current_app.extensions:
        settings = context().settings
        secret = settings.oidc_client_secret
        scopes = dict.fromkeys(["openid", *settings.oidc_scopes.replace(",", " ").split()])
        current_app.extensions["jobroll.oidc"] = OAuth(current_app).register(
            "provider",
            client_id=settings.oidc_client_id,
            client_secret=secret.get_secret_value() if secret else None,
            server_metadata_url=f"{settings.oidc_issuer}/.well-known/openid-configuration",
            client_kwargs={
                "scope": " ".join(scopes),
                "code_challenge_method": "S256",
                "default_timeout": PROVIDER_SECONDS,
            },
        )
    return current_app.extensions["jobroll.oidc"]
