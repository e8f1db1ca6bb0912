"""Event loops on threads of their own, and helpers for the tasks that run for ever on them."""

import asyncio
import contextlib
import contextvars
import logging
import random
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from jobroll_executor.errors import AdminError, JobrollError

T = TypeVar("T")

log = logging.getLogger("jobroll")

FIRST_PAUSE = 0.1
# Far below a lease, so that a worker is back in touch well before a returning admin sweeps.
LONGEST_PAUSE = 2.0


class LoopThread:
    def __init__(self, name: str) -> None:
        self.loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        # A daemon, so that a handler which never yields cannot keep the process alive.
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the loop and wait for it."""
        submit = asyncio.run_coroutine_threadsafe
        return contextvars.Context().run(submit, coroutine, self.loop).result()

    def close(self) -> None:
        """Cancel whatever still runs there."""
        self.loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(timeout=1)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            while not self._closing.is_set():
                # A handler's task may raise SystemExit or stop the loop, which others still need.
                with contextlib.suppress(BaseException):
                    runner.get_loop().run_until_complete(self._closing.wait())


class BatchedCalls:
    """`call_soon_threadsafe` that wakes the loop once for a burst of calls, and not for each.

    Waking a loop is a system call, and costs more than the rest of an empty run.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._calls: deque[tuple[Callable[..., object], tuple[object, ...]]] = deque()
        self._is_waking = False

    def call_soon(self, function: Callable[..., object], *arguments: object) -> None:
        """Raises RuntimeError if the loop is closed."""
        self._calls.append((function, arguments))
        if not self._is_waking or self._loop.is_closed():
            self._is_waking = True
            self._loop.call_soon_threadsafe(self._schedule_all)

    def _schedule_all(self) -> None:
        self._is_waking = False
        while self._calls:
            function, arguments = self._calls.popleft()
            self._loop.call_soon(function, *arguments)


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    """Wait until the event is set, or the time has passed."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


class Backoff:
    """Growing pauses between tries at `what`. Each new cause of failure is logged once."""

    def __init__(self, what: str, level: int) -> None:
        self._what, self._level = what, level
        self._pause = FIRST_PAUSE
        self._causes: set[str] = set()

    def failed(self, error: Exception) -> float:
        """Returns the seconds to wait before the next try."""
        if str(error) not in self._causes:
            self._causes.add(str(error))
            traceback = None if isinstance(error, JobrollError) else error
            log.log(self._level, "Cannot %s yet. %s", self._what, error, exc_info=traceback)
        asked = error.retry_after if isinstance(error, AdminError) else 0
        pause, self._pause = self._pause, min(self._pause * 2, LONGEST_PAUSE)
        return max(asked, random.uniform(pause / 2, pause))

    def succeeded(self) -> None:
        if self._causes:
            log.info("Able to %s again.", self._what)
        self._pause = FIRST_PAUSE
        self._causes.clear()


async def repeat(
    what: str, step: Callable[[], Awaitable[None]], level: int = logging.ERROR
) -> None:
    """Take a step again and again, pausing after each failure."""
    backoff = Backoff(what, level)
    while True:
        try:
            await step()
        except Exception as error:
            await asyncio.sleep(backoff.failed(error))
        else:
            backoff.succeeded()
