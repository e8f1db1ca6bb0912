"""Time zones from the `tzdata` package, the one source of rules for the admin and its workers.

`zoneinfo.ZoneInfo(name)` prefers the operating system's files, which differ in age from one machine
to the next. Its search path is left alone, because it also belongs to the host application.
"""

from collections.abc import Callable
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError


class PackagedZone(ZoneInfo):
    def __reduce__(self) -> tuple[Callable[[str], ZoneInfo], tuple[str]]:
        """A plain ZoneInfo that was read from a file can be neither pickled nor copied."""
        return load_zone, (self.key,)


@cache
def load_zone(name: str) -> ZoneInfo:
    """The zone with exactly this IANA name."""
    if name not in zone_names():
        raise ZoneInfoNotFoundError(f"The tzdata package has no time zone named {name!r}.")
    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return PackagedZone.from_file(file, key=name)


@cache
def zone_names() -> frozenset[str]:
    return frozenset(files("tzdata").joinpath("zones").read_text().split())
