"""Dropping executors whose lease has ended, unless it was the admin that was away."""

from sqlalchemy import Connection, func, select, update

from jobroll_admin.config import Settings
from jobroll_admin.db.database import Database
from jobroll_admin.db.tables.registry import job_registry, registry_state
from jobroll_admin.registry.changes import State, changing, lock_state
from jobroll_admin.registry.leases import Departure, delete_leases, load_leases, record_departures

# Leases that end close together are swept together.
SHORTEST_PAUSE_MS = 100


def outage_ms(settings: Settings) -> int:
    """How long all nodes must be silent before executors are owed a lease of grace."""
    return min(max(settings.lease_ms // 3, 1000), 5000)


def in_grace(settings: Settings, state: State, now: int) -> bool:
    return now < state.grace_until or now - state.awake_at > outage_ms(settings)


def mark_awake(
    conn: Connection, db: Database, settings: Settings, *, after_outage: bool = False
) -> None:
    state = lock_state(conn)
    now = db.now()
    if after_outage or now - state.awake_at > outage_ms(settings):
        state = state._replace(grace_until=now + settings.lease_ms)
    conn.execute(update(registry_state).values(awake_at=now, grace_until=state.grace_until))


def sweep(db: Database, settings: Settings) -> float:
    """Returns the seconds until the next sweep: the usual pause, or less if a lease ends sooner."""
    next_at = db.write(lambda conn: _sweep(conn, db, settings))
    return min(max(next_at - db.now(), SHORTEST_PAUSE_MS), settings.sweep_ms) / 1000


def _sweep(conn: Connection, db: Database, settings: Settings) -> int:
    registry = job_registry.c
    state = lock_state(conn)
    now = db.now()
    if in_grace(settings, state, now):
        return state.grace_until
    # A locked row is being renewed this instant. Not waiting for it rules out a deadlock.
    ended = (
        select(registry.registry_key, registry.registry_value)
        .where(registry.update_time <= now - settings.lease_ms)
        .with_for_update(skip_locked=True)
    )
    if keys := {(app, address) for app, address in conn.execute(ended)}:
        with changing(conn, now, keys, gone="expired"):
            leases = load_leases(conn, keys).values()
            delete_leases(conn, leases)
            record_departures(
                conn, (Departure(each.key, each.boot, "expired", each.last_seen) for each in leases)
            )
    oldest: int = conn.scalar(select(func.min(registry.update_time))) or now
    return oldest + settings.lease_ms
