"""Blocking calls to the REST API, through whichever of the admin's nodes answers."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from ssl import SSLCertVerificationError
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, NewConnectionError

from jobroll_executor.credentials import AdminAccess, without_login
from jobroll_executor.errors import AdminError, JobrollError
from jobroll_executor.replies import API_PREFIX, Failure, Page
from jobroll_executor.wire import PROTOCOL_HEADER

T = TypeVar("T")

CONNECT_SECONDS = 3
REPLY_SECONDS = 30
# The pauses before each further round of all nodes, once a call has been left in doubt.
PAUSES = (0.2, 1, 3)
PAGE_SIZE = 1000


class NotTaken(AdminError):
    """This node has surely not acted on the call."""


class Rest:
    """Uses no proxy from the environment and follows no redirect: the token goes nowhere else."""

    def __init__(self, access: AdminAccess) -> None:
        if not (access.token.isascii() and access.token.isprintable()):
            raise JobrollError("The API token has a character that no token has. Copy it again.")
        self._urls = access.urls
        self._current = 0
        self._headers = {
            "Authorization": f"Bearer {access.token}",
            "Content-Type": "application/json",
        }
        self._pool = urllib3.PoolManager(maxsize=8, retries=False)

    def close(self) -> None:
        self._pool.clear()

    def get(self, path: str, reply: type[T], **query: object) -> T:
        return self._call(_with_query(path, query), reply, self._request("GET"), PAUSES)

    def poll(self, path: str, reply: type[T], seconds: float, **query: object) -> T:
        """As `get`, for a caller who will ask again: each node has one try of `seconds`."""
        request = self._request("GET", min(seconds, REPLY_SECONDS))
        return self._call(_with_query(path, query), reply, request, pauses=())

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
        """A call that is not `repeatable` is never sent again once a node may have taken it."""
        request = self._request("POST", seconds)
        request["headers"].update(headers or {})
        request["body"] = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self._call(path, reply, request, PAUSES if repeatable else None)

    def _request(self, method: str, seconds: float = REPLY_SECONDS) -> dict[str, Any]:
        timeout = urllib3.Timeout(connect=min(seconds, CONNECT_SECONDS), read=seconds)
        return {"method": method, "headers": dict(self._headers), "timeout": timeout}

    def _call(
        self, path: str, reply: type[T], request: dict[str, Any], pauses: Sequence[float] | None
    ) -> T:
        """`pauses` is None for a call that must not be repeated."""
        repeatable = pauses is not None
        failures: dict[int, AdminError] = {}
        first, in_doubt = self._current, False
        for pause in (0, *(pauses or ())):
            if pause:
                time.sleep(pause)
            for step in range(len(self._urls)):
                node = (first + step) % len(self._urls)
                try:
                    answer = self._call_node(self._urls[node], path, reply, request)
                except AdminError as error:
                    if error.status is not None:
                        raise
                    failures[node] = error
                    in_doubt |= not isinstance(error, NotTaken)
                    if in_doubt and not repeatable:
                        break
                else:
                    self._current = node
                    return answer
            if not (in_doubt and repeatable):
                break
        warning = " It may have been carried out." if in_doubt and "body" in request else ""
        raise AdminError(" ".join(map(str, failures.values())) + warning)

    def _call_node(self, url: str, path: str, reply: type[T], request: dict[str, Any]) -> T:
        shown = without_login(url)
        try:
            response = self._pool.request(url=url + API_PREFIX + path, redirect=False, **request)
        except (ConnectTimeoutError, NewConnectionError):
            raise NotTaken(
                f"Cannot connect to the admin at {shown}. Start it, or correct JOBROLL_ADMIN_URL."
            ) from None
        except HTTPError as error:
            if isinstance(cause := error.args[-1], SSLCertVerificationError):
                raise NotTaken(
                    f"The certificate of {shown} is not trusted: {cause.verify_message}. "
                    "SSL_CERT_FILE can name your own authority's."
                ) from None
            raise AdminError(f"The admin at {shown} did not answer ({cause}).") from None
        return _read(response, reply, shown)


def _read(response: urllib3.BaseHTTPResponse, reply: type[T], url: str) -> T:
    status = response.status
    try:
        if status < 300:
            return msgspec.json.decode(response.data, type=reply)
        reason = msgspec.json.decode(response.data, type=Failure).error.message
    except ValueError:
        reason = f"HTTP {status} {response.reason}."
    if status >= 500:
        raise AdminError(f"The admin at {url} is unavailable: {reason}")
    # A proxy in front of the admin may have limits of its own.
    if PROTOCOL_HEADER not in response.headers and status not in (413, 429):
        raise NotTaken(
            f"{url} does not answer like an admin (HTTP {status}). Set JOBROLL_ADMIN_URL to the "
            "URL of the console, with any path prefix and without /api."
        )
    if status < 300:
        raise AdminError(f"The reply from {url} makes no sense. Is its version the same as this?")
    hint = f" Set JOBROLL_API_TOKEN to an API token of {url}." if status == 401 else ""
    raise AdminError(reason + hint, status)


def _with_query(path: str, query: Mapping[str, object]) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path
