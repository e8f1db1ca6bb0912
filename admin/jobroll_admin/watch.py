"""Long polls: many requests wait, without threads, while one thread reads the database for all."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from jobroll_admin.errors import Unavailable

S = TypeVar("S")

LONGEST_WAIT_SECONDS = 60
# Of each kind of long poll. Any more are answered at once, and told to ask again in a second.
WAITER_LIMIT = 5000
RECENT_SECONDS = 1
# Long waits end together on multiples of this. Waking for each by itself takes twice the CPU.
TICK_SECONDS, LONG_WAIT_SECONDS = 0.25, 5

log = logging.getLogger(__name__)


class Watch(Generic[S]):
    """Calls `load` every so many seconds while anyone waits, and wakes those whom it satisfies."""

    def __init__(self, name: str, load: Callable[[], S], every: float) -> None:
        self._load = load
        self._every = every
        self._state: S | None = None
        self._loaded_at = 0.0
        self._waiters: dict[Callable[[], object], Callable[[S], bool]] = {}
        self._closed = False
        self._lock = threading.Lock()
        self._woken = threading.Event()
        threading.Thread(target=self._keep_loading, name=name, daemon=True).start()

    @property
    def has_room(self) -> bool:
        return not self._closed and len(self._waiters) < WAITER_LIMIT

    def conditions(self) -> list[Callable[[S], bool]]:
        """What is being waited for."""
        with self._lock:
            return list(self._waiters.values())

    def recent(self) -> S | None:
        """What was last loaded, if that is being kept up to date."""
        is_fresh = self._waiters and time.monotonic() - self._loaded_at < RECENT_SECONDS
        return self._state if is_fresh else None

    async def wait(self, ready: Callable[[S], bool], seconds: float) -> None:
        """Wait until the state is `ready`, the time is up, or the watch is closed."""
        done = asyncio.Event()
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, done.set)
        with self._lock:
            if not self._waiters:
                self._state = None
                self._woken.set()
            if self._closed or (self._state is not None and ready(self._state)):
                return
            self._waiters[wake] = ready
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(_deadline(min(seconds, LONGEST_WAIT_SECONDS))):
                    await done.wait()
        finally:
            with self._lock:
                del self._waiters[wake]

    def wake(self) -> None:
        """Load the state now."""
        if self._waiters:
            self._woken.set()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for wake in self._waiters:
                wake()
        self._woken.set()

    def _keep_loading(self) -> None:
        while not self._closed:
            with self._lock:
                pause = self._every if self._waiters else None
            self._woken.wait(pause)
            self._woken.clear()
            try:
                state = self._load()
            except Exception as error:
                if not isinstance(error, Unavailable):
                    log.exception("A long poll could not look for changes.")
                time.sleep(1)
                continue
            self._publish(state)

    def _publish(self, state: S) -> None:
        with self._lock:
            self._loaded_at = time.monotonic()
            if state != self._state:
                self._state = state
                for wake, ready in self._waiters.items():
                    if ready(state):
                        wake()


def _deadline(seconds: float) -> float:
    exact = asyncio.get_running_loop().time() + seconds
    return exact if seconds < LONG_WAIT_SECONDS else exact + -exact % TICK_SECONDS


class LongPoll(NamedTuple):
    """A request to hold back a reply that has nothing in it."""

    watch: Watch[Any]
    ready: Callable[[Any], bool]
    seconds: float
    reload: Callable[[], object] | None = None
    """Gives a newer reply, to send after the wait in place of the empty one."""

    async def wait(self) -> None:
        await self.watch.wait(self.ready, self.seconds)
