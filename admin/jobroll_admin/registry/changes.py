"""The one way that membership changes, so that no change can miss its event."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from secrets import randbits
from typing import NamedTuple

from msgspec import json
from sqlalchemy import Connection, insert, select, update

from jobroll_admin.db.sets import fetch_rows
from jobroll_admin.db.tables.registry import registry_events, registry_state
from jobroll_admin.registry.members import Key, Member, load_members


class State(NamedTuple):
    revision: int
    stamp: int
    awake_at: int
    """When a node last showed that it could have stored a heartbeat."""
    grace_until: int


STATE = select(*(registry_state.c[name] for name in State._fields))


def read_state(conn: Connection) -> State:
    return State(*fetch_rows(conn, STATE)[0])


def lock_state(conn: Connection) -> State:
    return State(*conn.execute(STATE.with_for_update()).one())


@contextmanager
def changing(
    conn: Connection, now: int, keys: Collection[Key], *, gone: str = "left"
) -> Iterator[dict[Key, Member]]:
    """Append an event for each of these members that the block changes.

    Yields them as they were. `gone` is the reason given for those that disappear.
    """
    revision = lock_state(conn).revision
    before = load_members(conn, keys)
    yield before
    after = load_members(conn, keys)
    stamp = randbits(63)
    changes = [(key, before.get(key), after.get(key)) for key in sorted(keys)]
    changes = [(key, old, new) for key, old, new in changes if old != new]
    events = [
        {
            "revision": number,
            "stamp": stamp,
            "at": now,
            "app": app,
            "address": address,
            "reason": _reason(old, new) if new else gone,
            "action": _action(old, new),
            "member": json.encode(new).decode() if new else None,
        }
        for number, ((app, address), old, new) in enumerate(changes, revision + 1)
    ]
    if events:
        conn.execute(insert(registry_events), events)
        conn.execute(update(registry_state).values(revision=revision + len(events), stamp=stamp))


def _reason(old: Member | None, new: Member) -> str:
    if old is None:
        return "joined"
    if old.draining != new.draining:
        return "drained" if new.draining else "resumed"
    return "restarted" if old.details.boot != new.details.boot else "changed"


def _action(old: Member | None, new: Member | None) -> str | None:
    was, now = (m.details.metadata if m and m.discoverable else None for m in (old, new))
    if was == now:
        return None
    return "add" if was is None else "remove" if now is None else "update"
