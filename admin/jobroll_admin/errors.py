"""What services raise. Each edge turns these into its own kind of reply."""

from jobroll_admin.phrases import Phrase, _, verbatim
from jobroll_executor.errors import JobrollError


class Refusal(JobrollError):
    """The request cannot be carried out, and nothing has changed."""

    status = 400

    def __init__(self, message: str | Phrase = "") -> None:
        """Give a phrase if the console may show it. Plain text stays in English."""
        super().__init__(str(message))
        self.phrase = message if isinstance(message, Phrase) else verbatim(message)


class Invalid(Refusal, ValueError):
    """The input is wrong. As a ValueError, it may be raised inside a pydantic validator."""


class Unauthenticated(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class TooSlow(Refusal):
    status = 408


class Conflict(Refusal):
    status = 409


class Overtaken(Conflict):
    """Someone else changed it between the caller's reading and writing."""

    def __init__(self) -> None:
        super().__init__(_("Someone else saved at the same moment. Save again."))


class Gone(Refusal):
    status = 410


class TooLarge(Refusal):
    status = 413


class TooMany(Refusal):
    status = 429


class Unavailable(JobrollError):
    """The database did not answer in time. The call is worth repeating."""

    status = 503
