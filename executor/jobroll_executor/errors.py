"""Jobroll's exceptions."""

import math
from datetime import timedelta


class JobrollError(Exception):
    """Something went wrong for a reason that the message gives in a user's terms."""


class Fail(JobrollError):
    """Raised by a handler to fail its run for good, whatever retries the job has left."""


class Retry(JobrollError):
    """Raised by a handler to fail this attempt and say how many seconds to wait for the next."""

    def __init__(self, message: str = "", *, after: float | timedelta | None = None) -> None:
        super().__init__(message or "The handler asked for a retry.")
        self.after = after.total_seconds() if isinstance(after, timedelta) else after
        if self.after is not None and not 0 <= self.after < math.inf:
            raise ValueError(f"after must be 0 or more seconds; got {after!r}")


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
