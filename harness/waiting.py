"""Waiting on conditions, and finding ports."""

import atexit
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import cycle
from typing import TypeVar

T = TypeVar("T")

# Below the ports that the kernel gives out.
BLOCKS = range(10_000, 32_000, 400)


def wait_for(condition: Callable[[], T | None], what: str = "", seconds: float = 60) -> T:
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {seconds} s for {what or condition}; last got {value!r}.")
        time.sleep(0.03)
    return value


def free_port() -> int:
    """A port that stays free while a server starts or restarts.

    One from the kernel would not: it may go to the next process that asks, or to a connection.
    """
    while True:
        port = next(_own_ports())
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


@cache
def _own_ports() -> Iterator[int]:
    """A process owns a block of ports for as long as it listens on the first of them."""
    for first in BLOCKS:
        with suppress(OSError):
            atexit.register(socket.create_server(("127.0.0.1", first)).close)
            return cycle(range(first + 1, first + BLOCKS.step))
    raise AssertionError("Every block of ports is in use.")
