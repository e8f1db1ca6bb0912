"""Single sign-on: OpenID Connect's authorization code flow, with PKCE and a nonce."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from flask import Blueprint, current_app, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext

from jobroll_admin.console.signin import enter, public, safe_target, show_form
from jobroll_admin.console.words import word_refusal
from jobroll_admin.errors import NotFound, Refusal, TooMany, Unauthenticated
from jobroll_admin.phrases import _
from jobroll_admin.services.accounts import oidc
from jobroll_admin.web import context

PROVIDER_SECONDS = 10
# Anyone can start a sign-in, and a provider that hangs must not hold every web thread.
CONCURRENT_SIGN_INS = 32

blueprint = Blueprint("oidc", __name__, url_prefix="/sign-in/oidc")
log = logging.getLogger(__name__)
_sign_ins = threading.BoundedSemaphore(CONCURRENT_SIGN_INS)


class ProviderFailed(Refusal):
    status = 502


def _with_provider(view: Callable[[Any], ResponseReturnValue]) -> Callable[[], ResponseReturnValue]:
    """Give the view Authlib's client, and show any refusal on the sign-in form."""

    @wraps(view)
    def serve() -> ResponseReturnValue:
        if not context().settings.oidc_issuer:
            raise NotFound(_("Single sign-on is not set up."))
        if not _sign_ins.acquire(blocking=False):
            raise TooMany(_("Too many people are signing in at once. Try again in a moment."))
        try:
            return view(_client())
        except Refusal as error:
            return show_form(_in_words(error), error.status)
        finally:
            _sign_ins.release()

    return public(serve)


@blueprint.get("")
@_with_provider
def start(client: Any) -> ResponseReturnValue:
    session["next"] = safe_target(request.args.get("next"))
    with _calling("discovery"):
        to_provider: ResponseReturnValue = client.authorize_redirect(
            url_for("oidc.callback", _external=True)
        )
    return to_provider


@blueprint.get("/callback")
@_with_provider
def callback(client: Any) -> ResponseReturnValue:
    with _calling("token"):
        id_token = client.authorize_access_token().get("userinfo")
    if not id_token:
        raise Unauthenticated(_("The provider sent no ID token."))
    try:
        # Some providers give the email address and the groups only when asked.
        with _calling("userinfo"):
            userinfo = client.userinfo() if "userinfo_endpoint" in client.server_metadata else {}
    except Refusal:
        userinfo = None
    token = oidc.sign_in(context(), id_token, userinfo, request.remote_addr)
    return enter(token, session.get("next"))


@contextmanager
def _calling(endpoint: str) -> Iterator[None]:
    """Turn any failure of Authlib into a refusal that names the provider's endpoint."""
    from authlib.common.errors import AuthlibBaseError

    try:
        yield
    # An answer of the wrong shape surfaces as ValueError, RuntimeError, KeyError and others.
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        log.warning("Single sign-on failed at the %s endpoint: %.300r", endpoint, cause)
        kind = Unauthenticated if isinstance(error, AuthlibBaseError) else ProviderFailed
        raise kind(_failed_at(endpoint)) from error


def _failed_at(endpoint: str) -> str:
    return str(
        gettext(
            "Single sign-on failed at the provider's %(endpoint)s endpoint. Try again; the "
            "admin's log has the details.",
            endpoint=endpoint,
        )
    )


def _in_words(error: Refusal) -> str:
    match error:
        case oidc.UserinfoNeeded():
            return _failed_at("userinfo")
        case oidc.GroupsLeftOut():
            words = gettext(
                "The provider left your groups out of its token, as Microsoft Entra does for more "
                "than 200. Ask an administrator to have it send only the groups assigned to "
                "Jobroll. Your rights are unchanged."
            )
        case oidc.PrivateAccount():
            words = gettext(
                "This Google account is not managed by the organisation that owns %(name)s. Sign "
                "in with your work account.",
                name=error.name,
            )
        case oidc.NotAdmitted():
            words = gettext(
                "%(name)s has no access here. Ask an administrator to add you.", name=error.name
            )
        case _:
            words = word_refusal(error)
    return str(words)


def _client() -> Any:
    """Made once, as it caches the provider's keys. Authlib is slow to import, so only on use."""
    from authlib.integrations.flask_client import OAuth
    from authlib.integrations.requests_client import OAuth2Session

    if "jobroll.oidc" in current_app.extensions:
        return current_app.extensions["jobroll.oidc"]
    settings = context().settings

    class Session(OAuth2Session):
        def request(self, *arguments: Any, **options: Any) -> Any:
            # Set on the session, `verify` would lose to REQUESTS_CA_BUNDLE.
            options["verify"] = str(settings.ca_bundle)
            return super().request(*arguments, **options)

    secret = settings.oidc_client_secret
    scopes = dict.fromkeys(["openid", *settings.oidc_scopes.replace(",", " ").split()])
    client = OAuth(current_app).register(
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
    client.client_cls = Session
    current_app.extensions["jobroll.oidc"] = client
    return client
