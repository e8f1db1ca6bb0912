"""oidc-provider-mock on loopback."""

import threading
from contextlib import contextmanager
from operator import attrgetter

import pytest
from authlib.oauth2 import OAuth2Request
from flask import request
from oidc_provider_mock import User
from oidc_provider_mock import app as make_provider
from oidc_provider_mock._app import OpenIDCode
from werkzeug.serving import make_server


@contextmanager
def running_provider(answers=None, tls=None, **people):
    """Yields its issuer. `people` are the claims of each subject.

    A path that is in `answers` when it is asked for gets that answer instead of the real one.
    """
    known = [User(sub=sub, claims=claims) for sub, claims in people.items()]
    provider = make_provider(require_nonce=True, user_claims=known)
    provider.before_request(lambda: (answers or {}).get(request.path))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
        patch.setenv("NO_PROXY", "localhost")
        _adapt_to_authlib(patch)
        server = make_server("localhost", 0, provider, threaded=True, ssl_context=tls)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://localhost:{server.server_port}"
        finally:
            server.shutdown()


def _adapt_to_authlib(patch):
    """The mock uses server-side hooks that Authlib 1.10 has renamed. The client is untouched."""
    for name in ("data", "redirect_uri"):
        patch.setattr(OAuth2Request, name, property(attrgetter(f"payload.{name}")), raising=False)
    hooks = {
        "get_client_claims": lambda self, _: {"iss": self.get_jwt_config(None)["iss"]},
        "resolve_client_private_key": lambda self, _: self.get_jwt_config(None)["key"],
    }
    for name, hook in hooks.items():
        patch.setattr(OpenIDCode, name, hook, raising=False)
