"""The cheapest HTTP that will do, since the load shares its cores with what it measures."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, cast
from urllib.parse import urlsplit

import httptools
from msgspec import json

from bench.errors import BenchError

Handler = Callable[[bytes, bytes], bytes]
"""From a request's path and body to the JSON of a 200 reply."""


class _Stream(asyncio.Protocol):
    """What the two ends of a connection share. httptools calls the `on_` methods."""

    parser: httptools.HttpRequestParser | httptools.HttpResponseParser

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self.on_body = self._chunks.append

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def take_body(self) -> bytes:
        body = b"".join(self._chunks)
        self._chunks.clear()
        return body


class _Incoming(_Stream):
    _REPLY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"

    def __init__(self, handler: Handler) -> None:
        super().__init__()
        self.parser = httptools.HttpRequestParser(cast(Any, self))
        self._handler = handler

    def on_url(self, path: bytes) -> None:
        self._path = path

    def on_message_complete(self) -> None:
        reply = self._handler(self._path, self.take_body())
        self.transport.write(self._REPLY % (len(reply), reply))


@asynccontextmanager
async def serve(handler: Handler) -> AsyncIterator[str]:
    """Listen on a free loopback port, and give its URL."""
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Incoming(handler), "127.0.0.1", 0, backlog=4096)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()


class _Outgoing(_Stream):
    def __init__(self) -> None:
        super().__init__()
        self.parser = self._response = httptools.HttpResponseParser(cast(Any, self))
        self._loop = asyncio.get_running_loop()
        self._reply: asyncio.Future[tuple[int, bytes]] | None = None

    def send(self, request: bytes) -> asyncio.Future[tuple[int, bytes]]:
        self._reply = self._loop.create_future()
        self.transport.write(request)
        return self._reply

    def on_message_complete(self) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_result((self._response.get_status_code(), self.take_body()))
        if not self._response.should_keep_alive():
            self.transport.close()

    def connection_lost(self, error: Exception | None) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(ConnectionResetError("closed before the reply"))


class Client:
    """Keeps its connections alive, and opens as many as there are calls at once."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self.url = url.rstrip("/")
        parts = urlsplit(self.url)
        self._host, self._port, self._prefix = str(parts.hostname), parts.port or 80, parts.path
        headers = {"Host": parts.netloc, "Content-Type": "application/json", **headers}
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._idle: list[_Outgoing] = []

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        while self._idle:
            self._idle.pop().transport.close()

    def prepare(self, method: str, path: str, body: object = None) -> bytes:
        """A request's bytes. The body is JSON, unless it is bytes already."""
        data = b"" if body is None else body if isinstance(body, bytes) else json.encode(body)
        head = f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._headers}"
        return b"%bContent-Length: %d\r\n\r\n%b" % (head.encode(), len(data), data)

    async def send(self, request: bytes) -> tuple[int, bytes]:
        while self._idle:
            if not (connection := self._idle.pop()).transport.is_closing():
                break
        else:
            loop = asyncio.get_running_loop()
            _, connection = await loop.create_connection(_Outgoing, self._host, self._port)
        reply = await connection.send(request)
        self._idle.append(connection)
        return reply

    async def get(self, path: str) -> None:
        """Fetch something that must be there, and drop it."""
        status, _ = await self.send(self.prepare("GET", path))
        if status != 200:
            raise BenchError(f"GET {self.url}{path} gave HTTP {status}")

    async def call(self, method: str, path: str, body: object = None) -> Any:
        """The decoded reply to a call that must succeed."""
        status, reply = await self.send(self.prepare(method, path, body))
        if status >= 300:
            raise BenchError(f"{method} {self.url}{path} gave HTTP {status}: {reply[:300]!r}")
        return json.decode(reply) if reply else None
