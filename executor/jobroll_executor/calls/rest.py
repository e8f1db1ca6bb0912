"""Blocking calls to the REST API."""

import json
import math
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import urlencode

from jobroll_executor.calls.policy import (
    LONG_POLL_MARGIN,
    Answer,
    Failover,
    Nodes,
    NotCarriedOut,
    Request,
    TooMany,
)
from jobroll_executor.credentials import AdminAccess
from jobroll_executor.errors import AdminError, JobrollError
from jobroll_executor.replies import API_PREFIX, Cancelled, Page

T = TypeVar("T")

REPLY_SECONDS = 30
# If a node may have received a repeatable call but none answered, all are tried again after each
# of these pauses.
RETRY_PAUSES = (0.2, 1, 3)
PAGE_SIZE = 1000


class Rest:
    """Threads may share one.

    `patience` is the seconds that one call may take, over all its nodes and tries.
    """

    def __init__(self, access: AdminAccess, patience: float = math.inf) -> None:
        from jobroll_executor.calls.transport import Transport

        if not (access.token.isascii() and access.token.isprintable()):
            raise JobrollError("The token has a character that no token has. Copy it again.")
        self._transport = Transport()
        self._patience = patience
        self._nodes = Nodes(access)
        self._headers = {
            "Authorization": f"Bearer {access.token}",
            "Content-Type": "application/json",
        }

    def close(self) -> None:
        self._transport.close()

    def get(self, path: str, reply: type[T], **query: object) -> T:
        return self.send("GET", _with_query(path, query), reply, repeatable=True)

    def poll(self, path: str, reply: type[T], seconds: float, **query: object) -> Answer[T]:
        """As `get`, for a caller that will ask again: each node has one try of `seconds`."""
        request = Request("GET", API_PREFIX + _with_query(path, query), self._headers)
        return self._try_nodes(request, reply, min(seconds, REPLY_SECONDS), repeatable=True)

    def long_poll(self, path: str, reply: type[T], wait: float) -> Answer[T]:
        """As `poll`, for a request that the admin may hold for `wait` seconds."""
        return self.poll(path, reply, wait + LONG_POLL_MARGIN, wait=wait)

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
        seconds: float | None = None,
    ) -> T:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self.send(
            "POST", path, reply, data, repeatable=repeatable, headers=headers, seconds=seconds
        )

    def cancel(self, path: str, body: object) -> int:
        """Post a cancellation until there is no more to cancel. Returns the count of runs."""
        count, more = 0, True
        while more:
            cancelled = self.post(path, Cancelled, body, repeatable=True)
            count, more = count + cancelled.count, cancelled.more
        return count

    def send(
        self,
        method: str,
        path: str,
        reply: type[T],
        data: bytes | None = None,
        *,
        repeatable: bool,
        headers: Mapping[str, str] | None = None,
        seconds: float | None = None,
    ) -> T:
        """A call that is not `repeatable` is never sent again once a node may have received it."""
        request = Request(method, API_PREFIX + path, {**self._headers, **(headers or {})}, data)
        # Every node gets a try within the patience, and a lone node gets two.
        seconds = min(seconds or REPLY_SECONDS, self._patience / max(len(self._nodes), 2))
        give_up_at = time.monotonic() + self._patience
        pauses, in_doubt = list(RETRY_PAUSES if repeatable else ()), False
        while True:
            try:
                return self._try_nodes(request, reply, seconds, repeatable).body
            except AdminError as error:
                in_doubt |= not isinstance(error, NotCarriedOut)
                # A poll rides this out, but whoever makes one call should know to slow down.
                if isinstance(error, TooMany) and not in_doubt:
                    error.status = 429
                if error.status or not in_doubt:
                    raise
                left = give_up_at - time.monotonic()
                if not pauses or left <= pauses[0]:
                    warning = "" if method == "GET" else " The call may have been carried out."
                    raise AdminError(f"{error}{warning}", None, error.retry_after) from None
            time.sleep(pause := pauses.pop(0))
            seconds = min(seconds, (left - pause) / len(self._nodes))

    def _try_nodes(
        self, request: Request, reply: type[T], seconds: float, repeatable: bool
    ) -> Answer[T]:
        failover = Failover(self._nodes, repeatable)
        while True:
            with failover.next_node() as node:
                return node.read(*self._transport.send(node, request, seconds), reply)


def trace_headers() -> dict[str, str]:
    """The W3C trace context of the active span, if the program uses OpenTelemetry."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers


def _with_query(path: str, query: Mapping[str, object]) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path
