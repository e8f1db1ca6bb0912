"""One HTTP/1.1 connection to an executor, with llhttp doing the parsing.

XXL-JOB's protocol takes a request for each run, and a general-purpose client spends more on that
request than the rest of the admin spends on the whole run.
"""

import asyncio
import time

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

Reply = tuple[int, bytes]
"""The status and the body."""

REPLY_LIMIT = 8 * 1024 * 1024
FRAMING_HEADERS = (b"content-length", b"transfer-encoding")


class Connection(asyncio.Protocol):
    """Carries one request at a time. The `on_` methods are the parser's callbacks."""

    def __init__(self) -> None:
        self.is_open = True
        self.deadline = float("inf")
        """Its owner closes it after this time, whether it is waiting for a reply or idle."""
        self._parser = HttpResponseParser(self)
        self._reply: asyncio.Future[Reply | None] | None = None
        self._body: list[bytes] = []
        self._received = 0
        self._framed = self._ends_at_close = False

    def exchange(self, request: bytes, seconds: float) -> asyncio.Future[Reply | None]:
        """The reply, or None if the connection ends without a whole one."""
        self.deadline = time.monotonic() + seconds
        self._reply = self._loop.create_future()
        self._received = 0
        self._socket.write(request)
        return self._reply

    def close(self) -> None:
        self.is_open = False
        self._socket.abort()
        self._resolve(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket: asyncio.Transport = transport  # type: ignore[assignment]
        self._loop = asyncio.get_running_loop()

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._reply is None or self._received > REPLY_LIMIT:
            self.close()
            return
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self.close()

    def eof_received(self) -> None:
        self.is_open = False
        if self._ends_at_close:
            self.on_message_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_open = False
        self._resolve(None)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._framed = self._framed or name.lower() in FRAMING_HEADERS

    def on_headers_complete(self) -> None:
        self._ends_at_close, self._framed = not self._framed, False

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        status, body = self._parser.get_status_code(), b"".join(self._body)
        self._body.clear()
        self._ends_at_close = False
        # A 1xx is only a note that the real reply will follow.
        if status >= 200:
            self._resolve((status, body))
            if not self._parser.should_keep_alive():
                self.close()

    def _resolve(self, reply: Reply | None) -> None:
        waiting, self._reply = self._reply, None
        if waiting and not waiting.done():
            waiting.set_result(reply)
