"""Asking the admin again and again, through any short outage, until something has happened."""

import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TypeVar

from jobroll_executor.calls.policy import Answer
from jobroll_executor.errors import AdminError

T = TypeVar("T")

FIRST_PAUSE = 0.02
LONGEST_PAUSE = 1
# Below the 30 or 60 s after which proxies commonly give up on a silent request.
LONGEST_WAIT = 25
# How long polling goes on while no node answers: enough for a restart or a failover.
OUTAGE_SECONDS = 300


def poll(ask: Callable[[float], Answer[T]], timeout: float | None) -> Iterator[T]:
    """Yield `ask`'s answers until the timeout. It is told how long a long poll may be held."""
    pace = _Pace(timeout)
    while True:
        try:
            answer = ask(pace.begin())
        except AdminError as error:
            pace.failed(error)
        else:
            pace.answered(answer.retry_after)
            yield answer.body
        if (pause := pace.pause()) is None:
            return
        time.sleep(pause)


async def poll_async(
    ask: Callable[[float], Awaitable[Answer[T]]], timeout: float | None
) -> AsyncIterator[T]:
    import asyncio  # Slow to import, and blocking programs have no need of it.

    pace = _Pace(timeout)
    while True:
        try:
            answer = await ask(pace.begin())
        except AdminError as error:
            pace.failed(error)
        else:
            pace.answered(answer.retry_after)
            yield answer.body
        if (pause := pace.pause()) is None:
            return
        await asyncio.sleep(pause)


class _Pace:
    """Requests start at growing intervals, so one that was held long is followed at once."""

    def __init__(self, timeout: float | None) -> None:
        self._asked_at = self._answered_at = time.monotonic()
        self._deadline = self._asked_at + (math.inf if timeout is None else timeout)
        self._interval = FIRST_PAUSE
        self._retry_after = 0.0

    def begin(self) -> float:
        self._asked_at = time.monotonic()
        return round(max(0, min(self._deadline - self._asked_at, LONGEST_WAIT)), 3)

    def answered(self, retry_after: float) -> None:
        self._answered_at, self._retry_after = time.monotonic(), retry_after

    def failed(self, error: AdminError) -> None:
        if error.status or time.monotonic() > self._answered_at + OUTAGE_SECONDS:
            raise error
        self._retry_after = error.retry_after

    def pause(self) -> float | None:
        """Seconds until the next request, or None if the time is up."""
        now = time.monotonic()
        if now >= self._deadline:
            return None
        pause = max(self._asked_at + self._interval - now, self._retry_after)
        self._interval = min(self._interval * 1.5, LONGEST_PAUSE)
        return min(pause, self._deadline - now)
