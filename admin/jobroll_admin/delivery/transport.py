"""HTTP calls to executors. A failed call says whether its request could have arrived.

XXL-JOB's protocol takes a request for each run, and a general-purpose client spends more CPU on
that request than the rest of the admin spends on the whole run. Hence this small client, with
llhttp doing the parsing.
"""

import asyncio
import errno
import socket
import ssl
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, lru_cache
from ipaddress import ip_address
from typing import NamedTuple, TypeVar
from urllib.parse import quote, urlsplit

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser
from msgspec import json

from jobroll_admin.access.executor_tokens import ExecutorTokens
from jobroll_admin.model.reasons import Reason, because
from jobroll_admin.registry.addresses import Networks, forbidden
from jobroll_admin.registry.members import Member
from jobroll_executor.wire import APP_HEADER, TOKEN_HEADER

Reply = tuple[int, bytes]
"""The status and the body."""

REPLY_LIMIT = 8 * 1024 * 1024
FRAMING_HEADERS = (b"content-length", b"transfer-encoding")
T = TypeVar("T")

CONNECT_SECONDS = 1
ANSWER_SECONDS = 5
# Shorter than any executor's own limit: a connection closed under a request leaves it in doubt.
KEEP_ALIVE_SECONDS = 1.5
# One timer for all deadlines costs less than two for every request.
REAP_SECONDS = 0.25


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


class CallFailed(Exception):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


class NotSent(CallFailed):
    """The executor has seen nothing of the run."""


class NoAnswer(CallFailed):
    """The request went out, and may or may not have been acted on."""


class _Origin(NamedTuple):
    host: str
    port: int
    tls: bool


class Transport:
    """Create it and use it on one event loop. It knows nothing of redirects or proxies."""

    def __init__(self, tokens: ExecutorTokens, networks: Networks) -> None:
        self._tokens = tokens
        self._networks = networks
        self._open: set[Connection] = set()
        self._idle: defaultdict[_Origin, list[Connection]] = defaultdict(list)
        self._any_open = asyncio.Event()
        self._reaper = asyncio.create_task(self._reap())

    async def post(self, member: Member, path: str, message: object) -> Reply:
        address, body = member.address, json.encode(message)
        token = self._tokens.for_executor(member.app, member.details.token_id)
        try:
            origin, head = _request_head(address, path, member.app, token)
            connection = self._reuse(origin) or await self._connect(origin)
        except (OSError, ValueError) as error:
            raise NotSent(because("unreachable", address=address, cause=_cause(error))) from None
        reply = await connection.exchange(
            b"%b%d\r\n\r\n%b" % (head, len(body), body), ANSWER_SECONDS
        )
        now = time.monotonic()
        if reply is None:
            if now > connection.deadline:
                raise NoAnswer(because("no_answer", address=address, n=ANSWER_SECONDS))
            raise NoAnswer(because("hung_up", address=address))
        connection.deadline = now + KEEP_ALIVE_SECONDS
        self._idle[origin].append(connection)
        return reply

    async def close(self) -> None:
        self._reaper.cancel()
        for connection in self._open:
            connection.close()

    def _reuse(self, origin: _Origin) -> Connection | None:
        idle = self._idle[origin]
        while idle:
            connection = idle.pop()
            if connection.is_open and connection.deadline > time.monotonic():
                return connection
        return None

    async def _connect(self, origin: _Origin) -> Connection:
        loop = asyncio.get_running_loop()
        async with asyncio.timeout(ANSWER_SECONDS):
            found = await loop.getaddrinfo(origin.host, origin.port, type=socket.SOCK_STREAM)
        *others, last = dict.fromkeys(str(address[0]) for *_, address in found)
        for ip in others:
            with suppress(OSError):
                return await self._connect_to(ip, origin)
        return await self._connect_to(last, origin)

    async def _connect_to(self, ip: str, origin: _Origin) -> Connection:
        # Checked after resolving, so that a name cannot point where an address may not.
        if reason := forbidden(ip_address(ip), self._networks):
            raise PermissionError(reason)
        tls, name = (_tls_context(), origin.host) if origin.tls else (None, None)
        async with asyncio.timeout(ANSWER_SECONDS if tls else CONNECT_SECONDS):
            _, connection = await asyncio.get_running_loop().create_connection(
                Connection, ip, origin.port, ssl=tls, server_hostname=name
            )
        if not connection.is_open:
            raise ConnectionResetError
        self._open.add(connection)
        self._any_open.set()
        return connection

    async def _reap(self) -> None:
        while await self._any_open.wait():
            await asyncio.sleep(REAP_SECONDS)
            now = time.monotonic()
            for connection in [each for each in self._open if each.deadline < now]:
                connection.close()
                self._open.remove(connection)
            for origin, idle in list(self._idle.items()):
                idle[:] = [each for each in idle if each.is_open]
                if not idle:
                    del self._idle[origin]
            if not self._open:
                self._any_open.clear()


def with_transport(
    tokens: ExecutorTokens, networks: Networks, call: Callable[[Transport], Awaitable[T]]
) -> T:
    """For an occasional call from a thread that has no event loop."""

    async def connected() -> T:
        transport = Transport(tokens, networks)
        try:
            return await call(transport)
        finally:
            await transport.close()

    tokens.refresh()
    return asyncio.run(connected())


@lru_cache(maxsize=50_000)
def _request_head(address: str, path: str, app: str, token: str) -> tuple[_Origin, bytes]:
    """Up to the content length. Names and tokens were refused if they had control characters."""
    parts = urlsplit(address.rstrip("/") + path)
    tls = parts.scheme == "https"
    head = (
        f"POST {quote(parts.path, safe='/%:@;=,+')} HTTP/1.1\r\n"
        f"Host: {parts.netloc.encode('idna').decode()}\r\n"
        "Content-Type: application/json;charset=UTF-8\r\n"
        f"{TOKEN_HEADER}: {token}\r\n"
        f"{APP_HEADER}: {app}\r\n"
        "Content-Length: "
    )
    return _Origin(parts.hostname or "", parts.port or (443 if tls else 80), tls), head.encode()


_tls_context = cache(ssl.create_default_context)


def _cause(error: OSError | ValueError) -> Reason:
    match error:
        case PermissionError(args=[Reason() as forbidden_address]):
            return forbidden_address
        case TimeoutError():
            return because("connect_timeout")
        case ConnectionRefusedError():
            return because("connection_refused")
        case ConnectionResetError():
            return because("connection_reset")
        case socket.gaierror():
            return because("unknown_host")
        case ssl.SSLCertVerificationError():
            return because("bad_certificate", error=error.verify_message)
        case OSError(errno=errno.EHOSTUNREACH | errno.ENETUNREACH):
            return because("no_route")
    return because("network_error", error=getattr(error, "strerror", None) or str(error))
