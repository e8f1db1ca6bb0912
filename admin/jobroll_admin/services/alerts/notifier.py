"""Sending what is due: one message at a time to each channel, from one node, until it arrives."""

import logging
import time
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection, Select, exists, select, update

from jobroll_admin.context import Context
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.alerts import alerts, channels
from jobroll_admin.model.channel_urls import ANSWER_SECONDS
from jobroll_admin.services.alerts.apprise_client import AppriseClient
from jobroll_admin.services.alerts.messages import compose
from jobroll_admin.services.alerts.outbox import Alert, load_alerts, store_alerts, with_alerts_lock
from jobroll_admin.services.alerts.problems import NO_ANSWER
from jobroll_admin.times import MINUTE, SECOND

POLL_SECONDS = 1
BUSY_SECONDS = 0.1
IN_FLIGHT = 200
# If the node that is sending dies, another takes over after this long.
LEASE_MS = 2 * ANSWER_SECONDS * SECOND
# A channel gets a few messages at once, and then one every PACE_MS.
BURST = 3
PACE_MS = MINUTE
FIRST_RETRY_MS = 2 * SECOND
LONGEST_RETRY_MS = 10 * MINUTE

log = logging.getLogger(__name__)


@dataclass
class Notification:
    channel: str
    url: str
    alerts: list[Alert]
    written_at: int
    give_up_at: float
    """By the monotonic clock."""

    @property
    def lease(self) -> int:
        return self.written_at + LEASE_MS


class Notifier:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._apprise: AppriseClient | None = None
        self._sending: dict[int, Notification] = {}
        self._answered: list[tuple[Notification, str | None]] = []
        self._missing: set[str] = set()

    @property
    def busy(self) -> bool:
        return bool(self._sending or self._answered)

    def run_once(self) -> float:
        self._collect_answers()
        while self._answered:
            with_alerts_lock(self._ctx, partial(self._record, *self._answered[0]))
            notification, error = self._answered.pop(0)
            if error:
                log.warning(
                    "The alert channel %s will be tried again. %s", notification.channel, error
                )
        self._send_due()
        return BUSY_SECONDS if self.busy else POLL_SECONDS

    def _collect_answers(self) -> None:
        if not self._apprise:
            return
        late = [
            n
            for n, notification in self._sending.items()
            if notification.give_up_at < time.monotonic()
        ]
        for number, error in (dict.fromkeys(late, NO_ANSWER) | self._apprise.answers()).items():
            if notification := self._sending.pop(number, None):
                self._answered.append((notification, error))
        if not self._sending:
            self._apprise.close()
            self._apprise = None

    def _send_due(self) -> None:
        ctx = self._ctx
        with ctx.db.read() as conn:
            now = ctx.db.now()
            due = select(alerts.c.channel).where(alerts.c.due_at <= now).distinct()
            if not (names := set(conn.scalars(due))):
                return
            known = conn.scalars(select(channels.c.name).where(among(channels.c.name, names)))
            self._report_missing(names.difference(known))
            if not conn.execute(self._ready(now)).first():
                return
        for notification in with_alerts_lock(ctx, self._lease):
            self._apprise = self._apprise or AppriseClient(ctx.settings)
            message = compose(notification.alerts, notification.written_at, ctx.settings)
            self._sending[self._apprise.ask(notification.url, message)] = notification

    def _report_missing(self, missing: set[str]) -> None:
        for name in missing - self._missing:
            log.warning("No alert channel is named %s. Its alerts wait until one is.", name)
        self._missing = missing

    def _ready(self, now: int) -> Select[str, str]:
        return (
            select(channels.c.name, channels.c.url)
            .where(
                channels.c.held_until <= now,
                channels.c.rested_at <= now + (BURST - 1) * PACE_MS,
                exists().where(alerts.c.channel == channels.c.name, alerts.c.due_at <= now),
            )
            .order_by(channels.c.failures)
            .limit(IN_FLIGHT - len(self._sending))
        )

    def _lease(self, conn: Connection) -> list[Notification]:
        now, notifications = self._ctx.db.now(), []
        for name, url in conn.execute(self._ready(now)).all():
            # What is not yet due goes along, so that many jobs' reminders fall together.
            waiting = load_alerts(conn, alerts.c.channel == name, alerts.c.due_at.is_not(None))
            told = [alert for alert in waiting if alert.has_update(now)]
            notifications.append(
                Notification(name, url, told, now, time.monotonic() + ANSWER_SECONDS)
            )
        leased = among(channels.c.name, [notification.channel for notification in notifications])
        conn.execute(update(channels).where(leased).values(held_until=now + LEASE_MS))
        return notifications

    def _record(self, notification: Notification, error: str | None, conn: Connection) -> None:
        ours = channels.c.name == notification.channel, channels.c.held_until == notification.lease
        if not (channel := conn.execute(select(channels).where(*ours)).first()):
            return
        now, change = self._ctx.db.now(), update(channels).where(*ours).values(error=error)
        if error:
            wait = min(FIRST_RETRY_MS << channel.failures, LONGEST_RETRY_MS)
            conn.execute(change.values(held_until=now + wait, failures=channel.failures + 1))
            return
        rested_at = max(channel.rested_at, now) + PACE_MS
        conn.execute(change.values(held_until=0, failures=0, rested_at=rested_at, sent_at=now))
        told = {alert.key: alert for alert in notification.alerts}
        changed = [a for a in load_alerts(conn, alerts.c.channel == channel.name) if a.key in told]
        for alert in changed:
            alert.mark_told(told[alert.key], notification.written_at)
        store_alerts(conn, changed)
