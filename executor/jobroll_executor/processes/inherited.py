"""Makes a forked run begin and end as a freshly started program would."""

import atexit
import concurrent.futures.thread
import contextlib
import io
import logging
import logging.handlers
import queue
import random
import sys
import threading
from collections.abc import Iterable
from types import SimpleNamespace
from typing import IO, Any

from jobroll_executor.handlers import monitoring
from jobroll_executor.handlers.masking import instances_of, listener_of


class Inherited:
    """What runs inherit from the application. Create it once, in the fork server."""

    def __init__(self) -> None:
        # The worker's exit hooks may delete its files or close its connections, so they run only
        # when it exits. `multiprocessing` does the same from Python 3.13 on.
        atexit._clear()
        # The thread that forked may belong to a pool, as under `async with`, and would wait for
        # itself at exit. Recent releases of Python clear this list themselves.
        concurrent.futures.thread._threads_queues.clear()  # type: ignore[attr-defined]
        for handler in instances_of(logging.Handler):
            _detach_from_worker(handler)
        self._files = buffered_files()
        self._generators = instances_of(random.Random)
        self._numpy = sys.modules.get("numpy.random")
        self._bit_generators: list[Any] = []
        if self._numpy:
            self._bit_generators = instances_of(self._numpy.BitGenerator)

    def begin_run(self) -> None:
        """Without new seeds, every run would draw the same random numbers."""
        for generator in self._generators:
            generator.seed()
        for bit_generator in self._bit_generators:
            bit_generator.state = type(bit_generator)().state
        if self._numpy:
            self._numpy.seed()
        monitoring.reconnect_after_fork()

    def end_run(self) -> None:
        """The interpreter's own steps at exit, which a forked child leaves out."""
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        logging.shutdown()
        monitoring.flush()
        flush(self._files)


def buffered_files() -> list[IO[Any]]:
    """The open files that may hold text or bytes that are not yet written."""
    files: list[Any] = [*instances_of(io.BufferedWriter), *instances_of(io.BufferedRandom)]
    # Flushing a file that is open for reading would wait for any thread that is reading it.
    return files + [each for each in instances_of(io.TextIOWrapper) if each.buffer in files]


def flush(files: Iterable[IO[Any]]) -> None:
    for file in files:
        with contextlib.suppress(AttributeError, OSError, ValueError):  # It is closed, or None.
            file.flush()


def _detach_from_worker(handler: logging.Handler) -> None:
    if isinstance(handler, logging.handlers.BufferingHandler):
        handler.buffer.clear()  # The worker will write these records, and every run would too.
    if (
        isinstance(handler, logging.handlers.QueueHandler)
        and isinstance(handler.queue, queue.Queue | queue.SimpleQueue)
        and (listener := listener_of(handler))
    ):
        # The listener's thread did not survive the fork, so records go straight to its handlers.
        handler.queue = SimpleNamespace(put_nowait=listener.handle)
