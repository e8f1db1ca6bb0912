"""What the program of each task queue shares. It needs only the standard library.

A program is given `work`, or one of the PHASES, in which it enqueues that range of numbers. Its
task takes a number, calls `ran` and returns the number.
"""

import mmap
import sys
import time
from collections.abc import Callable
from pathlib import Path

PHASES = {"single": range(3000), "bulk": range(3000, 30_000), "idle": range(30_000, 30_200)}
CALLS = PHASES["idle"].stop
LIST_LENGTH = 1000
IDLE_SECONDS = 0.03


def open_times(path: Path) -> "memoryview[float]":
    """A time for each call, shared between processes at no more cost than a list."""
    with path.open("a+b") as file:
        file.truncate(8 * (CALLS + 1))
        return memoryview(mmap.mmap(file.fileno(), 0)).cast("d")


def recorder() -> Callable[[int], int]:
    times = open_times(Path("ran"))

    def ran(number: int) -> int:
        times[number] = time.time()
        return number

    return ran


def produce(one: Callable[[int], object], many: Callable[[range], object] | None = None) -> None:
    """Prints the calls a second. Without `many`, the bulk is sent one at a time too."""
    phase, sent = sys.argv[1], open_times(Path("sent"))
    numbers = PHASES[phase]
    one(CALLS)  # The first call connects, and is left out.
    began = time.perf_counter()
    if phase == "bulk" and many:
        for start in range(0, len(numbers), LIST_LENGTH):
            many(numbers[start : start + LIST_LENGTH])
    else:
        for number in numbers:
            if phase == "idle":
                time.sleep(IDLE_SECONDS)
            sent[number] = time.time()
            one(number)
    sys.stdout.write(str(len(numbers) / (time.perf_counter() - began)))
