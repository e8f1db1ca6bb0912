"""Times and lengths of time, in the viewer's language and zone."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from babel.dates import format_timedelta
from flask import abort, g, redirect, request
from flask_babel import get_locale, gettext

from jobroll_admin.console.language import viewer_zone
from jobroll_admin.console.links import url_with
from jobroll_admin.errors import Invalid
from jobroll_admin.model.zones import find_zone
from jobroll_admin.phrases import _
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
    """A time that occurs twice, as the clocks go back, is followed by its offset."""
    moment = to_datetime(millis).astimezone(zone())
    is_repeated = moment.replace(fold=0).utcoffset() != moment.replace(fold=1).utcoffset()
    text = moment.strftime(pattern)
    return f"{text} {_offset(moment)}" if is_repeated and "%H" in pattern else text


def in_zone(millis: int, name: str) -> str:
    """In a job's zone, whatever the viewer's is."""
    moment = to_datetime(millis).astimezone(find_zone(name))
    return f"{moment:%Y-%m-%d %H:%M:%S} {name if name == 'UTC' else _offset(moment)}"


def for_input(millis: int) -> str:
    """The value of a `datetime-local` input."""
    return f"{to_datetime(millis).astimezone(zone()):%Y-%m-%dT%H:%M:%S}"


def instant(millis: int) -> str:
    """For a URL or a hidden input: the same moment for everyone who reads it."""
    precision = "milliseconds" if millis % SECOND else "seconds"
    return to_datetime(millis).isoformat(timespec=precision).replace("+00:00", "Z")


def zone_label() -> str:
    name = zone().key
    return name if name == "UTC" else f"{name} ({_offset(to_datetime(now()).astimezone(zone()))})"


def _offset(moment: datetime) -> str:
    offset = f"{moment:%z}"
    return f"UTC{offset[:3]}:{offset[3:5]}"


def relative(millis: int) -> str:
    distance = millis - now()
    if abs(distance) < SECOND:
        return str(gettext("just now") if distance <= 0 else gettext("now"))
    span = timedelta(milliseconds=distance)
    return format_timedelta(span, threshold=1, add_direction=True, locale=get_locale())


def duration(millis: float, *, exact: bool = False) -> str:
    """Its two largest units, unless it is a setting that must be `exact`."""
    millis = max(round(millis), 0)
    days, hours = divmod(millis // HOUR, 24)
    minutes, seconds = divmod(millis % HOUR // SECOND, 60)
    if millis < SECOND:
        return str(gettext("%(n)s ms", n=millis))
    if exact and millis % SECOND:
        return str(gettext("%(n)s s", n=millis / SECOND))
    if millis < 10 * SECOND:
        return str(gettext("%(n)s s", n=format(round(millis / SECOND, 1), "g")))
    parts = [
        days and gettext("%(n)s d", n=days),
        hours and gettext("%(n)s h", n=hours),
        minutes and (exact or not days) and gettext("%(n)s min", n=minutes),
        seconds and (exact or millis < HOUR) and gettext("%(n)s s", n=seconds),
    ]
    return " ".join(part for part in parts if part)


def period(seconds: float) -> str:
    return duration(seconds * SECOND, exact=True)


def parse_moment(text: str, field: str) -> int | None:
    """What a `datetime-local` input sends. With no offset, it is in its form's zone."""
    if not text.strip():
        return None
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise Invalid(
            _(
                "%(field)s must be a time such as 2030-01-31 09:30; got %(value)s.",
                field=field,
                value=repr(text),
            )
        ) from None
    if not 1970 < moment.year < 9999:
        cause = _("the year must be from 1971 to 9998; got %(year)s.", year=moment.year)
        raise Invalid(_("%(field)s: %(cause)s", field=field, cause=cause))
    shown_in = find_zone(request.form.get("zone") or zone().key)
    return to_millis(moment.replace(tzinfo=moment.tzinfo or shown_in))


def moment_args(*names: str) -> list[int | None]:
    """Times in the page's address. If any has no offset, go to an address that fixes them all."""
    moments = {name: parse_moment(request.args.get(name, ""), name) for name in names}
    given = {name: millis for name, millis in moments.items() if millis is not None}
    if any(datetime.fromisoformat(request.args[name].strip()).tzinfo is None for name in given):
        abort(redirect(url_with(**{name: instant(millis) for name, millis in given.items()})))
    return list(moments.values())
