"""Waiting, pacing and percentiles."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from bench.errors import BenchError

T = TypeVar("T")


async def sleep_until(moment: float) -> None:
    await asyncio.sleep(max(moment - time.time(), 0))


async def until(
    what: str, condition: Callable[[], Awaitable[object]], *, every: float = 0.05
) -> None:
    try:
        async with asyncio.timeout(120):
            while not await condition():
                await asyncio.sleep(every)
    except TimeoutError:
        raise BenchError(f"gave up waiting for {what}") from None


async def each(items: Iterable[T], work: Callable[[T], Awaitable[object]], lanes: int) -> None:
    """Do `work` for every item, `lanes` at a time."""
    remaining = iter(items)

    async def lane() -> None:
        for item in remaining:
            await work(item)

    try:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(lanes):
                tasks.create_task(lane())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def seconds_for(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


def percentile(values: Iterable[float], percent: float) -> float:
    """By nearest rank, so that the result is a value that was seen."""
    ordered = sorted(values)
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]
