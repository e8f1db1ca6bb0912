"""Long polls: many requests wait while one thread looks at the database for them all."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from jobroll_admin.errors import Unavailable

S = TypeVar("S")

LONGEST_WAIT_SECONDS = 60

log = logging.getLogger(__name__)


class Watch(Generic[S]):
    """The server cannot tell when a client gives up, so a waiter holds its thread to the end.

    `places` keeps them from taking the threads that heartbeats need.
    """

    def __init__(self, name: str, look: Callable[[], S], every: float, places: int) -> None:
        self._look = look
        self._every = every
        self._places = places
        self._seen: S | None = None
        self._waiters = 0
        self._closed = False
        self._changed = threading.Condition()
        self._woken = threading.Event()
        threading.Thread(target=self._keep_looking, name=name, daemon=True).start()

    def wait(self, ready: Callable[[S], bool], seconds: float) -> bool:
        """Wait until something seen from now on is `ready`, or the time is up.

        Returns False at once if there is no place: the client should ask again in a second.
        """
        deadline = time.monotonic() + min(seconds, LONGEST_WAIT_SECONDS)
        with self._changed:
            if self._closed or self._waiters >= self._places:
                return False
            self._waiters += 1
            if self._waiters == 1:
                self._seen = None
                self._woken.set()
            try:
                self._changed.wait_for(
                    lambda: self._closed or (self._seen is not None and ready(self._seen)),
                    deadline - time.monotonic(),
                )
            finally:
                self._waiters -= 1
        return True

    def wake(self) -> None:
        """Look now."""
        if self._waiters:
            self._woken.set()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._woken.set()

    def _keep_looking(self) -> None:
        while not self._closed:
            self._woken.wait(self._every if self._waiters else None)
            self._woken.clear()
            try:
                seen = self._look()
            except Exception as error:
                if not isinstance(error, Unavailable):
                    log.exception("A long poll could not look for changes.")
                time.sleep(1)
                continue
            with self._changed:
                if seen != self._seen:
                    self._seen = seen
                    self._changed.notify_all()
