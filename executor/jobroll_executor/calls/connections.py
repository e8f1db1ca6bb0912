"""A transport on `http.client`, which takes a fraction of the CPU time that requests does.

It is for repeatable calls only: one that fails on an idle connection is sent again on a new one.
"""

import contextlib
import weakref
from collections import defaultdict
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from ssl import SSLError
from urllib.parse import quote, urlsplit

from jobroll_executor.calls.policy import CONNECT_SECONDS, Node, Request, Response

MOST_IDLE = 32

_Connection = tuple[HTTPConnection, str]
"""With the prefix of its node's paths."""


class Connections:
    """Threads may share it, and need no lock: a list's `pop` and `append` are atomic."""

    def __init__(self) -> None:
        self._idle = defaultdict[str, list[_Connection]](list)
        weakref.finalize(self, _close_all, self._idle)

    def send(self, node: Node, request: Request, seconds: float) -> Response:
        idle, sent = self._idle[node.url], False
        try:
            # There may be no idle connection, or the other side may have closed it meanwhile.
            with contextlib.suppress(IndexError, ConnectionError, SSLError):
                connection, sent = idle.pop(), True
                return _exchange(connection, request, seconds, idle)
            connection, sent = _connect(node, min(seconds, CONNECT_SECONDS)), True
            return _exchange(connection, request, seconds, idle)
        except (OSError, HTTPException) as error:
            # A firewall may have dropped the others too, and each would cost the next try its time.
            _close_all({node.url: idle})
            raise node.no_answer(error, sent=sent) from None

    def close(self) -> None:
        _close_all(self._idle)


def _connect(node: Node, seconds: float) -> _Connection:
    url = urlsplit(str(node))
    kind = HTTPSConnection if url.scheme == "https" else HTTPConnection
    http = kind(url.netloc, timeout=seconds)
    http.connect()
    return http, quote(url.path, safe="/%")


def _exchange(
    connection: _Connection, request: Request, seconds: float, idle: list[_Connection]
) -> Response:
    http, prefix = connection
    try:
        http.sock.settimeout(seconds)
        http.request(request.method, prefix + request.path, request.data, request.headers)
        with http.getresponse() as response:
            content = response.read()
    except BaseException:  # After an interruption too, half a reply may be left to read.
        http.close()
        raise
    if http.sock and len(idle) < MOST_IDLE:
        idle.append(connection)
    else:
        http.close()
    return Response(response.status, response.headers, content)


def _close_all(idle: dict[str, list[_Connection]]) -> None:
    for connections in list(idle.values()):
        with contextlib.suppress(IndexError):  # Another thread may take the last one.
            while connections:
                connections.pop()[0].close()
