"""When a job is due. Pure arithmetic on epoch milliseconds: no clock and no database."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from jobroll_admin.errors import Invalid
from jobroll_admin.model.cron import ZonedCron, parse_cron
from jobroll_admin.model.zones import find_zone
from jobroll_admin.times import to_millis

# Nothing is due past this, which leaves room for any offset before `datetime` overflows.
_LATEST = to_millis(datetime(9999, 1, 1, tzinfo=UTC))
# Two schedules that share no due time in this many tries are taken to share none at all.
_MAX_NEAR_MISSES = 10_000


@dataclass(slots=True)
class _Grid:
    anchor: int
    step: int

    def first_from(self, moment: int) -> int:
        return moment + (self.anchor - moment) % self.step

    def count(self, start: int, end: int) -> int:
        return (end - self.first_from(start)) // self.step + 1


class Schedule:
    """A repeating pattern, limited by a start, an end and excluded dates."""

    __slots__ = ("_ends", "_last_answer", "_last_previous", "_pattern", "_starts")

    def __init__(self, pattern: ZonedCron | _Grid, windows: list[tuple[int, int]]) -> None:
        self._pattern = pattern
        self._starts = [start for start, _ in windows]
        self._ends = [end for _, end in windows]
        self._last_answer: tuple[int | None, int | None] = None, None
        self._last_previous: tuple[int | None, int | None] = None, None

    def next_after(self, moment: int) -> int | None:
        """The first due time strictly after `moment`, or None if there are no more."""
        # Jobs with the same schedule share this object, and all ask the same when they fire.
        asked, due = self._last_answer
        if asked != moment:
            due = self._first_from(moment + 1)
            self._last_answer = moment, due
        return due

    def previous(self, moment: int, guess: int = 0) -> int | None:
        """The last due time strictly before `moment`. A right `guess` saves the search."""
        asked, due = self._last_previous
        if asked != moment:
            is_right = self._first_from(guess) == guess and self._first_from(guess + 1) == moment
            due = guess if is_right else self._search_back(moment)
            self._last_previous = moment, due
        return due

    def _search_back(self, moment: int) -> int | None:
        span = 1000
        while not (found := self.tally(max(moment - span, 0), moment - 1, 1)[1]) and span < moment:
            span *= 8
        return found[0] if found else None

    def _first_from(self, moment: int) -> int | None:
        while (window := bisect_left(self._ends, moment)) < len(self._ends):
            due = self._pattern.first_from(max(moment, self._starts[window]))
            if due is None or due <= self._ends[window]:
                return due
            moment = due
        return None

    def between(self, start: int, end: int) -> Iterator[int]:
        """The due times from `start` to `end` inclusive, in order."""
        due = self.next_after(start - 1)
        while due is not None and due <= end:
            yield due
            due = self.next_after(due)

    def tally(self, start: int, end: int, keep: int) -> tuple[int, list[int]]:
        """How many due times `between` would give, and its last `keep`, without visiting all."""
        total = left = self._count(start, end)
        newest: list[int] = []
        # Halve the range until the `left` due times in it are all wanted.
        while left > (wanted := keep - len(newest)) > 0:
            middle = (start + end + 1) // 2
            if (later := self._count(middle, end)) >= wanted:
                start, left = middle, later
            else:
                newest[:0] = self.between(middle, end)
                end, left = middle - 1, left - later
        if wanted > 0:
            newest[:0] = self.between(start, end)
        return total, newest

    def can_meet(self, other: "Schedule", after: int) -> bool:
        """Whether the two share a due time later than `after`."""
        for _ in range(_MAX_NEAR_MISSES):
            ours = self.next_after(after)
            theirs = None if ours is None else other.next_after(ours - 1)
            if theirs is None:
                return False
            if theirs == ours:
                return True
            after = theirs - 1
        return False

    def _count(self, start: int, end: int) -> int:
        total = 0
        for window in range(bisect_left(self._ends, start), len(self._ends)):
            first, last = max(start, self._starts[window]), min(end, self._ends[window])
            if first > last:
                break
            total += self._pattern.count(first, last)
        return total


def build_schedule(
    *,
    timezone: str,
    cron: str | None = None,
    every: int | None = None,
    at: datetime | None = None,
    fixed_delay: int | None = None,
    starts_at: datetime | None = None,
    ends_at: datetime | None = None,
    exclude_dates: Iterable[date] = (),
) -> Schedule | None:
    """The schedule that a job's checked fields describe, or None if they fix no due times.

    `starts_at` and `ends_at` are inclusive, and `exclude_dates` are dates in `timezone`.
    """
    kinds = {"cron": cron, "every": every, "at": at, "fixed_delay": fixed_delay}
    if len(given := [kind for kind, value in kinds.items() if value is not None]) > 1:
        got = " and ".join(given)
        raise Invalid(f"Give at most one of cron, every, at and fixed_delay; got {got}.")
    zone = find_zone(timezone)
    start, end = _bounds(starts_at, ends_at)
    pattern: ZonedCron | _Grid
    if cron is not None:
        pattern = ZonedCron(parse_cron(cron), zone)
    elif every is not None:
        pattern = _Grid(start, every * 1000)
    elif at is not None:
        moment = to_millis(at)
        pattern, start, end = _Grid(moment, 1), max(start, moment), min(end, moment)
    else:
        return None
    return Schedule(pattern, _windows(start, end, exclude_dates, zone))


def first_allowed(
    moment: int,
    *,
    timezone: str,
    starts_at: datetime | None,
    ends_at: datetime | None,
    exclude_dates: Iterable[date],
) -> int | None:
    """The first instant from `moment` on at which a job with these fields may be due."""
    windows = _windows(*_bounds(starts_at, ends_at), exclude_dates, find_zone(timezone))
    return next((max(start, moment) for start, end in windows if end >= moment), None)


def _bounds(starts_at: datetime | None, ends_at: datetime | None) -> tuple[int, int]:
    start = to_millis(starts_at) if starts_at else 0
    return max(start, 0), min(to_millis(ends_at) if ends_at else _LATEST, _LATEST)


def _windows(
    start: int, end: int, excluded: Iterable[date], zone: ZoneInfo
) -> list[tuple[int, int]]:
    """What is left of an inclusive range once the excluded dates are cut out."""
    windows = []
    for day in sorted(day for day in excluded if day < date.max):
        windows.append((start, min(end, _midnight(day, zone) - 1)))
        start = max(start, _midnight(day + timedelta(days=1), zone))
    return [(first, last) for first, last in [*windows, (start, end)] if first <= last]


def _midnight(day: date, zone: ZoneInfo) -> int:
    return to_millis(datetime.combine(day, time(), zone))
