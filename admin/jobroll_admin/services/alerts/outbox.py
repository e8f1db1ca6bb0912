"""What each channel has yet to be told, and when.

There is one row for each channel and thing in trouble, however often that fails, so the outbox
cannot grow while a channel is down, and a message that is sent late is still up to date.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Connection, select

from jobroll_admin.context import Context
from jobroll_admin.db.database import take_lock
from jobroll_admin.db.sets import among, upsert
from jobroll_admin.db.tables.alerts import alerts
from jobroll_admin.times import HOUR, MINUTE

T = TypeVar("T")
Kind = Literal["runs", "overdue", "backlog", "executors"]

# After a message, more of the same waits as long as the trouble has lasted, within these bounds.
SHORTEST_QUIET_MS = 5 * MINUTE
LONGEST_QUIET_MS = HOUR
# What has recovered and relapsed counts as recovered only once it has stayed well for this long.
STEADY_MS = 5 * MINUTE


class Event(Struct):
    channels: Collection[str]
    kind: Kind
    subject: str
    app: str
    name: str
    detail: str
    path: str
    count: int
    over: bool


class Alert(Struct):
    channel: str
    """A name, which no channel may have yet."""
    kind: Kind
    subject: str
    """A job's id, or an app's name."""
    app: str = ""
    name: str = ""
    """The job's, if it is about one."""
    detail: str = ""
    """What last went wrong."""
    path: str = ""
    """The console's page about it."""
    since: int = 0
    at: int = 0
    """The time of the latest event."""
    count: int = 0
    """How often it has gone wrong since the channel was last told."""
    over: bool = False
    """The latest event was a recovery."""
    recoveries: int = 0
    told_over: bool = True
    """The channel's last message about it was of a recovery."""
    quiet_until: int = 0
    due_at: int | None = None

    @property
    def key(self) -> tuple[str, Kind, str]:
        return self.channel, self.kind, self.subject

    def recovered(self, now: int) -> bool:
        return self.over and self._recovery_counts_at <= now

    def has_update(self, now: int) -> bool:
        return bool(self.count) or (self.recovered(now) and not self.told_over)

    def add(self, event: Event, now: int) -> None:
        if event.count or not self.count:
            self.detail, self.path = event.detail, event.path
        self.app, self.name, self.at = event.app, event.name, now
        self.count += event.count
        self.over = event.over
        self.recoveries += event.over
        self._schedule()

    def mark_told(self, told: "Alert", told_at: int) -> None:
        """`told` is this alert as it stood in the message. More may have happened since."""
        self.count = max(self.count - told.count, 0)
        self.told_over = told.recovered(told_at)
        quiet = min(max(told_at - self.since, SHORTEST_QUIET_MS), LONGEST_QUIET_MS)
        self.quiet_until = told_at + quiet
        self._schedule()

    @property
    def _recovery_counts_at(self) -> int:
        return self.at + (STEADY_MS if self.recoveries > 1 else 0)

    def _schedule(self) -> None:
        times = []
        if self.count:
            # A failure never waits if the channel's last message was of a recovery.
            times.append(self.at if self.told_over else self.quiet_until)
        if self.over and not self.told_over:
            times.append(self._recovery_counts_at)
        self.due_at = min(times, default=None)


def with_alerts_lock(ctx: Context, work: Callable[[Connection], T]) -> T:
    """A transaction that no other change to alerts overlaps, on any node. Runs never wait on it."""

    def transact(conn: Connection) -> T:
        take_lock(conn, "alerts")
        return work(conn)

    return ctx.db.write(transact)


def add_events(conn: Connection, now: int, events: Sequence[Event]) -> None:
    """The caller holds the alerts lock, and gives each channel at most one event about a thing."""
    found = load_alerts(
        conn,
        among(alerts.c.channel, {channel for event in events for channel in event.channels}),
        among(alerts.c.subject, {event.subject for event in events}),
    )
    known = {alert.key: alert for alert in found}
    changed = []
    for event in events:
        for channel in event.channels:
            key = channel, event.kind, event.subject
            alert = known.get(key) or Alert(*key, since=now, told_over=bool(event.count))
            alert.add(event, now)
            changed.append(alert)
    store_alerts(conn, changed)


def load_alerts(conn: Connection, *where: ColumnElement[bool]) -> list[Alert]:
    return [Alert(*row) for row in conn.execute(select(alerts).where(*where))]


def store_alerts(conn: Connection, changed: Sequence[Alert]) -> None:
    columns = [column.name for column in alerts.c if not column.primary_key]
    upsert(conn, alerts, [asdict(alert) for alert in changed], replace=columns)
