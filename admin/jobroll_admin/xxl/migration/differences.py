"""How an imported job will behave differently, beyond what holds for every job."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from jobroll_admin.model.schedule import build_schedule
from jobroll_admin.model.spec import JobSpec
from jobroll_admin.model.zones import DAY_SECONDS, find_zone, span_at
from jobroll_admin.times import DAY, SECOND

# Long enough for a yearly date to fall on each weekday, and so on the night that clocks change.
HORIZON_DAYS = 12 * 366
SPREADING_ROUTES = ("round", "random", "lfu", "lru", "busyover")
NAME_AND_NUMBER = re.compile(r"[A-Z]-\d|\d-[A-Z]")
# APRIL is the one name that ends in an L of its own.
AFTER_LONG_NAME = re.compile(r"[A-Z]{4}[-#]|\b(?!APRIL)[A-Z]{4,}L\b")


def differences_of(spec: JobSpec, now: int, *, may_skip_months: bool) -> Iterator[str]:
    if spec.cron:
        yield from _of_cron(spec.cron, spec.timezone or "UTC", now, may_skip_months)
    if spec.route in SPREADING_ROUTES:
        yield (
            "It runs one at a time across all its executors. XXL-JOB judged overlap on each "
            "executor, so it could run on several at once; set overlap to allow to keep that."
        )
    if spec.overlap == "skip" and (spec.retries or spec.notify):
        yield "A fire that overlaps is recorded as skipped, and brings no retry and no alarm."
    if spec.retries:
        yield "A run that is killed or replaced is not retried."
    if spec.retries and spec.notify:
        yield "Its alarm is sent when the last attempt has failed, not for every attempt."
    if spec.timeout:
        yield "The admin stops it too, if its executor lets it run past its timeout."


def _of_cron(cron: str, zone: str, now: int, may_skip_months: bool) -> Iterator[str]:
    parts = unicodedata.normalize("NFKC", cron).upper().split()
    yield from _of_spelling(cron, parts)
    if len(parts) > 5:
        yield from _of_special_days(parts[3], may_skip_months)
    # UTC has no clock changes, so this schedule gives the wall-clock times that the cron names.
    on_the_clock = build_schedule(cron=cron, timezone="UTC")
    assert on_the_clock
    if on_the_clock.next_after(now - DAY) is None:
        yield "Its cron has no due time ahead, so it runs only when triggered."
    hourly = len(parts) > 5 and parts[2] in ("*", "*/1", "0/1", "0-23")
    met = {
        skipped
        for start, end, skipped in _clock_changes(zone, now // DAY)
        if (on_the_clock.next_after(start - 1) or end) < end
    }
    if True in met and not hourly:
        yield "When clocks go forward over its time, it fires after the gap. XXL-JOB skips it."
    if False in met:
        passes = "both passes" if hourly else "the first pass"
        yield f"When clocks go back, it fires in {passes} of that hour. XXL-JOB uses the second."


def _of_spelling(cron: str, parts: list[str]) -> Iterator[str]:
    """XXL-JOB stops reading a field, with no error, at the first thing that it does not expect."""
    if len(parts) < 6:
        yield "XXL-JOB could not read its cron. Here it is read as Unix cron."
        return
    month_and_weekday = " ".join(parts[4:6])
    if [parts[3], parts[5]].count("?") != 1 or NAME_AND_NUMBER.search(month_and_weekday):
        yield "XXL-JOB could not read its cron, and so never fired it. Here it fires."
    if not cron.isascii():
        yield (
            "Its cron has full-width characters, which count here as plain ones. XXL-JOB ignores "
            "the rest of a field after one, so the job is due more often here."
        )
    if AFTER_LONG_NAME.search(month_and_weekday):
        yield (
            "Its cron has a range, L or # after a name of over three letters, which counts here. "
            "XXL-JOB reads only the name: MONDAY-FRIDAY is Mondays alone."
        )


def _of_special_days(days: str, may_skip_months: bool) -> Iterator[str]:
    if "," in days and "W" in days:
        yield "It is due on every day in its list. Before 3.1.0, XXL-JOB read only the first."
    if re.search(r"(?<!-)(29|30|31)W", days):
        yield (
            "It is not due in a month that lacks the day before its W. Before 3.1.0, XXL-JOB "
            "fired at the end of such a month if that day would have been a Saturday."
        )
    if may_skip_months and set(days) & {"L", "W"}:
        yield "It is due in every month. XXL-JOB 3.1.0 to 3.3.2 skip some for an L or a W."


@lru_cache
def _clock_changes(zone: str, today: int) -> list[tuple[int, int, bool]]:
    """The ranges of wall-clock time that will be skipped (True) or repeated."""
    changes = []
    second, place = today * DAY_SECONDS, find_zone(zone)
    while second < (today + HORIZON_DAYS) * DAY_SECONDS:
        second, offset, jump = span_at(place, second)
        if jump:
            # A span with a jump starts at the change and lasts as long as the jump.
            end = second + offset - max(jump, 0)
            changes.append(((end - abs(jump)) * SECOND, end * SECOND, jump > 0))
    return changes
