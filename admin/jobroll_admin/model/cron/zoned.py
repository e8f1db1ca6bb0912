"""An expression in a time zone, in epoch milliseconds. The daylight-saving rules live here."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

from jobroll_admin.model.cron.wall_clock import Cron
from jobroll_admin.model.zones import DAY_SECONDS, Span, span_at


@dataclass(slots=True)
class ZonedCron:
    cron: Cron
    zone: ZoneInfo

    def first_from(self, moment: int) -> int | None:
        second = -(-moment // 1000)
        while True:
            span = span_at(self.zone, second)
            due = span.stop
            for offset in self._offsets(span):
                reading = self.cron.first_from(second + offset)
                if reading is not None and reading - offset < due:
                    due = reading - offset
            if due < span.stop:
                return due * 1000
            # No clock is a day away from UTC, so the spans up to a day before a match are empty.
            reading = self.cron.first_from(span.stop - DAY_SECONDS)
            if reading is None:
                return None
            second = max(span.stop, reading - DAY_SECONDS)

    def count(self, start: int, end: int) -> int:
        second, last = -(-start // 1000), end // 1000
        total = 0
        while second <= last:
            span = span_at(self.zone, second)
            offsets = self._offsets(span)
            stop = min(span.stop, last + 1)
            if len(offsets) > 1:
                # A shifted time may land on an ordinary one, and is then due once. Within one
                # minute both readings have the same seconds or none, so the larger count is right.
                stop = min(stop, (second // 60 + 1) * 60)
            total += max((self.cron.count(second + by, stop + by) for by in offsets), default=0)
            second = stop
        return total

    def _offsets(self, span: Span) -> tuple[int, ...]:
        """The ways to read the clock during a span. A moment is due if any reading matches."""
        if not span.jump or self.cron.hourly:
            return (span.offset,)
        if span.jump > 0:
            return span.offset, span.offset - span.jump  # Skipped times fire now, shifted.
        return ()  # Repeated times have fired already.
