"""HTTP calls to executors, and the one distinction that matters: could it have arrived?"""

import asyncio
import os
import socket
import ssl
from collections.abc import Awaitable, Callable
from functools import lru_cache
from ipaddress import ip_address
from typing import Any, TypeVar

import aiohttp
from msgspec import json
from yarl import URL

from jobroll_admin.context import Context
from jobroll_admin.registry.addresses import forbidden
from jobroll_admin.registry.members import Member
from jobroll_executor.wire import APP_HEADER, TOKEN_HEADER

T = TypeVar("T")

CONNECT_SECONDS = 1
ANSWER_SECONDS = 5
REPLY_LIMIT = 8 * 1024 * 1024
# Shorter than any executor's own limit: a connection closed under a request leaves it in doubt.
KEEP_ALIVE_SECONDS = 1.5
TIMEOUT = aiohttp.ClientTimeout(total=ANSWER_SECONDS, connect=CONNECT_SECONDS)


class NotSent(Exception):
    """No connection was made, so the executor has seen nothing."""


class NoAnswer(Exception):
    """The request went out, and may or may not have been acted on."""


class Transport:
    """Create it and use it on one event loop. It follows no redirects and uses no proxy."""

    def __init__(self, ctx: Context) -> None:
        self._tokens = ctx.tokens
        self._networks = ctx.settings.executor_networks
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=KEEP_ALIVE_SECONDS, socket_factory=self._checked_socket
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=TIMEOUT,
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding"),
        )

    async def post(self, member: Member, path: str, message: object) -> tuple[int, bytes]:
        headers = {
            "Content-Type": "application/json;charset=UTF-8",
            TOKEN_HEADER: self._tokens.for_executor(member.app, member.details.token_id),
            APP_HEADER: member.app,
        }
        try:
            async with self._session.post(
                _url(member.address, path),
                data=json.encode(message),
                headers=headers,
                allow_redirects=False,
            ) as response:
                return response.status, await _read(response)
        except aiohttp.ClientConnectorError as error:
            raise NotSent(f"{member.address} cannot be reached: {_cause(error)}") from None
        except (aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL):
            raise NotSent(f"{member.address} does not accept connections") from None
        except TimeoutError:
            raise NoAnswer(f"{member.address} did not answer in {ANSWER_SECONDS} s") from None
        except (aiohttp.ClientError, OSError):
            raise NoAnswer(f"{member.address} broke off without a proper answer") from None

    async def close(self) -> None:
        await self._session.close()

    def _checked_socket(self, target: Any) -> socket.socket:
        """Checked here, after resolving, so that a name cannot point where an address may not."""
        family, kind, protocol, _, (host, *_) = target
        if reason := forbidden(ip_address(host), self._networks):
            raise PermissionError(reason)
        return socket.socket(family, kind, protocol)


def with_transport(ctx: Context, call: Callable[[Transport], Awaitable[T]]) -> T:
    """For the odd call from a thread that has no event loop."""

    async def connected() -> T:
        transport = Transport(ctx)
        try:
            return await call(transport)
        finally:
            await transport.close()

    ctx.tokens.refresh()
    return asyncio.run(connected())


@lru_cache(maxsize=50_000)
def _url(address: str, path: str) -> URL:
    return URL(address.rstrip("/") + path)


async def _read(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    while chunk := await response.content.readany():
        body += chunk
        if len(body) > REPLY_LIMIT:
            raise aiohttp.ClientPayloadError
    return bytes(body)


def _cause(error: aiohttp.ClientConnectorError) -> str:
    cause = error.os_error
    known = cause.errno and cause.errno > 0 and not isinstance(cause, ssl.SSLError)
    return os.strerror(cause.errno).lower() if known and cause.errno else str(cause)
