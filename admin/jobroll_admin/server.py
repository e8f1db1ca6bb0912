"""Serving the WSGI application so that no client can keep a thread waiting.

Granian's own WSGI mode starts a thread before the body has come and has no timeout for it, so a few
hundred stalled clients would silence the node. Here an event loop does the waiting, through
Granian's RSGI interface, and a request gets a thread once it can be answered:

- A small body is received first, on the loop.
- The rest of a large one is received only if the application asks for it, which it does after it
  has checked the caller. It goes to a file, and into memory when there is room.
- A long poll's view returns at once, and its reply is held back on the loop.
- Executors' calls have a lane of their own, so people's pages and calls cannot hold them up.
"""

import asyncio
import json
import re
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from threading import Condition
from typing import Any, NamedTuple
from wsgiref.types import WSGIApplication, WSGIEnvironment

from granian.rsgi import RSGIReadError, Scope

from jobroll_admin.bodies import KIB, MIB, SMALL_BODY
from jobroll_admin.connections import ConnectionLimit
from jobroll_admin.errors import Invalid, Refusal, TooMany, TooSlow
from jobroll_admin.memory import release_free_memory
from jobroll_executor.errors import JobrollError

THREADS, UPLOAD_THREADS = 128, 16
SMALL_BODY_SECONDS = 10
LARGE_BODY_SECONDS = 60
# With more small bodies than this on their way, the oldest gets only CROWDED_SECONDS.
SLOW_CLIENTS = 1000
CROWDED_SECONDS = 1
# The large bodies in memory add up to this at most, and one that is larger still is served alone.
# Jobs take a hundred times more memory than their JSON, and results hardly more.
URGENT_BYTES, GENERAL_BYTES = 8 * MIB, MIB
# After a body this large, the memory that it took goes back to the system.
RELEASE_BYTES = 512 * KIB
# What the requests that wait in one lane may hold, and what each holds beside its body.
QUEUED_BYTES = 32 * MIB
REQUEST_BYTES = 16 * KIB
# The key under which a view leaves a `Hold` in the WSGI environment.
HOLD = "jobroll.hold"


class Hold(NamedTuple):
    """Send the reply only after `wait`, and then with the body that `reload` gives, if any."""

    wait: Callable[[], Coroutine[Any, Any, None]]
    reload: Callable[[], bytes] | None


class HttpReply(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    body: bytes


class Server:
    def __init__(
        self,
        app: WSGIApplication,
        *,
        on_loop: Callable[[WSGIEnvironment, bytes], Awaitable[HttpReply | None]],
        urgent: re.Pattern[str],
        spool_dir: Path,
        connections: ConnectionLimit,
    ) -> None:
        """`on_loop` may answer a small request itself. `urgent` paths have their own lane."""
        self._on_loop = on_loop
        self._urgent_paths = urgent
        self._connections = connections
        self._urgent = _Lane("urgent", app, _Budget(URGENT_BYTES), spool_dir)
        self._general = _Lane("general", app, _Budget(GENERAL_BYTES), spool_dir)
        self._receiving: dict[asyncio.Timeout, float] = {}

    async def __rsgi__(self, scope: Scope, protocol: Any) -> None:
        self._connections.begin_request(client := scope.client)
        try:
            await self._serve(scope, protocol)
        finally:
            self._connections.end_request(client)

    async def _serve(self, scope: Scope, protocol: Any) -> None:
        environ = _environ(scope)
        body = _Body(protocol.reader(), environ)
        try:
            reply = await self._answer(environ, body)
            if hold := environ.get(HOLD):
                reply = await self._hold_back(reply, hold, protocol)
        except Refusal as error:
            protocol.write_bytes(*_refusal(error))
            return
        protocol.write_bytes(*reply)
        if not body.complete:
            await body.discard()

    async def _answer(self, environ: WSGIEnvironment, body: "_Body") -> HttpReply:
        start = b"" if body.complete else await self._receive_start(body)
        if body.complete and (reply := await self._on_loop(environ, start)):
            return reply
        lane = self._urgent if self._urgent_paths.search(environ["PATH_INFO"]) else self._general
        return await lane.call(environ, start, body)

    async def _hold_back(self, reply: HttpReply, hold: Hold, protocol: Any) -> HttpReply:
        waited, client_left = (
            asyncio.create_task(hold.wait()),
            asyncio.ensure_future(protocol.watch()),
        )
        await asyncio.wait([waited, client_left], return_when=asyncio.FIRST_COMPLETED)
        is_wanted = not client_left.done()
        waited.cancel()
        client_left.cancel()
        if is_wanted and hold.reload:
            # The earlier reply is still true, and the client's next call will get the error.
            with suppress(JobrollError):
                body = await self._general.run(hold.reload)
                headers = [pair for pair in reply.headers if pair[0] != "Content-Length"]
                return HttpReply(reply.status, headers, body)
        return reply

    async def _receive_start(self, body: "_Body") -> bytes:
        """The whole of a small body, or enough of another to show that it is large."""
        if len(self._receiving) >= SLOW_CLIENTS:
            self._drop_slowest()
        timeout = asyncio.timeout(SMALL_BODY_SECONDS)
        self._receiving[timeout] = time.monotonic()
        try:
            async with timeout:
                start = await body.read_chunk()
                while not body.complete and len(start) <= SMALL_BODY:
                    start += await body.read_chunk()
                return start
        except TimeoutError:
            raise TooSlow(
                f"The body did not arrive within the limit of {SMALL_BODY_SECONDS} s, "
                f"or {CROWDED_SECONDS} s while over {SLOW_CLIENTS:,} others are on their way."
            ) from None
        finally:
            self._receiving.pop(timeout, None)

    def _drop_slowest(self) -> None:
        """Refusing the newcomer instead would let stalled clients shut everyone out."""
        while len(self._receiving) >= SLOW_CLIENTS:
            timeout, began = next(iter(self._receiving.items()))
            if time.monotonic() - began < CROWDED_SECONDS:
                return
            del self._receiving[timeout]
            if not timeout.expired():
                timeout.reschedule(0)


class _Lane:
    """The threads and the memory for one class of requests, with a bounded queue."""

    def __init__(self, name: str, app: WSGIApplication, memory: "_Budget", spool_dir: Path) -> None:
        self._app = app
        self._memory = memory
        self._spool_dir = spool_dir
        self._threads = ThreadPoolExecutor(THREADS, name)
        self._upload_threads = ThreadPoolExecutor(UPLOAD_THREADS, f"{name}-upload")
        self._queued = 0

    async def run(self, work: Callable[[], bytes]) -> bytes:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def call(self, environ: WSGIEnvironment, start: bytes, rest: "_Body") -> HttpReply:
        size = REQUEST_BYTES + len(start)
        if self._queued + size > QUEUED_BYTES:
            raise TooMany(
                f"This node has reached its limit of {QUEUED_BYTES // MIB} MiB of waiting requests."
            )
        run = asyncio.get_running_loop().run_in_executor
        self._queued += size
        try:
            if rest.complete and len(start) <= SMALL_BODY:
                environ["wsgi.input"] = BytesIO(start)
                return await run(self._threads, _call, self._app, environ)
            upload = environ["wsgi.input"] = _Upload(start, rest, self._spool_dir, self._memory)
            with upload.held:
                return await run(self._upload_threads, _call, self._app, environ)
        finally:
            self._queued -= size


class _Body:
    """What has not yet been received of a request's body."""

    def __init__(self, reader: Any, environ: WSGIEnvironment) -> None:
        self._reader = reader
        chunked = "HTTP_TRANSFER_ENCODING" in environ
        self.complete = not chunked and environ.get("CONTENT_LENGTH", "0") == "0"

    async def read_chunk(self) -> bytes:
        try:
            chunk, self.complete = await self._reader.read()
        except RSGIReadError:
            raise Invalid("The body broke off, or its chunks are malformed.") from None
        return bytes(chunk)

    async def discard(self) -> None:
        """Most clients read the reply only when they have sent everything."""
        with suppress(TimeoutError, Invalid):
            async with asyncio.timeout(SMALL_BODY_SECONDS):
                while not self.complete:
                    await self.read_chunk()


class _Budget:
    """A number of bytes that threads share, served in the order in which they ask."""

    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._queue: list[object] = []
        self._changed = Condition()

    @contextmanager
    def take(self, size: int) -> Iterator[None]:
        size, ticket = min(size, self._total), object()
        with self._changed:
            self._queue.append(ticket)
            self._changed.wait_for(lambda: self._queue[0] is ticket and size <= self._free)
            del self._queue[0]
            self._free -= size
            self._changed.notify_all()
        try:
            yield
        finally:
            if size >= RELEASE_BYTES:
                release_free_memory()
            with self._changed:
                self._free += size
                self._changed.notify_all()


class _Upload:
    """The `wsgi.input` of a large body, for the single call that `read_body` makes."""

    def __init__(self, start: bytes, rest: _Body, spool_dir: Path, memory: _Budget) -> None:
        self.held = ExitStack()
        """Its share of the memory, until the request has been answered."""
        self._start = start
        self._rest = rest
        self._spool_dir = spool_dir
        self._memory = memory
        self._loop = asyncio.get_running_loop()

    def read(self, size: int) -> bytes:
        if size <= len(self._start):
            return self._start[:size]
        deadline = time.monotonic() + LARGE_BODY_SECONDS
        with TemporaryFile(dir=self._spool_dir) as file:
            received = file.write(self._start)
            while received < size and not self._rest.complete:
                received += file.write(self._next_chunk(deadline))
            self.held.enter_context(self._memory.take(received))
            file.seek(0)
            return file.read(min(size, received))

    def _next_chunk(self, deadline: float) -> bytes:
        seconds = min(deadline - time.monotonic(), SMALL_BODY_SECONDS)
        reading = asyncio.wait_for(self._rest.read_chunk(), seconds)
        try:
            return asyncio.run_coroutine_threadsafe(reading, self._loop).result()
        except TimeoutError:
            self._rest.complete = True
            raise TooSlow(
                f"The body did not arrive within the limit of {LARGE_BODY_SECONDS} s, "
                f"or paused for {SMALL_BODY_SECONDS} s."
            ) from None


def _environ(scope: Scope) -> WSGIEnvironment:
    host, _, port = scope.server.rpartition(":")
    environ: WSGIEnvironment = {
        "REQUEST_METHOD": scope.method,
        "SCRIPT_NAME": "",
        "PATH_INFO": scope.path.encode().decode("latin-1"),
        "QUERY_STRING": scope.query_string.encode().decode("latin-1"),
        "SERVER_NAME": host.strip("[]"),
        "SERVER_PORT": port,
        "SERVER_PROTOCOL": f"HTTP/{scope.http_version}",
        "REMOTE_ADDR": scope.client.rpartition(":")[0].strip("[]"),
        "wsgi.url_scheme": scope.scheme,
        "wsgi.errors": sys.stderr,
    }
    for name, value in scope.headers.items():
        if "_" in name:
            # WSGI could not tell X_Forwarded_For from the header that a proxy vouches for.
            continue
        key = name.upper().replace("-", "_")
        if key not in ("CONTENT_TYPE", "CONTENT_LENGTH"):
            key = f"HTTP_{key}"
        if key in environ:
            value = environ[key] + (";" if key == "HTTP_COOKIE" else ",") + value
        environ[key] = value
    return environ


def _call(app: WSGIApplication, environ: WSGIEnvironment) -> HttpReply:
    started: list[Any] = []

    def start_response(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
        started[:] = int(status[:3]), headers

    chunks = app(environ, start_response)
    try:
        body = b"".join(chunks)
    finally:
        if hasattr(chunks, "close"):
            chunks.close()
    return HttpReply(started[0], started[1], body)


def _refusal(error: Refusal) -> HttpReply:
    headers = [("Content-Type", "application/json"), ("Connection", "close"), ("Retry-After", "1")]
    return HttpReply(error.status, headers, json.dumps({"error": {"message": str(error)}}).encode())
