"""Any number of alerts as one short message in plain text."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from jobroll_admin.config import Settings
from jobroll_admin.model.zones import find_zone
from jobroll_admin.phrases import Phrase, Wording, _
from jobroll_admin.services.alerts.outbox import Alert, Kind
from jobroll_admin.text import CONTROL, storable
from jobroll_admin.times import to_datetime
from jobroll_admin.translations import translations

# WeCom takes 2,048 bytes, the title included.
BODY_BYTES = 1500
NAME_SHOWN = 60
DETAIL_SHOWN = 300
# Chat services act on mentions and links even in plain text.
MARKUP = re.compile(r"(?<![A-Za-z0-9])@(?=\w)|<(?=[!@#]|at\b|users/)|\](?=\()", re.IGNORECASE)
ZERO_WIDTH_SPACE = "\u200b"
# For each kind: when it goes wrong, and when it is right again.
HEADLINES: dict[Kind, tuple[Phrase, Phrase]] = {
    "runs": (_("is failing"), _("has recovered")),
    "overdue": (_("has not succeeded in time"), _("is no longer overdue")),
    "backlog": (_("has a backlog"), _("has worked off its backlog")),
    "executors": (_("has no executors"), _("has executors again")),
}


class Message(NamedTuple):
    title: str
    body: str
    tone: Literal["failure", "success", "info"]


def alert_wording(settings: Settings) -> Wording:
    zone, language = find_zone(settings.timezone), settings.alert_language
    return Wording(
        str if language == "en" else translations(language).gettext,
        lambda millis: f"{to_datetime(millis).astimezone(zone):%Y-%m-%d %H:%M:%S} {zone.key}",
    )


def compose(alerts: Sequence[Alert], now: int, settings: Settings) -> Message:
    """Failures come before recoveries, and an app's before those of its jobs."""
    wording, base_url = alert_wording(settings), settings.console_url

    def headline(alert: Alert) -> str:
        name = "/".join(_plain(part, NAME_SHOWN) for part in (alert.app, alert.name) if part)
        return f"{name} {HEADLINES[alert.kind][alert.recovered(now)].word(wording)}"

    def body(alert: Alert) -> str:
        remarks = (remark.word(wording) for remark in _remarks(alert, now))
        return "\n".join([_plain(alert.detail, DETAIL_SHOWN), *remarks, base_url + alert.path])

    ordered = sorted(alerts, key=lambda a: (a.recovered(now), a.kind != "executors", -a.since))
    bad = sum(not alert.recovered(now) for alert in alerts)
    tone: Literal["failure", "success"] = "failure" if bad else "success"
    if len(alerts) == 1:
        return Message(f"[Jobroll] {headline(ordered[0])}", body(ordered[0]), tone)
    entries: list[str] = []
    for alert in ordered:
        entry = f"{headline(alert)}\n{body(alert)}"
        if entries and len("\n\n".join([*entries, entry]).encode()) > BODY_BYTES:
            rest = _("And %(n)s more: %(url)s/", n=len(alerts) - len(entries), url=base_url)
            entries.append(rest.word(wording))
            break
        entries.append(entry)
    counts = _("%(n)s in trouble", n=bad), _("%(n)s recovered", n=len(alerts) - bad)
    summary = ", ".join(count.word(wording) for count in counts if count.arguments["n"])
    return Message(f"[Jobroll] {summary}: {headline(ordered[0])}", "\n\n".join(entries), tone)


def trial(channel: str, settings: Settings) -> Message:
    wording = alert_wording(settings)
    title = _("Test message").word(wording)
    body = _("Alerts for the channel %(name)s arrive here.", name=_plain(channel, NAME_SHOWN))
    return Message(f"[Jobroll] {title}", f"{body.word(wording)}\n{settings.console_url}/", "info")


def _remarks(alert: Alert, now: int) -> Iterator[Phrase]:
    if alert.count > 1 and alert.told_over:
        yield _("It went wrong %(n)s times.", n=alert.count)
    elif alert.count > 1:
        yield _("It went wrong %(n)s times since the last message about it.", n=alert.count)
    if alert.count and alert.over:
        yield _("It is working again.") if alert.recovered(now) else _("It works on and off.")


def _plain(text: str, limit: int) -> str:
    """On one line, so that it can forge neither a header nor another entry."""
    line = storable(" ".join(CONTROL.sub(" ", text).split()), limit)
    return MARKUP.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", line)
