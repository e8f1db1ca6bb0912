"""Which days an expression allows. Days count from 1970-01-01, and weekdays from Sunday, 0."""

import calendar
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import MAXYEAR, date
from functools import cache, lru_cache
from typing import NamedTuple

SUNDAY, SATURDAY = 0, 6

_EPOCH = date(1970, 1, 1).toordinal()
# The rarest day, 29 February on a given weekday, is at most this many years away.
_LONGEST_WAIT = 40


class Month(NamedTuple):
    length: int
    first_weekday: int

    def weekday(self, day: int) -> int:
        return (self.first_weekday + day - 1) % 7

    def days_on(self, weekday: int) -> range:
        return range((weekday - self.first_weekday) % 7 + 1, self.length + 1, 7)

    def nearest_workday(self, day: int) -> int:
        """The closest Monday to Friday, without leaving the month."""
        if self.weekday(day) == SATURDAY:
            return day + 2 if day == 1 else day - 1
        if self.weekday(day) == SUNDAY:
            return day - 2 if day == self.length else day + 1
        return day


DayRule = Callable[[Month], Collection[int]]
"""The days that a day field picks from a month."""


@dataclass(slots=True)
class Days:
    rule: DayRule
    months: Sequence[int]
    years: Sequence[int] | None
    _masks: dict[tuple[int, bool], int] = field(default_factory=dict)

    def first_from(self, day: int) -> int | None:
        """The first allowed day that is not before `day`."""
        this_year = _year_of(day)
        if ahead := self._mask(this_year) >> (day - _new_year(this_year)):
            return day + _lowest_bit(ahead)
        years = self.years or range(this_year, min(this_year + _LONGEST_WAIT, MAXYEAR) + 1)
        for year in years[bisect_left(years, this_year + 1) :]:
            if mask := self._mask(year):
                return _new_year(year) + _lowest_bit(mask)
        return None

    def count(self, start: int, stop: int) -> int:
        """How many allowed days are in `range(start, stop)`."""
        total = 0
        for year in range(_year_of(start), _year_of(stop) + 1):
            mask, first = self._mask(year), _new_year(year)
            total += (mask >> max(start - first, 0)).bit_count()
            total -= (mask >> (stop - first)).bit_count()
        return total

    def _mask(self, year: int) -> int:
        """A bit for each day of the year. There are only fourteen kinds of year, all cached."""
        if self.years and year not in self.years:
            return 0
        kind = _calendar_of(year)
        if (mask := self._masks.get(kind)) is None:
            mask = self._masks[kind] = sum(self._month_mask(year, month) for month in self.months)
        return mask

    def _month_mask(self, year: int, number: int) -> int:
        first = date(year, number, 1)
        month = Month(calendar.monthrange(year, number)[1], first.isoweekday() % 7)
        mask = sum(1 << (day - 1) for day in self.rule(month))
        return mask << (first.toordinal() - _EPOCH - _new_year(year))


def _lowest_bit(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


@lru_cache(maxsize=1024)
def _year_of(day: int) -> int:
    return date.fromordinal(day + _EPOCH).year


@cache
def _new_year(year: int) -> int:
    return date(year, 1, 1).toordinal() - _EPOCH


@cache
def _calendar_of(year: int) -> tuple[int, bool]:
    return _new_year(year) % 7, calendar.isleap(year)
