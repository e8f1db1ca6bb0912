"""Times and lengths of time, in the viewer's language and zone."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from babel.dates import format_timedelta
from flask import g
from flask_babel import get_locale, gettext

from jobroll_admin.console.language import viewer_zone
from jobroll_admin.errors import Invalid
from jobroll_admin.times import HOUR, SECOND, to_datetime, to_millis
from jobroll_admin.web import context


def now() -> int:
    """One moment for the whole page, by the database's clock."""
    if "now" not in g:
        g.now = context().db.now()
    return int(g.now)


def zone() -> ZoneInfo:
    if "zone" not in g:
        g.zone = viewer_zone()
    found: ZoneInfo = g.zone
    return found


def local(millis: int, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return to_datetime(millis).astimezone(zone()).strftime(pattern)


def relative(millis: int) -> str:
    distance = millis - now()
    if abs(distance) < SECOND:
        return str(gettext("just now") if distance <= 0 else gettext("now"))
    span = timedelta(milliseconds=distance)
    return format_timedelta(span, threshold=1, add_direction=True, locale=get_locale())


def duration(millis: float) -> str:
    millis = max(round(millis), 0)
    days, hours = divmod(millis // HOUR, 24)
    minutes, seconds = divmod(millis % HOUR // SECOND, 60)
    if millis < SECOND:
        return str(gettext("%(n)s ms", n=millis))
    if millis < 10 * SECOND:
        return str(gettext("%(n)s s", n=format(round(millis / SECOND, 1), "g")))
    parts = [
        days and gettext("%(n)s d", n=days),
        hours and gettext("%(n)s h", n=hours),
        minutes and not days and gettext("%(n)s min", n=minutes),
        seconds and millis < HOUR and gettext("%(n)s s", n=seconds),
    ]
    return " ".join(part for part in parts if part)


def parse_moment(text: str, field: str, assumed: ZoneInfo | None = None) -> int | None:
    """What a `datetime-local` input sends. With no offset, it is in the viewer's zone."""
    if not text.strip():
        return None
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise Invalid(f"{field} must be a time such as 2030-01-31 09:30; got {text!r}.") from None
    if not 1970 < moment.year < 9999:
        raise Invalid(f"{field}: the year must be from 1971 to 9998; got {moment.year}.")
    return to_millis(moment.replace(tzinfo=moment.tzinfo or assumed or zone()))
