"""Matching a hand-entered address to the executor that registers under another spelling of it.

The two then make one member, so the executor is called in the way that its heartbeats describe.
"""

import socket
import time
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache, partial
from urllib.parse import urlsplit

from sqlalchemy import Connection, select, update

from jobroll_admin.db.database import Database
from jobroll_admin.db.sets import upsert
from jobroll_admin.db.tables.registry import drains, manual_addresses
from jobroll_admin.registry.changes import changing
from jobroll_admin.registry.mirror import Mirror

LOOK_SECONDS = 0.25
RESOLVED_SECONDS = 60


class AddressMatcher:
    """A chore, because looking a name up may take seconds and must not hold a lock."""

    def __init__(self, db: Database, mirror: Mirror) -> None:
        self._db = db
        self._mirror = mirror
        self._matched: object = None

    def run_once(self) -> float:
        membership, period = self._mirror.latest, int(time.monotonic() / RESOLVED_SECONDS)
        if self._matched == (membership, period):
            return LOOK_SECONDS
        with self._db.read() as conn:
            entries = conn.execute(select(manual_addresses)).all()
        for entry in entries:
            members = membership.of(entry.app).in_order
            registered = [m.address for m in members if m.unlisted and not m.protocol.pulls]
            if (found := _match(entry.address, entry.same_as, registered, period)) != entry.same_as:
                self._db.write(partial(self._store, entry.app, entry.address, entry.same_as, found))
        self._matched = membership, period
        return LOOK_SECONDS

    def _store(
        self, app: str, entered: str, old: str | None, new: str | None, conn: Connection
    ) -> None:
        keys = {(app, address) for address in (entered, old, new) if address}
        entry = manual_addresses.c.app == app, manual_addresses.c.address == entered
        with changing(conn, self._db.now(), keys, gone="unlisted") as before:
            conn.execute(update(manual_addresses).where(*entry).values(same_as=new))
            if (member := before.get((app, old or entered))) and member.draining:
                upsert(conn, drains, [{"app": app, "address": new or entered}])


def _match(entered: str, old: str | None, registered: Collection[str], period: int) -> str | None:
    """A match outlasts its executor's restart. A name that leads to several matches none."""

    def is_same(address: str) -> bool:
        return not _endpoints(address, period).isdisjoint(_endpoints(entered, period))

    if old and is_same(old):
        return old
    same = list(filter(is_same, registered))
    return same[0] if len(same) == 1 else None


@lru_cache(maxsize=16_384)
def _endpoints(address: str, _period: int) -> set[tuple[str, str, int, str]]:
    """Where an address leads. Two spellings of one executor have one of these in common."""
    parts = urlsplit(address)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    hosts = {parts.hostname or ""}
    with suppress(OSError, UnicodeError):
        hosts |= {str(found[4][0]) for found in socket.getaddrinfo(parts.hostname, None)}
    return {(parts.scheme, host, port, parts.path.rstrip("/")) for host in hosts}
