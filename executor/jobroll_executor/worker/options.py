"""An executor's settings, checked when it is created."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass

from jobroll_executor.credentials import is_http_url
from jobroll_executor.errors import JobrollError

NAME_LIMIT = 255
DEFAULT_HEARTBEAT_SECONDS = 30


@dataclass(frozen=True)
class Options:
    app: str
    host: str | None
    port: int | None
    address: str | None
    metadata: Mapping[str, str]
    concurrency: int
    grace: float
    pull: bool
    scripts: bool
    program: str
    gains_commands: bool = False
    """Commands may be added while it runs, so it needs the fork server even if it has none yet."""

    def __post_init__(self) -> None:
        if not (type(self.concurrency) is int and self.concurrency >= 1):
            raise _bad("concurrency", "a whole number, 1 or more", self.concurrency)
        if not (isinstance(self.grace, int | float) and self.grace >= 0):
            raise _bad("grace", "0 or more seconds", self.grace)
        if not (self.port is None or (type(self.port) is int and 0 <= self.port <= 65535)):
            raise _bad("port", "a number from 0 to 65535", self.port)
        if self.address and not is_http_url(self.address):
            raise _bad("address", "a URL like http://10.0.0.5:9999/", self.address)
        # Text such as "false" from an environment variable would otherwise switch these on.
        for name, value in ("pull", self.pull), ("scripts", self.scripts):
            if not isinstance(value, bool):
                raise _bad(name, "True or False", value)
        if self.pull and (self.host or self.port or self.address):
            raise JobrollError(
                "With pull=True no port is opened: leave out host, port and address."
            )


def checked_name(what: str, name: object) -> str:
    text = name.strip() if isinstance(name, str) else ""
    if not (0 < len(text) <= NAME_LIMIT and text.isprintable()):
        raise _bad(what, f"1 to {NAME_LIMIT} printable characters", name)
    return text


def heartbeat_seconds() -> float:
    text = os.environ.get("JOBROLL_HEARTBEAT_SECONDS", "").strip()
    try:
        seconds = float(text or DEFAULT_HEARTBEAT_SECONDS)
    except ValueError:
        seconds = 0
    if not 0 < seconds < math.inf:
        raise _bad("JOBROLL_HEARTBEAT_SECONDS", "a number of seconds above 0", text)
    return seconds


def _bad(name: str, expected: str, value: object) -> JobrollError:
    return JobrollError(f"{name} must be {expected}; got {value!r}.")
