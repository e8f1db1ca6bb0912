"""The long-lived event loop on which async handlers run, and the lifespan that is opened there.

Async clients, pools and locks work on one loop only, so all handlers share one. It is not the loop
that sends heartbeats, which no handler can therefore delay.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import os
import threading
from collections.abc import Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Any, TypeVar

from jobroll_executor.background import LoopThread, log
from jobroll_executor.handlers.execution import create_owned_task, running_on
from jobroll_executor.handlers.handler import Lifespan
from jobroll_executor.handlers.monitoring import describe

T = TypeVar("T")

# asyncio's default for `to_thread` is the number of cores plus four, too few for many runs at once.
# Threads are only started when they are needed.
MAX_THREADS = 256
WATCH_SECONDS = 0.3
LIFESPAN_EXIT_SECONDS = 5

_starting = threading.Lock()
_loops_by_pid: dict[int, asyncio.AbstractEventLoop] = {}


class HandlerLoop:
    """The application's loop if it gives one, or else a loop that lasts as long as the process."""

    def __init__(self, application_loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._loop = application_loop

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            self._loop = _process_loop()
        return self._loop

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """From another thread, run a coroutine with that thread's context, and wait for it."""

        async def settle() -> None:
            # The handler's own CancelledError or SystemExit must reach the caller as it is.
            try:
                outcome.set_result(await coroutine)
            except BaseException as error:
                outcome.set_exception(error)

        outcome = concurrent.futures.Future[T]()
        asyncio.run_coroutine_threadsafe(settle(), self.loop)
        return outcome.result()

    @contextlib.contextmanager
    def lifespan(self, factory: Lifespan) -> Iterator[None]:
        """From another thread, keep the factory's context manager open on the loop."""
        opened, closing = concurrent.futures.Future[None](), concurrent.futures.Future[None]()

        # One task enters and exits, as anyio's task groups and context variables require.
        async def keep_open() -> None:
            async with AsyncExitStack() as stack:
                if isinstance(manager := factory(), AbstractAsyncContextManager):
                    await stack.enter_async_context(manager)
                else:
                    stack.enter_context(manager)
                opened.set_result(None)
                await asyncio.shield(asyncio.wrap_future(closing))

        def log_failure(closed: concurrent.futures.Future[None]) -> None:
            # This comes before the stop if the lifespan holds a task group, and a task fails.
            if not closed.cancelled() and (error := closed.exception()):
                log.error("The lifespan ended with an error.", exc_info=error)

        closed = asyncio.run_coroutine_threadsafe(keep_open(), self.loop)
        concurrent.futures.wait([opened, closed], return_when=concurrent.futures.FIRST_COMPLETED)
        if not opened.done():
            closed.result()
        closed.add_done_callback(log_failure)
        try:
            yield
        finally:
            closing.set_result(None)
            concurrent.futures.wait([closed], LIFESPAN_EXIT_SECONDS)
            if not closed.done():
                log.error("The lifespan did not close within %d s.", LIFESPAN_EXIT_SECONDS)

    async def watch(self) -> None:
        """From another loop, check once that this one responds, and name any run that blocks it."""
        await asyncio.sleep(WATCH_SECONDS)
        if self._loop is None or not self._loop.is_running():
            return
        answered, suspect = threading.Event(), running_on(self._loop)
        if suspect is None or suspect.has_blocked_loop:
            return
        self._loop.call_soon_threadsafe(answered.set)
        await asyncio.sleep(WATCH_SECONDS)
        if not answered.is_set() and running_on(self._loop) is suspect:
            suspect.has_blocked_loop = True
            warning = (
                f"Handler {suspect.run.assignment.handler!r} is blocking the event loop that async "
                f"handlers share, in {describe(suspect.run)}. Await the slow call, or give the "
                f"handler own_loop=True or process=True. It is at:\n{suspect.stack()}"
            )
            suspect.write(warning)
            log.warning("%s", warning.rstrip())


def _process_loop() -> asyncio.AbstractEventLoop:
    """It is never closed, so that a module's client still works after a stop and a new start."""
    with _starting:
        if os.getpid() not in _loops_by_pid:  # A forked child has none of its parent's threads.
            loop = contextvars.Context().run(LoopThread, "jobroll-async-handlers").loop
            loop.set_default_executor(concurrent.futures.ThreadPoolExecutor(MAX_THREADS))
            loop.set_task_factory(create_owned_task)
            _loops_by_pid[os.getpid()] = loop
        return _loops_by_pid[os.getpid()]
