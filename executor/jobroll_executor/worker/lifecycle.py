"""Runs a service beside ordinary blocking code, and ties it to the life of the process."""

import concurrent.futures.thread  # noqa: F401 - its exit hook must be registered before ours
import contextlib
import inspect
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jobroll_executor.background import LoopThread
from jobroll_executor.errors import JobrollError
from jobroll_executor.handlers.handler import Handler
from jobroll_executor.handlers.masking import ConsoleHandler
from jobroll_executor.handlers.monitoring import remember_sentry_scope
from jobroll_executor.processes import signals
from jobroll_executor.processes.parent import Processes
from jobroll_executor.worker.service import Service, Setup

_running: set["ServiceThread"] = set()


class ServiceThread:
    """An executor from one start to its stop. Creating it starts it, on a thread of its own."""

    def __init__(self, setup: Setup) -> None:
        async def start() -> Service:
            service = Service(setup, processes)
            try:
                await service.start()
            except BaseException:
                await service.close()
                raise
            return service

        self.pid = os.getpid()
        self.stopped = threading.Event()
        self._stopping = threading.Lock()
        remember_sentry_scope()
        with contextlib.ExitStack() as resources:
            processes = None
            forks = setup.options.scripts or setup.options.gains_commands
            if forks or any(each.process for each in setup.handlers.values()):
                processes = resources.enter_context(contextlib.closing(Processes(setup.handlers)))
            resources.enter_context(signals.serving())
            if setup.lifespan:
                resources.enter_context(setup.handler_loop.lifespan(setup.lifespan))
            self._thread = resources.enter_context(contextlib.closing(LoopThread("jobroll")))
            self._service = self._thread.call(start())
            self._resources = resources.pop_all()
        _running.add(self)

    @property
    def address(self) -> str | None:
        return self._service.heartbeat.address or None

    def raise_if_refused(self) -> None:
        if self._service.refusal:
            raise JobrollError(self._service.refusal)

    def replace_jobs(self, handlers: Mapping[str, Handler], jobs: list[dict[str, Any]]) -> bool:
        """Raises if the admin refuses them. False if the executor is stopping."""
        with self._stopping:
            if not self.stopped.is_set():
                self._thread.call(self._service.replace_jobs(handlers, jobs))
            return not self.stopped.is_set()

    def skip_grace(self) -> None:
        with contextlib.suppress(RuntimeError):  # It has just stopped.
            self._thread.loop.call_soon_threadsafe(self._service.skip_grace.set)

    def stop(self, exiting: bool) -> None:
        """`exiting` means that the process ends next, and with it any thread that is stuck."""
        with self._stopping:
            if self.stopped.is_set():
                return
            try:
                with self._resources:
                    self._thread.call(self._service.stop(exiting))
            finally:
                _running.discard(self)
                self.stopped.set()


def refuse_monkey_patching() -> None:
    """Greenlets would all share one event loop, and gevent's sockets work in one thread only."""
    has_green_sockets = socket.socket.__module__.startswith(("gevent.", "eventlet."))
    if has_green_sockets or not inspect.isbuiltin(threading.get_ident):
        raise JobrollError(
            "An executor cannot run in this process, because gevent or eventlet has patched its "
            "threads or sockets. Run it with `jobroll worker MODULE`, from a module that does not "
            "import the patching."
        )


@contextlib.contextmanager
def as_main_program(current: Callable[[], ServiceThread | None]) -> Iterator[threading.Event]:
    """Log to the console, unless the application has set up logging, and handle the signals.

    SIGTERM or Ctrl-C sets the event, and a further Ctrl-C ends the grace.
    """
    line = "%(asctime)s %(levelname)s %(message)s"
    logging.basicConfig(level=logging.INFO, format=line, handlers=[ConsoleHandler()])
    requested = threading.Event()

    def on_signal(number: int) -> None:
        if requested.is_set() and number == signal.SIGINT:
            if not (service := current()):
                raise KeyboardInterrupt  # It is still starting, perhaps stuck in its lifespan.
            service.skip_grace()
        requested.set()

    is_main = threading.current_thread() is threading.main_thread()
    with signals.handling([signal.SIGTERM, signal.SIGINT] if is_main else [], on_signal):
        yield requested


def _stop_all() -> None:
    for service in list(_running):
        if service.pid == os.getpid():
            service.stop(exiting=True)


# `atexit` would be too late: by then thread pools refuse work, and name lookups and many handlers
# need one. This is the hook that the pools themselves use.
threading._register_atexit(_stop_all)  # type: ignore[attr-defined]
