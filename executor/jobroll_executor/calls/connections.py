"""A lean transport for enqueues, whose cost a web request pays.

It writes requests and reads replies itself, since `http.client` spends more time on a reply's
headers than all the rest of an enqueue takes. It is for repeatable calls only: one that fails on an
idle connection is sent again on a new one.
"""

import contextlib
import weakref
from collections import defaultdict
from http.client import BadStatusLine, HTTPConnection, HTTPException, HTTPSConnection
from ssl import SSLError
from urllib.parse import quote, urlsplit

from jobroll_executor.calls.policy import CONNECT_SECONDS, Node, Request, Response

MOST_IDLE = 32
LINE_LIMIT = 65_536
MOST_HEADERS = 200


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
            connection, sent = _Connection(node, min(seconds, CONNECT_SECONDS)), True
            return _exchange(connection, request, seconds, idle)
        except (OSError, HTTPException, ValueError) as error:
            # A firewall may have dropped the others too, and each would cost the next try its time.
            _close_all({node.url: idle})
            raise node.no_answer(error, sent=sent) from None

    def close(self) -> None:
        _close_all(self._idle)


class _Headers(dict[str, str]):
    """Its keys are in lower case."""

    def get(self, name: str, /) -> str | None:  # type: ignore[override]
        return super().get(name.lower())


class _Connection:
    """One HTTP/1.1 connection. `http.client` opens it, with TLS if the URL says so."""

    def __init__(self, node: Node, seconds: float) -> None:
        url = urlsplit(str(node))
        self._host = url.netloc.encode("idna").decode()
        self._prefix = quote(url.path, safe="/%")
        kind = HTTPSConnection if url.scheme == "https" else HTTPConnection
        opener = kind(url.netloc, timeout=seconds)
        opener.connect()
        self._socket, self._file = opener.sock, opener.sock.makefile("rb")
        self.is_reusable = True

    def write(self, request: Request, seconds: float) -> None:
        """In one piece, so that the admin wakes once. No header's value may have a line break."""
        data = request.data or b""
        headers = "".join([f"{name}: {value}\r\n" for name, value in request.headers.items()])
        head = (
            f"{request.method} {self._prefix}{request.path} HTTP/1.1\r\n"
            f"Host: {self._host}\r\nContent-Length: {len(data)}\r\n{headers}\r\n"
        )
        if self._socket.gettimeout() != seconds:
            self._socket.settimeout(seconds)
        self._socket.sendall(head.encode() + data)

    def read(self) -> Response:
        version, _, rest = self._read_line().partition(" ")
        if not version.startswith("HTTP/1."):
            raise BadStatusLine(version)
        status, headers = int(rest[:3]), self._read_headers()
        if status < 200:  # An interim reply, which the real one follows.
            return self.read()
        closes = "close" in (headers.get("connection") or "").lower()
        self.is_reusable = version == "HTTP/1.1" and not closes
        if status in (204, 304):
            content = b""
        elif "chunked" in (headers.get("transfer-encoding") or "").lower():
            content = self._read_chunks()
        elif length := headers.get("content-length"):
            content = self._read_exactly(int(length))
        else:
            content, self.is_reusable = self._file.read(), False
        return Response(status, headers, content)

    def close(self) -> None:
        self._file.close()
        self._socket.close()

    def _read_headers(self) -> _Headers:
        headers = _Headers()
        for _ in range(MOST_HEADERS):
            if not (line := self._read_line()):
                return headers
            name, _colon, value = line.partition(":")
            headers[name.lower()] = value.strip()
        raise HTTPException("The reply has too many headers.")

    def _read_chunks(self) -> bytes:
        chunks = []
        while size := int(self._read_line().partition(";")[0], 16):
            chunks.append(self._read_exactly(size))
            self._read_line()
        self._read_headers()  # The trailer.
        return b"".join(chunks)

    def _read_line(self) -> str:
        line: bytes = self._file.readline(LINE_LIMIT)
        if not line.endswith(b"\n"):
            raise ConnectionResetError(0, "the reply was cut short")
        return line.decode("latin-1").rstrip()

    def _read_exactly(self, size: int) -> bytes:
        content: bytes = self._file.read(size)
        if len(content) != size:
            raise ConnectionResetError(0, "the reply was cut short")
        return content


def _exchange(
    connection: _Connection, request: Request, seconds: float, idle: list[_Connection]
) -> Response:
    try:
        connection.write(request, seconds)
        response = connection.read()
    except BaseException:  # After an interruption too, half a reply may be left to read.
        connection.close()
        raise
    if connection.is_reusable and len(idle) < MOST_IDLE:
        idle.append(connection)
    else:
        connection.close()
    return response


def _close_all(idle: dict[str, list[_Connection]]) -> None:
    for connections in list(idle.values()):
        with contextlib.suppress(IndexError):  # Another thread may take the last one.
            while connections:
                connections.pop().close()
