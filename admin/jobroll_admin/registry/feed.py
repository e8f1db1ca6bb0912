"""Discovery: the whole registry, or what has changed since a revision."""

import threading
from collections.abc import Callable
from functools import lru_cache, reduce
from operator import xor

from msgspec import json
from sqlalchemy import select

from jobroll_admin.db.database import Database
from jobroll_admin.db.tables.registry import registry_events
from jobroll_admin.errors import Gone
from jobroll_admin.registry.members import Key, Member
from jobroll_admin.registry.mirror import AppMembers, Membership, Mirror
from jobroll_admin.watch import LongPoll, Watch
from jobroll_executor.digest import format_digest
from jobroll_executor.replies import Change, Delta, Entry, Listing

Wanted = Callable[[str], bool]
"""Whether the reader asked for an app, and may see it."""

# A reader further behind than this is better served by a full fetch.
LONGEST_DELTA = 10_000
# How soon a change made through another node reaches this one's watchers.
LOOK_SECONDS = 0.04


class Feed:
    def __init__(self, db: Database, mirror: Mirror) -> None:
        self._db = db
        self._mirror = mirror
        self.watch = Watch("registry-watch", mirror.current, LOOK_SECONDS)
        # Watchers woken by one change all ask the same question; the first asks the database.
        self._asking = threading.Lock()
        self._events = lru_cache(maxsize=16)(self._load_events)

    def listing(self, wanted: Wanted) -> Listing:
        membership = self._mirror.current()
        apps = {
            app: [Entry(m.address, m.details.metadata) for m in members.listed]
            for app, members in sorted(_wanted_apps(membership, wanted).items())
        }
        listed = {app: entries for app, entries in apps.items() if entries}
        return Listing(membership.revision, _hash(membership, wanted), listed)

    def members(self, wanted: Wanted) -> tuple[int, list[Member]]:
        """The revision, and the members that are listed in it."""
        membership = self._mirror.current()
        apps = _wanted_apps(membership, wanted).values()
        return membership.revision, [member for app in apps for member in app.listed]

    def recent_actions(self, seconds: int, revision: int, wanted: Wanted) -> dict[Key, str]:
        """The last action, up to the revision, on each member that has changed in these seconds."""
        events = registry_events.c
        query = select(events.revision, events.app, events.address, events.action).where(
            events.at >= self._db.now() - seconds * 1000, events.action.is_not(None)
        )
        with self._db.read() as conn:
            # Ordering or bounding the revision in SQL would tempt a database to scan by it.
            rows = sorted(map(tuple, conn.execute(query)))
        apps = set(filter(wanted, {app for _, app, _, _ in rows}))
        return {
            (app, address): action
            for number, app, address, action in rows
            if number <= revision and app in apps
        }

    def delta(self, since: int, wanted: Wanted, wait: float = 0) -> tuple[Delta, LongPoll | None]:
        """If nothing has changed and the reader will `wait`, also returns what to wait for."""
        first = self._mirror.current()
        delta = self._delta(since, first, wanted, self._load_events)
        if delta.events or not wait:
            return delta, None

        def reload() -> Delta:
            with self._asking:
                return self._delta(first.revision, self._mirror.latest, wanted, self._events)

        return delta, LongPoll(self.watch, lambda now: _differ(first, now, wanted), wait, reload)

    def _delta(
        self,
        since: int,
        membership: Membership,
        wanted: Wanted,
        load: Callable[[int, int, int], list[Change]],
    ) -> Delta:
        events = load(since, membership.revision, membership.stamp)
        shown = [event for event in events if wanted(event.app)]
        return Delta(membership.revision, _hash(membership, wanted), shown)

    def _load_events(self, since: int, until: int, _stamp: int) -> list[Change]:
        """The stamp only keeps a cached answer from outliving a restored backup."""
        if since == until:
            return []
        rows = []
        if 0 < until - since <= LONGEST_DELTA:
            revision = registry_events.c.revision
            query = select(registry_events).where(revision > since, revision <= until)
            with self._db.read() as conn:
                rows = list(conn.execute(query.order_by(revision)))
        if len(rows) != until - since:
            raise Gone(f"Revision {since} is too old or unknown. Fetch the whole registry again.")
        return [
            Change(row.action, row.app, row.address, _metadata(row.action, row.member))
            for row in rows
            if row.action
        ]


def _metadata(action: str, member: str) -> dict[str, str]:
    return {} if action == "remove" else json.decode(member, type=Member).details.metadata


def _wanted_apps(membership: Membership, wanted: Wanted) -> dict[str, AppMembers]:
    return {app: members for app, members in membership.apps.items() if wanted(app)}


def _hash(membership: Membership, wanted: Wanted) -> str:
    return format_digest(
        reduce(xor, (p.digest for p in _wanted_apps(membership, wanted).values()), 0)
    )


def _differ(old: Membership, new: Membership, wanted: Wanted) -> bool:
    # The watch may still hold an older view than the one this reader began with.
    newer = new.revision > old.revision
    return newer and _hash(old, wanted) != _hash(new, wanted)
