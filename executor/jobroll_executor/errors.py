"""Jobroll's exceptions."""

import math
from collections.abc import Sequence
from datetime import timedelta
from typing import Any


class JobrollError(Exception):
    """Something went wrong for a reason that the message gives in a user's terms."""

    handles: Sequence[Any] = ()
    """If it came from `enqueue_many`, the handles of the calls that were stored before it."""


class Fail(JobrollError):
    """Raised by a handler to fail its run for good, whatever retries the job has left."""


class Retry(JobrollError):
    """Raised by a handler to fail this attempt and say how many seconds to wait for the next."""

    def __init__(self, message: str = "", *, after: float | timedelta | None = None) -> None:
        super().__init__(message or "The handler asked for a retry.")
        self.after = None if after is None else as_seconds("after", after)


class Snooze(JobrollError):
    """Raised by a handler to be run again after some seconds. It spends none of the retries."""

    def __init__(self, seconds: float | timedelta, message: str = "") -> None:
        super().__init__(seconds, message)
        self.seconds = as_seconds("A snooze", seconds)
        self.message = message

    def __str__(self) -> str:
        return f"Snoozed for {self.seconds:g} s. {self.message}".rstrip()


class BadArguments(JobrollError, TypeError, ValueError):
    """A call of a task has arguments or options that do not fit, and was not stored."""


class TaskFailed(JobrollError):
    """A call of a task ended without a result. `state` and `message` are those of its last run."""

    def __init__(self, call_id: int, task: str, state: str, message: str) -> None:
        super().__init__(call_id, task, state, message)
        self.id, self.task, self.state, self.message = call_id, task, state, message

    def __str__(self) -> str:
        return f"Call {self.id} of {self.task} ended as {self.state}. {self.message}".rstrip()


class Interrupted(BaseException):
    """Raised inside a handler that is still running 5 s after a kill or a timeout.

    Like KeyboardInterrupt, it passes through `except Exception`.
    """


class NoExecutor(JobrollError, LookupError):
    """The registry has no executor to pick."""


class AdminError(JobrollError):
    """A call to the admin failed. `status` is HTTP's, or None if no node gave a usable answer."""

    def __init__(self, message: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


def as_seconds(name: str, value: float | timedelta, error: type[ValueError] = ValueError) -> float:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    try:
        if 0 <= seconds < math.inf:
            return float(seconds)
    except TypeError:
        pass
    raise error(f"{name} must be 0 or more seconds; got {value!r}")
