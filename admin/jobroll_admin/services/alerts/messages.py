"""Any number of alerts as one short message in plain text."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from jobroll_admin.services.alerts.outbox import Alert, Kind
from jobroll_admin.text import CONTROL, storable

# WeCom takes 2,048 bytes, the title included.
BODY_BYTES = 1500
NAME_SHOWN = 60
DETAIL_SHOWN = 300
# Chat services act on mentions and links even in plain text.
MARKUP = re.compile(r"(?<![A-Za-z0-9])@(?=\w)|<(?=[!@#]|at\b|users/)|\](?=\()", re.IGNORECASE)
ZERO_WIDTH_SPACE = "\u200b"
HEADLINES: dict[Kind, tuple[str, str]] = {
    "runs": ("is failing", "has recovered"),
    "overdue": ("has not succeeded in time", "is no longer overdue"),
    "executors": ("has no executors", "has executors again"),
}


class Message(NamedTuple):
    title: str
    body: str
    tone: Literal["failure", "success", "info"]


def compose(alerts: Sequence[Alert], now: int, base_url: str) -> Message:
    """Failures come before recoveries, and an app's before those of its jobs."""
    ordered = sorted(alerts, key=lambda a: (a.recovered(now), a.kind != "executors", -a.since))
    bad = sum(not alert.recovered(now) for alert in alerts)
    tone: Literal["failure", "success"] = "failure" if bad else "success"
    headline = _headline(ordered[0], now)
    if len(alerts) == 1:
        return Message(f"[Jobroll] {headline}", _account(ordered[0], now, base_url), tone)
    entries: list[str] = []
    for alert in ordered:
        entry = f"{_headline(alert, now)}\n{_account(alert, now, base_url)}"
        if entries and len("\n\n".join([*entries, entry]).encode()) > BODY_BYTES:
            entries.append(f"And {len(alerts) - len(entries):,} more: {base_url}/")
            break
        entries.append(entry)
    counts = {"in trouble": bad, "recovered": len(alerts) - bad}
    summary = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return Message(f"[Jobroll] {summary}: {headline}", "\n\n".join(entries), tone)


def trial(channel: str, base_url: str) -> Message:
    body = f"Alerts for the channel {_plain(channel, NAME_SHOWN)} arrive here.\n{base_url}/"
    return Message("[Jobroll] Test message", body, "info")


def _headline(alert: Alert, now: int) -> str:
    name = "/".join(_plain(part, NAME_SHOWN) for part in (alert.app, alert.name) if part)
    return f"{name} {HEADLINES[alert.kind][alert.recovered(now)]}"


def _account(alert: Alert, now: int, base_url: str) -> str:
    lines = [_plain(alert.detail, DETAIL_SHOWN)]
    if alert.count > 1:
        since = "" if alert.told_over else " since the last message about it"
        lines.append(f"It went wrong {alert.count:,} times{since}.")
    if alert.count and alert.over:
        lines.append("It is working again." if alert.recovered(now) else "It works on and off.")
    return "\n".join([*lines, base_url + alert.path])


def _plain(text: str, limit: int) -> str:
    """On one line, so that it can forge neither a header nor another entry."""
    line = storable(" ".join(CONTROL.sub(" ", text).split()), limit)
    return MARKUP.sub(rf"\g<0>{ZERO_WIDTH_SPACE}", line)
