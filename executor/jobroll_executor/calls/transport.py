"""How `Rest` sends one request. Import this module late: requests is slow to import."""

from typing import Any

import requests
from requests.adapters import HTTPAdapter

from jobroll_executor.calls.policy import CONNECT_SECONDS, Node, Request, Response

# For each node. Threads that use more at once still get them, but urllib3 logs a warning for each.
KEPT_CONNECTIONS = 256


class Transport:
    def __init__(self) -> None:
        # An adapter is a pool of connections. It is a Session that adds proxies from the
        # environment, .netrc, cookies and redirects, none of which is wanted here.
        self._adapter = _SystemTrustAdapter(pool_maxsize=KEPT_CONNECTIONS)

    def send(self, node: Node, request: Request, seconds: float) -> Response:
        """Raises `node.no_answer` if no response comes."""
        # Given a login in the URL, requests would send that in place of the token.
        url = f"{node}{request.path}"
        try:
            prepared = requests.Request(request.method, url, request.headers, data=request.data)
            timeout = min(seconds, CONNECT_SECONDS), seconds
            with self._adapter.send(prepared.prepare(), timeout=timeout) as response:
                return Response(response.status_code, response.headers, response.content)
        except requests.RequestException as error:
            # A firewall may have dropped the idle connections too, and each would cost a try.
            self.close()
            raise node.no_answer(error, sent=not _failed_to_connect(error)) from None

    def close(self) -> None:
        self._adapter.close()


class _SystemTrustAdapter(HTTPAdapter):
    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """Name no bundle of authorities, where requests would name certifi's.

        Certificates are then verified as the worker verifies them: against the system's
        authorities, or those in SSL_CERT_FILE and SSL_CERT_DIR.
        """


def _failed_to_connect(error: requests.RequestException) -> bool:
    # requests raises ConnectionError both for a connection that was never made and for one that
    # broke. Only the first wraps an error with a `reason`. TLS can fail at any stage.
    if isinstance(error, requests.exceptions.SSLError):
        return False
    return isinstance(error, requests.exceptions.InvalidURL) or hasattr(error.args[0], "reason")
