"""Background work that repeats one pass, outlives any error, and can say how it is doing."""

import logging
import threading
import time
from collections.abc import Callable, Iterable

from jobroll_admin.errors import Unavailable

RETRY_SECONDS = 0.5
STOP_SECONDS = 3

log = logging.getLogger(__name__)


class Status:
    """What is wrong with one piece of background work. Each kind of failure is logged once."""

    def __init__(self, name: str, stuck_after: float) -> None:
        self.name = name
        self.stuck_after = stuck_after
        self.problem: str | None = None

    @property
    def stuck(self) -> str:
        return f"The {self.name} has been stuck for over {self.stuck_after:g} s."

    def note_success(self) -> None:
        if self.problem:
            log.info("The %s is working again.", self.name)
        self.problem = None

    def note_failure(self, error: BaseException) -> None:
        expected = isinstance(error, Unavailable)
        problem = f"The {self.name} is failing: {error if expected else type(error).__name__}"
        if problem != self.problem:
            log.error("%s", problem, exc_info=None if expected else error)
        self.problem = problem


class Loop:
    """A thread of its own, for work that must begin the moment that it is woken."""

    def __init__(
        self,
        name: str,
        run_once: Callable[[], float],
        stuck_after: float = 600,
        woken: threading.Event | None = None,
    ) -> None:
        """`run_once` returns the seconds to wait before the next pass, unless it is `woken`."""
        self._run_once = run_once
        self._status = Status(name, stuck_after)
        self._busy_since: float | None = None
        self._stopping = False
        self._woken = woken or threading.Event()
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    @property
    def problem(self) -> str | None:
        busy_since = self._busy_since
        if busy_since and time.monotonic() - busy_since > self._status.stuck_after:
            return self._status.stuck
        return self._status.problem

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """Let the current pass finish."""
        self._stopping = True
        self.wake()
        self._thread.join(STOP_SECONDS)

    def _run(self) -> None:
        while not self._stopping:
            self._busy_since = time.monotonic()
            try:
                pause = self._run_once()
            except Exception as error:
                self._status.note_failure(error)
                time.sleep(RETRY_SECONDS)
                continue
            self._status.note_success()
            self._busy_since = None
            self._woken.wait(pause)
            self._woken.clear()


def first_problem(loops: Iterable[Loop]) -> str | None:
    return next(filter(None, (loop.problem for loop in loops)), None)
