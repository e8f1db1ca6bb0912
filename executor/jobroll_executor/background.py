"""Event loops on threads of their own, and the habits of the tasks that run for ever on them."""

import asyncio
import contextlib
import contextvars
import logging
import random
import threading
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
            runner.run(self._closing.wait())


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    """Wait until the event is set, or the time has passed."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def repeat(
    what: str, step: Callable[[], Awaitable[None]], level: int = logging.ERROR
) -> None:
    """Take a step again and again, pausing after a failure and logging each new cause once."""
    pause, causes = FIRST_PAUSE, set[str]()
    while True:
        try:
            await step()
        except Exception as error:
            if str(error) not in causes:
                causes.add(str(error))
                unforeseen = not isinstance(error, JobrollError)
                log.log(level, "Cannot %s yet. %s", what, error, exc_info=unforeseen)
            asked = error.retry_after if isinstance(error, AdminError) else 0
            await asyncio.sleep(max(asked, random.uniform(pause / 2, pause)))
            pause = min(pause * 2, LONGEST_PAUSE)
        else:
            if causes:
                log.info("Able to %s again.", what)
            pause, causes = FIRST_PAUSE, set()
