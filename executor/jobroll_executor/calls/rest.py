"""Blocking calls to the REST API. Import this module late: requests is slow to import."""

import json
import time
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import urlencode

import requests
from requests.adapters import HTTPAdapter

from jobroll_executor.calls.policy import (
    CONNECT_SECONDS,
    Answer,
    Failover,
    Node,
    Nodes,
    NotCarriedOut,
)
from jobroll_executor.credentials import AdminAccess, without_login
from jobroll_executor.errors import AdminError, JobrollError
from jobroll_executor.replies import API_PREFIX, Page

T = TypeVar("T")

REPLY_SECONDS = 30
# If a node may have received a repeatable call but none answered, all are tried again after each
# of these pauses.
RETRY_PAUSES = (0.2, 1, 3)
PAGE_SIZE = 1000


class _SystemTrustAdapter(HTTPAdapter):
    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """Name no bundle of authorities, where requests would name certifi's.

        Certificates are then verified as the worker verifies them: against the system's
        authorities, or those in SSL_CERT_FILE and SSL_CERT_DIR.
        """


class Rest:
    """Threads may share one."""

    def __init__(self, access: AdminAccess) -> None:
        if not (access.token.isascii() and access.token.isprintable()):
            raise JobrollError("The token has a character that no token has. Copy it again.")
        self._nodes = Nodes(access)
        self._headers = {
            "Authorization": f"Bearer {access.token}",
            "Content-Type": "application/json",
        }
        # An adapter is a pool of connections. It is a Session that adds proxies from the
        # environment, .netrc, cookies and redirects, none of which is wanted here.
        self._adapter = _SystemTrustAdapter()

    def close(self) -> None:
        self._adapter.close()

    def get(self, path: str, reply: type[T], **query: object) -> T:
        return self.send("GET", _with_query(path, query), reply, repeatable=True)

    def poll(self, path: str, reply: type[T], seconds: float, **query: object) -> Answer[T]:
        """As `get`, for a caller that will ask again: each node has one try of `seconds`."""
        request = requests.Request("GET", _with_query(path, query), self._headers)
        return self._try_nodes(request, reply, min(seconds, REPLY_SECONDS), repeatable=True)

    def items(
        self, path: str, kind: type[T], limit: int | None = None, **query: object
    ) -> Iterator[T]:
        """The first `limit` items of a list, or all of them."""
        page_type: Any = Page[kind]  # type: ignore[valid-type]
        cursor, seen = None, 0
        while seen != limit:
            size = min(limit - seen, PAGE_SIZE) if limit else PAGE_SIZE
            page = self.get(path, page_type, **query, limit=size, cursor=cursor)
            yield from page.items
            cursor, seen = page.next, seen + len(page.items)
            if cursor is None:
                return

    def post(
        self,
        path: str,
        reply: type[T],
        body: object = None,
        *,
        repeatable: bool,
        headers: Mapping[str, str] | None = None,
        seconds: float = REPLY_SECONDS,
    ) -> T:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self.send(
            "POST", path, reply, data, repeatable=repeatable, headers=headers, seconds=seconds
        )

    def send(
        self,
        method: str,
        path: str,
        reply: type[T],
        data: bytes | None = None,
        *,
        repeatable: bool,
        headers: Mapping[str, str] | None = None,
        seconds: float = REPLY_SECONDS,
    ) -> T:
        """A call that is not `repeatable` is never sent again once a node may have received it."""
        request = requests.Request(method, path, {**self._headers, **(headers or {})}, data=data)
        pauses, in_doubt = list(RETRY_PAUSES if repeatable else ()), False
        while True:
            try:
                return self._try_nodes(request, reply, seconds, repeatable).body
            except AdminError as error:
                in_doubt |= not isinstance(error, NotCarriedOut)
                if error.status or not in_doubt:
                    raise
                if not pauses:
                    warning = "" if method == "GET" else " The call may have been carried out."
                    raise AdminError(f"{error}{warning}", None, error.retry_after) from None
            time.sleep(pauses.pop(0))

    def _try_nodes(
        self, request: requests.Request, reply: type[T], seconds: float, repeatable: bool
    ) -> Answer[T]:
        failover = Failover(self._nodes, repeatable)
        while True:
            with failover.next_node() as node:
                return self._call_node(node, request, reply, seconds)

    def _call_node(
        self, node: Node, request: requests.Request, reply: type[T], seconds: float
    ) -> Answer[T]:
        # Given a login in the URL, requests would send that in place of the token.
        url = f"{without_login(node.url)}{API_PREFIX}{request.url}"
        try:
            prepared = requests.Request(request.method, url, request.headers, data=request.data)
            timeout = min(seconds, CONNECT_SECONDS), seconds
            with self._adapter.send(prepared.prepare(), timeout=timeout) as response:
                content = response.content
        except requests.RequestException as error:
            raise node.no_answer(error, sent=not _failed_to_connect(error)) from None
        return node.read(response.status_code, response.headers, content, reply)


def _failed_to_connect(error: requests.RequestException) -> bool:
    # requests raises ConnectionError both for a connection that was never made and for one that
    # broke. Only the first wraps an error with a `reason`. TLS can fail at any stage.
    if isinstance(error, requests.exceptions.SSLError):
        return False
    return isinstance(error, requests.exceptions.InvalidURL) or hasattr(error.args[0], "reason")


def _with_query(path: str, query: Mapping[str, object]) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path
