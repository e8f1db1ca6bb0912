"""From text to a `Cron`: five fields are Unix, six or seven are Quartz."""

import re
import unicodedata
from functools import lru_cache

from jobroll_admin.errors import Invalid
from jobroll_admin.model.cron import fields
from jobroll_admin.model.cron.days import SATURDAY, DayRule, Days, Month
from jobroll_admin.model.cron.fields import expand
from jobroll_admin.model.cron.wall_clock import Cron
from jobroll_admin.phrases import _

# Room to list every value of every field but the year.
CRON_LIMIT = 1000

ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_SPECIAL_DAY = re.compile(r"L(?:-(?P<back>\d+))?W?|(?P<day>\d+)W", re.ASCII)
_SPECIAL_WEEKDAY = re.compile(r"(?P<weekday>\w+)(?:L|#(?P<nth>\d+))", re.ASCII)
# Other schedulers take a time zone before or after the fields.
_ZONE = re.compile(r"(CRON_)?TZ(=|$)|(UTC|GMT)$|[A-Z]{3,}/[A-Z]{2}")
# A step counts from the first weekday, so it is a number too. The k of MON#k is not.
_WEEKDAY_NUMBER = re.compile(r"(?<![#\d])\d")


@lru_cache(maxsize=65536)
def parse_cron(expression: str) -> Cron:
    if len(expression) > CRON_LIMIT:
        raise Invalid(
            _(
                "%(field)s must be at most %(limit)s characters; got %(n)s.",
                field="cron",
                limit=CRON_LIMIT,
                n=len(expression),
            )
        )
    # NFKC turns the full-width signs of a Chinese keyboard into plain ones.
    text = unicodedata.normalize("NFKC", expression).strip()
    try:
        return _parse(ALIASES.get(text.lower(), text).upper().split())
    except Invalid as error:
        raise Invalid(
            _('%(field)s "%(text)s": %(cause)s', field="cron", text=text, cause=error.phrase)
        ) from None


def _parse(parts: list[str]) -> Cron:
    first = parts[0] if parts else ""
    if any(_ZONE.match(part) for part in parts):
        raise Invalid(
            _(
                'give the zone as "%(zone_field)s", and leave it out of the expression',
                zone_field="timezone",
            )
        )
    if first.startswith("@EVERY"):
        raise Invalid(
            _(
                'for an interval, give "%(every_field)s" in seconds in place of "%(field)s"',
                every_field="every",
                field="cron",
            )
        )
    if first.lower() in ALIASES:
        raise Invalid(_("nothing may follow %(alias)s", alias=first.lower()))
    if first.startswith("@"):
        raise Invalid(_("unknown alias; use one of %(aliases)s", aliases=", ".join(ALIASES)))
    if not 5 <= len(parts) <= 7:
        raise Invalid(
            _(
                "expected 5 fields (minute hour day month weekday), or 6 or 7 (second "
                "minute hour day month weekday [year]); got %(n)s",
                n=len(parts),
            )
        )
    quartz = len(parts) > 5
    second, minute, hour, day, month, weekday, *year = parts if quartz else ["0", *parts]
    return Cron(
        expand(fields.SECOND, second, quartz),
        expand(fields.MINUTE, minute, quartz),
        expand(fields.HOUR, hour, quartz),
        _days(day, month, weekday, year[0] if year else "*", quartz),
    )


@lru_cache(maxsize=4096)
def _days(day: str, month: str, weekday: str, year: str, quartz: bool) -> Days:
    """Cached apart from the expression, since most expressions share their days."""
    return Days(
        _quartz_rule(day, weekday) if quartz else _unix_rule(day, weekday),
        expand(fields.MONTH, month, quartz),
        None if year == "*" else expand(fields.YEAR, year, quartz),
    )


def _unix_rule(day: str, weekday: str) -> DayRule:
    if "?" in (day, weekday):
        raise Invalid(
            _(
                "? belongs to Quartz, which has six fields and starts with the second. "
                "Add the missing field, or write * if the first field is the minute"
            )
        )
    by_day, by_weekday = _day_rule(day, quartz=False), _weekday_rule(weekday, quartz=False)
    # As in Vixie cron, a field that starts with a star is not "restricted", even */2.
    if day.startswith("*") or weekday.startswith("*"):
        return lambda month: {*by_day(month)} & {*by_weekday(month)}
    return lambda month: {*by_day(month), *by_weekday(month)}


def _quartz_rule(day: str, weekday: str) -> DayRule:
    if day == weekday == "?":
        raise Invalid(_("only one of day of month and weekday may be ?; write * for every day"))
    if weekday in ("?", "*"):
        return _day_rule("*" if day == "?" else day, quartz=True)
    if day not in ("?", "*"):
        raise Invalid(_("day of month and weekday cannot both be given; write ? for one of them"))
    if day == "*" and _WEEKDAY_NUMBER.search(weekday):
        raise Invalid(
            _(
                'weekday "%(value)s" is ambiguous beside *, since 1 is Monday in Spring '
                "and Sunday in Quartz. Use names such as MON, or write ? as the day of "
                "month to count as Quartz",
                value=weekday,
            )
        )
    return _weekday_rule(weekday, quartz=True)


def _day_rule(text: str, quartz: bool) -> DayRule:
    rules = [_day_item(item, quartz) for item in text.split(",")]
    return lambda month: {day for rule in rules for day in rule(month)}


def _day_item(item: str, quartz: bool) -> DayRule:
    special = _SPECIAL_DAY.fullmatch(item)
    if not special:
        days = expand(fields.DAY, item, quartz)
        return lambda month: [day for day in days if day <= month.length]

    fixed = fields.DAY.value(special["day"]) if special["day"] else None
    back = int(special["back"] or 0)
    if back > 30:
        raise Invalid(
            _('L-n counts at most 30 days back from the last day; got "%(value)s"', value=item)
        )

    def pick(month: Month) -> list[int]:
        day = fixed or month.length - back
        if not 1 <= day <= month.length:
            return []
        return [month.nearest_workday(day) if item.endswith("W") else day]

    return pick


def _weekday_rule(text: str, quartz: bool) -> DayRule:
    field = fields.QUARTZ_WEEKDAY if quartz else fields.UNIX_WEEKDAY
    if text == "L":
        return lambda month: month.days_on(SATURDAY)
    if special := _SPECIAL_WEEKDAY.fullmatch(text):
        weekday = (field.value(special["weekday"]) - field.low) % 7
        if special["nth"] is None:
            return lambda month: month.days_on(weekday)[-1:]
        if not 1 <= (nth := int(special["nth"])) <= 5:
            raise Invalid(_('the number after # must be 1-5; got "%(value)s"', value=text))
        return lambda month: month.days_on(weekday)[nth - 1 : nth]
    if "L" in text or "#" in text:
        raise Invalid(
            _('L and # take a single weekday, such as FRIL or FRI#3; got "%(value)s"', value=text)
        )
    weekdays = [value - field.low for value in expand(field, text, quartz)]
    return lambda month: [day for weekday in weekdays for day in month.days_on(weekday)]
