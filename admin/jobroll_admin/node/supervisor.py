"""Starting a node's processes, replacing any that die, and stopping them in order."""

import errno
import logging
import multiprocessing
import os
import resource
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection

from granian.constants import HTTPModes, Interfaces
from granian.http import HTTP1Settings
from granian.log import LogLevels
from granian.server.mp import MPServer

from jobroll_admin.config import Settings
from jobroll_admin.connections import OPEN_FILES
from jobroll_admin.errors import Invalid
from jobroll_admin.logs import configure_logging
from jobroll_admin.memory import ALLOCATOR_SETTINGS
from jobroll_admin.node.children import load_web, run_engine
from jobroll_admin.node.links import (
    STOP_SECONDS,
    Links,
    wait_until_serving,
    wake_main_thread_on_signals,
)
from jobroll_executor.errors import JobrollError

# Past this many waiting requests Granian answers 503, and some executors never resend a result.
BACKPRESSURE = 20_000
# A connection is closed if the next request's headers take longer. A proxy must give up its idle
# connections sooner, or it may send a request into one that is closing.
IDLE_SECONDS = 30
HEADER_BYTES = 64 * 1024
# The processes of a node whose supervisor was just killed need a moment to let go of the port.
PORT_WAIT_SECONDS = 1.5
RESTART_SECONDS = 0.5

SPAWN = multiprocessing.get_context("spawn")

log = logging.getLogger(__name__)


class Supervisor(MPServer):
    """Granian restarts the web process if it dies, and a thread here restarts the engine."""

    def __init__(self, settings: Settings, *, demo: bool = False) -> None:
        super().__init__(
            "jobroll",
            address=_free_address(settings),
            port=settings.bind[1],
            interface=Interfaces.RSGI,
            http=HTTPModes.http1,
            websockets=False,
            http1_settings=HTTP1Settings(IDLE_SECONDS * 1000, max_buffer_size=HEADER_BYTES),
            backlog=BACKPRESSURE,
            backpressure=BACKPRESSURE,
            backpressure_timeout=10_000,
            respawn_failed_workers=True,
            workers_kill_timeout=STOP_SECONDS,
            log_level=LogLevels.error,
        )
        configure_logging(settings)
        self.on_stop: Callable[[], None] = lambda: None
        self._settings = settings
        self._demo = demo
        self._failure: str | None = None
        self._stopping = threading.Event()
        self._web_stop_pipe, self._web_stop_writer = SPAWN.Pipe(duplex=False)
        self._engine_stop_pipe, self._engine_stop_writer = SPAWN.Pipe(duplex=False)
        self._wake_sockets = socket.socketpair()

    def run(self, on_ready: Callable[[list[str]], None]) -> None:
        """Serve until SIGTERM or SIGINT. `on_ready` gets notes for the person starting it."""
        _allow_many_files()
        os.environ.update(ALLOCATOR_SETTINGS | os.environ)
        wake_main_thread_on_signals()
        prepared, announce = SPAWN.Pipe(duplex=False)
        self._engine_monitor = threading.Thread(
            target=self._monitor_engine, args=(announce, on_ready)
        )
        self._engine_monitor.start()
        try:
            web = Links(self._settings, self._web_stop_pipe, self._wake_sockets[0])
            self.serve(target_loader=partial(load_web, web, prepared), wrap_loader=False)
        finally:
            self._stop_children()
        if self._failure:
            raise JobrollError(self._failure)

    def shutdown(self, exit_code: int = 0) -> None:
        self.on_stop()
        for worker in self.wrks:
            worker.interrupt_by_parent = True
        self._stop_children()
        super().shutdown(exit_code)  # type: ignore[no-untyped-call]

    def _stop_children(self) -> None:
        """Stop the engine first, so that the results of its last runs are still received."""
        self._stopping.set()
        self._engine_stop_writer.close()
        self._engine_monitor.join(STOP_SECONDS + 1)
        if self._engine_monitor.is_alive():
            # A slow engine has ended itself by now, so this one is frozen.
            self._engine.kill()
            self._engine_monitor.join()
        self._web_stop_writer.close()

    def _monitor_engine(self, announce: Connection, on_ready: Callable[[list[str]], None]) -> None:
        links = Links(self._settings, self._engine_stop_pipe, self._wake_sockets[1])
        outcome, report = SPAWN.Pipe(duplex=False)
        self._start_engine(links, report)
        report.close()
        try:
            notes = outcome.recv()
        except EOFError:
            notes = "The engine failed to start. The log above has the cause."
        if isinstance(notes, str):
            self._failure = notes
            self.signal_handler_interrupt()  # type: ignore[no-untyped-call]
        else:
            announce.send(True)
            if wait_until_serving(self._settings, self._stopping):
                on_ready(notes)
        self._engine.join()
        while not self._stopping.wait(RESTART_SECONDS):
            log.error("The engine exited with code %s. Starting another.", self._engine.exitcode)
            self._start_engine(links, None)
            self._engine.join()

    def _start_engine(self, links: Links, report: Connection | None) -> None:
        self._engine = SPAWN.Process(target=run_engine, args=(links, report, self._demo))
        self._engine.start()


def _free_address(settings: Settings) -> str:
    """The IP address to listen on. Granian would silently share a busy port, so try it first."""
    deadline = time.monotonic() + PORT_WAIT_SECONDS
    while True:
        try:
            found = socket.getaddrinfo(*settings.bind, type=socket.SOCK_STREAM)
            family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
            socket.create_server(address[:2], family=family).close()
            return str(address[0])
        except OSError as error:
            busy = error.errno == errno.EADDRINUSE
            if not busy or time.monotonic() > deadline:
                cause = "the port is already in use" if busy else error.strerror
                raise Invalid(
                    f"Cannot listen on {settings.listen}: {cause}. "
                    "Set JOBROLL_LISTEN to another address, such as 127.0.0.1:8081."
                ) from None
        time.sleep(0.1)


def _allow_many_files() -> None:
    """Every executor holds a connection, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
