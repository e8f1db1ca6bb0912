"""An expression as a pattern on a wall clock, in seconds since the clock read 1970-01-01 00:00."""

from bisect import bisect_left
from collections.abc import Sequence

from jobroll_admin.model.cron.days import Days


class Cron:
    __slots__ = ("_days", "_hours", "_minutes", "_per_day", "_per_hour", "_seconds", "hourly")

    def __init__(
        self, seconds: Sequence[int], minutes: Sequence[int], hours: Sequence[int], days: Days
    ) -> None:
        # Bytes are the smallest sorted sequence, and the quickest to search.
        self._seconds, self._minutes, self._hours = bytes(seconds), bytes(minutes), bytes(hours)
        self._days = days
        self._per_hour = len(minutes) * len(seconds)
        self._per_day = len(hours) * self._per_hour
        self.hourly = len(hours) == 24

    def first_from(self, reading: int) -> int | None:
        """The first match that is not before `reading`."""
        today, second = divmod(reading, 86400)
        passed = self._matches_before(second)
        day = self._days.first_from(today + (passed == self._per_day))
        if day is None:
            return None
        return day * 86400 + self._nth_match(passed if day == today else 0)

    def count(self, start: int, stop: int) -> int:
        """How many matches are in `range(start, stop)`."""
        whole_days = self._days.count(start // 86400, stop // 86400)
        return whole_days * self._per_day - self._so_far_today(start) + self._so_far_today(stop)

    def _so_far_today(self, reading: int) -> int:
        day, second = divmod(reading, 86400)
        return self._matches_before(second) if self._days.first_from(day) == day else 0

    def _matches_before(self, second: int) -> int:
        """How many of an allowed day's matches come before this second of the day."""
        hour, minute = second // 3600, second // 60 % 60
        passed = bisect_left(self._hours, hour) * self._per_hour
        if hour in self._hours:
            passed += bisect_left(self._minutes, minute) * len(self._seconds)
            if minute in self._minutes:
                passed += bisect_left(self._seconds, second % 60)
        return passed

    def _nth_match(self, index: int) -> int:
        """The second of the day of an allowed day's match, counting from 0."""
        hour, rest = divmod(index, self._per_hour)
        minute, second = divmod(rest, len(self._seconds))
        return self._hours[hour] * 3600 + self._minutes[minute] * 60 + self._seconds[second]
