"""Runs a service beside ordinary blocking code, and ties it to the life of the process."""

import concurrent.futures.thread  # noqa: F401 - its exit hook must be registered before ours
import contextlib
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator

from jobroll_executor.background import LoopThread
from jobroll_executor.errors import JobrollError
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
        with contextlib.ExitStack() as resources:
            processes = None
            if setup.options.scripts or any(each.process for each in setup.handlers.values()):
                processes = resources.enter_context(contextlib.closing(Processes(setup.handlers)))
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


@contextlib.contextmanager
def as_main_program(current: Callable[[], ServiceThread | None]) -> Iterator[threading.Event]:
    """Log to the console, unless the application has set up logging, and take the signals.

    SIGTERM or Ctrl-C sets the event, and a further Ctrl-C ends the grace.
    """
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    requested = threading.Event()

    def on_signal(number: int, frame: object) -> None:
        if requested.is_set() and number == signal.SIGINT and (service := current()):
            service.skip_grace()
        requested.set()

    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGTERM, signal.SIGINT:
                restore.callback(signal.signal, number, signal.signal(number, on_signal))
        yield requested


def _stop_all() -> None:
    for service in list(_running):
        if service.pid == os.getpid():
            service.stop(exiting=True)


# `atexit` would be too late: by then thread pools refuse work, and without them neither a name
# lookup nor many a handler can finish. This is the hook that the pools themselves use.
threading._register_atexit(_stop_all)  # type: ignore[attr-defined]
