"""Each process's copy of the membership, kept current by following the events."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import json
from sqlalchemy import Connection, select

from jobroll_admin.db.database import Database
from jobroll_admin.db.tables.registry import registry_events
from jobroll_admin.registry.changes import read_state
from jobroll_admin.registry.members import Key, Member, load_members
from jobroll_executor.digest import entry_digest


@dataclass(frozen=True, eq=False)
class AppMembers:
    """One app's members."""

    by_address: Mapping[str, Member] = field(default_factory=dict)
    digest: int = 0
    _able: dict[str | None, tuple[Member, ...]] = field(default_factory=dict)

    @cached_property
    def in_order(self) -> tuple[Member, ...]:
        return tuple(member for _, member in sorted(self.by_address.items()))

    @cached_property
    def listed(self) -> tuple[Member, ...]:
        """Those that discovery shows."""
        return tuple(member for member in self.in_order if member.discoverable)

    @cached_property
    def has_native(self) -> bool:
        """Whether any is one of Jobroll's own executors, whose runs are counted."""
        return any(member.details.boot for member in self.by_address.values())

    @cached_property
    def has_pulling(self) -> bool:
        return any(member.protocol.pulls for member in self.by_address.values())

    @cached_property
    def all_name_slots(self) -> bool:
        return self.has_native and all(member.details.slots for member in self.by_address.values())

    def able_to_run(self, handler: str | None) -> tuple[Member, ...]:
        """None stands for a script."""
        if handler not in self._able:
            self._able[handler] = tuple(m for m in self.in_order if m.can_run(handler))
        return self._able[handler]

    def changed(self, changes: Mapping[str, Member | None]) -> "AppMembers":
        members, digest = dict(self.by_address), self.digest
        for address, new in changes.items():
            for member in (members.pop(address, None), new):
                if member and member.discoverable:
                    digest ^= entry_digest(member.app, address, member.details.metadata)
            if new:
                members[address] = new
        return AppMembers(members, digest)


NO_MEMBERS = AppMembers()


@dataclass(frozen=True, eq=False)
class Membership:
    """The registry at one revision. It never changes, so any thread may read it."""

    revision: int = -1
    stamp: int = 0
    apps: Mapping[str, AppMembers] = field(default_factory=dict)

    def of(self, app: str) -> AppMembers:
        return self.apps.get(app, NO_MEMBERS)

    def contact(self, app: str, address: str) -> Member:
        """An executor that has deregistered is still there for the runs that it is finishing."""
        return self.of(app).by_address.get(address) or Member(app, address, joined_at=0)

    def changed(
        self, revision: int, stamp: int, changes: Iterable[tuple[Key, Member | None]]
    ) -> "Membership":
        by_app: defaultdict[str, dict[str, Member | None]] = defaultdict(dict)
        for (app, address), member in changes:
            by_app[app][address] = member
        apps = {**self.apps, **{app: self.of(app).changed(c) for app, c in by_app.items()}}
        return Membership(revision, stamp, {app: p for app, p in apps.items() if p.by_address})


class Mirror:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._updating = threading.Lock()
        self.latest = Membership()
        """As of the last call to `current`."""
        self._asked_at = 0.0

    @property
    def age(self) -> float:
        """Seconds since the last call to `current`."""
        return time.monotonic() - self._asked_at

    def current(self, conn: Connection | None = None) -> Membership:
        """With every change committed before this call. Usually costs one tiny query."""
        self._asked_at = time.monotonic()
        if conn is None:
            with self._db.read() as conn:
                return self.current(conn)
        state = read_state(conn)
        with self._updating:
            if (state.revision, state.stamp) != (self.latest.revision, self.latest.stamp):
                self.latest = _follow(conn, self.latest) or _reload(conn)
            return self.latest


def _follow(conn: Connection, known: Membership) -> Membership | None:
    """None if its last event has been pruned, or a restored backup has rewritten the history."""
    events = registry_events.c
    query = select(events.stamp).where(events.revision == known.revision)
    return _catch_up(conn, known) if conn.scalar(query) == known.stamp else None


def _reload(conn: Connection) -> Membership:
    """Needs no snapshot: whatever changes during the load has an event that overwrites it."""
    state = read_state(conn)
    members = load_members(conn).items()
    return _catch_up(conn, Membership().changed(state.revision, state.stamp, members))


def _catch_up(conn: Connection, known: Membership) -> Membership:
    revision = registry_events.c.revision
    query = select(registry_events).where(revision > known.revision).order_by(revision)
    if not (rows := conn.execute(query).all()):
        return known
    changes = (
        ((row.app, row.address), row.member and json.decode(row.member, type=Member))
        for row in rows
    )
    return known.changed(rows[-1].revision, rows[-1].stamp, changes)
