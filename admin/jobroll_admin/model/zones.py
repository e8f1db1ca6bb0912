"""Time zones: finding one by name, and cutting its time into spans with no clock change."""

from bisect import bisect_left
from datetime import datetime
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from jobroll_admin.errors import Invalid
from jobroll_admin.phrases import _
from jobroll_executor.zones import load_zone, zone_names

DAY_SECONDS = 86400
# Clock changes are looked up for this many seconds at a time.
_BLOCK = 128 * DAY_SECONDS


@lru_cache(maxsize=2048)
def find_zone(name: str) -> ZoneInfo:
    """The zone of this IANA name, in any letter case. Its `key` is the proper spelling."""
    typed = "_".join(name.split()).lower()
    if typed in _names():
        return load_zone(_names()[typed])
    # Etc/GMT+8 is eight hours *behind* UTC, so a name with digits is never a helpful guess.
    places = {key: full for key, full in _names().items() if not any(map(str.isdigit, key))}
    places = {key.rpartition("/")[2]: full for key, full in places.items()} | places
    nearest = get_close_matches(typed[:64], places, n=1, cutoff=0.8)
    fix = _('use one like "Asia/Shanghai"')
    if nearest:
        fix = _('did you mean "%(name)s"?', name=places[nearest[0]])
    raise Invalid(
        _(
            '%(field)s "%(name)s" is not an IANA name; %(fix)s',
            field="timezone",
            name=name.strip()[:64],
            fix=fix,
        )
    )


@cache
def _names() -> dict[str, str]:
    return {name.lower(): name for name in sorted(zone_names())}


class Span(NamedTuple):
    """A stretch of time, up to the epoch second `stop`, in which the clock runs evenly."""

    stop: int
    offset: int
    jump: int
    """How far the clock has just jumped, for as long after the change as the jump; otherwise 0."""


def span_at(zone: ZoneInfo, second: int) -> Span:
    for span in _spans(zone, second // _BLOCK):
        if second < span.stop:
            break
    return span


@lru_cache(maxsize=16384)
def _spans(zone: ZoneInfo, block: int) -> list[Span]:
    # zoneinfo does not list its changes, so look once a day: no two are closer than that. Start a
    # day early, since the last block's change may reach into this one.
    start, stop = block * _BLOCK - DAY_SECONDS, (block + 1) * _BLOCK
    spans, before = [], _offset_at(zone, start)
    for day in range(start, stop, DAY_SECONDS):
        if (after := _offset_at(zone, day + DAY_SECONDS)) != before:
            change, jump = _change_within(zone, day), after - before
            spans += [Span(change, before, 0), Span(change + abs(jump), after, jump)]
            before = after
    return [*spans, Span(stop, before, 0)]


def _change_within(zone: ZoneInfo, day: int) -> int:
    before = _offset_at(zone, day)
    seconds = range(day, day + DAY_SECONDS)
    return day + bisect_left(seconds, True, key=lambda second: _offset_at(zone, second) != before)


def _offset_at(zone: ZoneInfo, second: int) -> int:
    offset = datetime.fromtimestamp(second, zone).utcoffset()
    assert offset is not None
    return int(offset.total_seconds())
