"""The port on which the admin reaches an executor."""

import asyncio
import contextlib
import errno
import hmac
import ipaddress
import logging
import os
import socket
from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import urlsplit

import msgspec
from aiohttp import web

from jobroll_executor.background import log
from jobroll_executor.errors import AdminError, JobrollError
from jobroll_executor.wire import BODY_LIMIT, TOKEN_HEADER, Receipt, Reply, Work
from jobroll_executor.worker.options import Options
from jobroll_executor.worker.runner import Runner

WORK_PATH = "/jobroll/work"

# Connections that have not shown the token are few and short-lived, so that a port scanner or a
# broken proxy cannot use up the file descriptors that handlers need.
MAX_UNAUTHENTICATED = 100
AUTHENTICATE_SECONDS = 10
# asyncio accepts this many at a time, before any of them can be counted or closed.
ACCEPT_BATCH = 16
BACKLOG = 1024
BODY_SECONDS = 30
KEEP_ALIVE_SECONDS = 300

Route = Callable[[bytes], object]

# aiohttp logs a traceback for each malformed request, which anyone can send.
_silent = logging.Logger("jobroll.http", logging.CRITICAL)


class _Connections(web.Server):
    """Closes each connection that does not authenticate in time, or the oldest of too many."""

    def __init__(self, handle: Callable[[web.BaseRequest], Awaitable[web.Response]]) -> None:
        super().__init__(
            handle, access_log=None, logger=_silent, keepalive_timeout=KEEP_ALIVE_SECONDS
        )
        self._deadlines: dict[web.RequestHandler, asyncio.TimerHandle] = {}

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        loop = asyncio.get_running_loop()
        self._deadlines[handler] = loop.call_later(AUTHENTICATE_SECONDS, self._close, handler)
        if len(self._deadlines) > MAX_UNAUTHENTICATED:
            self._close(next(iter(self._deadlines)))

    def connection_lost(
        self, handler: web.RequestHandler, exc: BaseException | None = None
    ) -> None:
        self.cancel_deadline(handler)
        super().connection_lost(handler, exc)

    def cancel_deadline(self, handler: web.RequestHandler) -> None:
        if deadline := self._deadlines.pop(handler, None):
            deadline.cancel()

    def _close(self, handler: web.RequestHandler) -> None:
        self.cancel_deadline(handler)
        if handler.transport:
            handler.transport.abort()


class Server:
    def __init__(
        self, options: Options, token: str, boot_id: str, runner: Runner, xxl: Mapping[str, Route]
    ) -> None:
        self._options = options
        self._token = token.encode()
        self._boot_id = boot_id
        self._runner = runner
        self._xxl = xxl
        self._connections = _Connections(self._handle)
        self._site = web.ServerRunner(self._connections, shutdown_timeout=1)

    async def listen(self, admins: tuple[str, ...]) -> str:
        """Open the port, and return the address to register."""
        options = self._options
        host = options.host or await _interface_towards(admins)
        advertised = host
        if not options.address and host in ("0.0.0.0", "::"):
            advertised = await _interface_towards(admins)
        port = options.port
        if port is None:
            port = urlsplit(options.address or "").port or 0
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server(
                (host, port), family=family, dualstack_ipv6=host == "::"
            )
        except OSError as error:
            busy = error.errno == errno.EADDRINUSE
            fix = "Leave out port= to get a free one" if busy else "Check host= and port="
            cause = os.strerror(error.errno) if busy and error.errno else error.strerror
            raise JobrollError(f"Cannot listen on {host}:{port}: {cause}. {fix}.") from None
        if hasattr(os, "register_at_fork"):
            # A child that kept the port would leave the admin's calls hanging after we are gone.
            os.register_at_fork(after_in_child=listener.close)
        await self._site.setup()
        await web.SockSite(self._site, listener, backlog=ACCEPT_BATCH).start()
        listener.listen(BACKLOG)  # asyncio has just set the kernel's queue to the batch size.
        name = f"[{advertised}]" if ":" in advertised else advertised
        return options.address or f"http://{name}:{listener.getsockname()[1]}/"

    async def close(self) -> None:
        await self._site.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        # The last part alone counts, since an address may carry a proxy's path.
        path = WORK_PATH if request.path.endswith(WORK_PATH) else "/" + request.url.name
        given = request.headers.get(TOKEN_HEADER, "").encode(errors="replace")
        if not hmac.compare_digest(given, self._token):
            return _refuse(path, 401, "The access token is wrong.")
        self._connections.cancel_deadline(request.protocol)
        if request.method != "POST":
            return _refuse(path, 405, "Use POST.")
        if path != WORK_PATH and path not in self._xxl:
            return _refuse(path, 404, f"An executor does not serve {path!a}.")
        try:
            if (request.content_length or 0) > BODY_LIMIT:
                raise web.HTTPRequestEntityTooLarge(BODY_LIMIT, request.content_length or 0)
            async with asyncio.timeout(BODY_SECONDS):
                body = await request.clone(client_max_size=BODY_LIMIT).read()
            return self._work(body) if path == WORK_PATH else _respond(self._xxl[path](body))
        except web.HTTPRequestEntityTooLarge:
            return _refuse(path, 413, f"The body is over {BODY_LIMIT:,} bytes.")
        except (ValueError, RecursionError) as error:
            return _refuse(path, 400, f"The body is not valid: {error}")
        except (TimeoutError, ConnectionError):
            return _refuse(path, 408, "The body did not arrive.")
        except Exception:
            log.exception("Cannot serve %s.", path)
            raise

    def _work(self, body: bytes) -> web.Response:
        work = msgspec.json.decode(body, type=Work)
        if work.boot != self._boot_id:
            return _refuse(WORK_PATH, 409, "This work is for another boot of the executor.")
        return _respond(Receipt([run.id for run in self._runner.accept(work)]))


def _respond(body: object, status: int = 200) -> web.Response:
    content = body if isinstance(body, bytes) else msgspec.json.encode(body)
    return web.Response(body=content, status=status, content_type="application/json")


def _refuse(path: str, status: int, reason: str) -> web.Response:
    if path == WORK_PATH:
        return _respond(Reply(status, reason), status)
    return _respond(Reply(500, reason))


async def _interface_towards(admins: tuple[str, ...]) -> str:
    """The address of this machine on its route to the admin."""
    found = []
    for url in admins:
        with contextlib.suppress(OSError, UnicodeError):
            targets = await asyncio.get_running_loop().getaddrinfo(
                urlsplit(url).hostname, 80, type=socket.SOCK_DGRAM
            )
            # IPv4 first: `localhost` names both, and the admin listens on 127.0.0.1.
            for family, kind, _, _, target in sorted(targets, key=lambda t: t[0] != socket.AF_INET):
                with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
                    probe.connect(target)  # With UDP this only picks the route; nothing is sent.
                    found.append(str(probe.getsockname()[0]))
                    break
    if not found:
        names = ", ".join(urlsplit(url).hostname or "" for url in admins)
        raise AdminError(f"There is no route to the admin's host {names}. Check JOBROLL_ADMIN_URL.")
    # With one node on this machine and others elsewhere, loopback would serve only the first.
    return min(found, key=lambda host: ipaddress.ip_address(host).is_loopback)
