"""oidc-provider-mock on loopback."""

from contextlib import contextmanager
from operator import attrgetter

import pytest
from authlib.oauth2 import OAuth2Request
from oidc_provider_mock import User, run_server_in_thread
from oidc_provider_mock._app import OpenIDCode


@contextmanager
def running_provider(**people):
    """Yields its issuer. `people` are the claims of each subject."""
    known = [User(sub=sub, claims=claims) for sub, claims in people.items()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
        patch.setenv("NO_PROXY", "localhost")
        _adapt_to_authlib(patch)
        with run_server_in_thread(require_nonce=True, user_claims=known) as server:
            yield f"http://localhost:{server.server_port}"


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
