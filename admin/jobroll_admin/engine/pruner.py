"""Deleting what is no longer needed, in batches small enough that nobody waits for them."""

import time
from collections.abc import Iterator

from sqlalchemy import ColumnElement, Table, bindparam, delete, exists, or_, select

from jobroll_admin.context import Context
from jobroll_admin.db.tables.cluster import audit, nodes
from jobroll_admin.db.tables.jobs import job_waits, jobs, scripts
from jobroll_admin.db.tables.registry import (
    departures,
    drains,
    job_registry,
    manual_addresses,
    registry_events,
    registry_state,
)
from jobroll_admin.db.tables.runs import run_counts, runs, trigger_keys
from jobroll_admin.runs.retention import BATCH, prune_runs
from jobroll_admin.times import DAY

ROUND_SECONDS = 600
# It rests this many times as long as it works, so a backlog takes a bounded share of the database.
REST = 2
AUDIT_DAYS = 366
DEPARTURE_DAYS = 7


class Pruner:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._round = prune(ctx)

    def run_once(self) -> float:
        started = time.monotonic()
        if next(self._round, None) is not None:
            return REST * (time.monotonic() - started)
        self._round = prune(self._ctx)
        return min(ROUND_SECONDS, self._ctx.settings.event_retention_seconds)


def prune(ctx: Context) -> Iterator[int]:
    """One round. Yields after each batch."""
    for table, expired in _expiries(ctx):
        while _delete_some(ctx, table, expired) == BATCH:
            yield BATCH
    yield from prune_runs(ctx)


def _expiries(ctx: Context) -> list[tuple[Table, ColumnElement[bool]]]:
    now, settings = ctx.db.now(), ctx.settings
    retained = now - settings.retention_days * DAY
    events = registry_events.c
    known_anywhere = [
        exists().where(app == drains.c.app, address == drains.c.address)
        for app, address in (
            (job_registry.c.registry_key, job_registry.c.registry_value),
            (manual_addresses.c.app, manual_addresses.c.address),
            (departures.c.app, departures.c.address),
        )
    ]
    return [
        # The newest event stays: it is how a mirror knows that the history is still its own.
        (
            registry_events,
            (events.at < now - round(settings.event_retention_seconds * 1000))
            & (events.revision < select(registry_state.c.revision).scalar_subquery()),
        ),
        (departures, departures.c.last_seen < now - settings.lease_ms - DEPARTURE_DAYS * DAY),
        (drains, ~or_(*known_anywhere)),
        (nodes, nodes.c.seen_at < now - DAY),
        (audit, audit.c.at < now - AUDIT_DAYS * DAY),
        (trigger_keys, trigger_keys.c.created_at < retained),
        (job_waits, job_waits.c.since < retained),
        (run_counts, run_counts.c.hour < retained),
        (jobs, (jobs.c.deleted > 0) & ~exists().where(runs.c.job_id == jobs.c.id)),
        (scripts, ~exists().where(jobs.c.id == scripts.c.job_id)),
    ]


def _delete_some(ctx: Context, table: Table, expired: ColumnElement[bool]) -> int:
    key = list(table.primary_key)
    # Looking may take a whole table, which on SQLite must not hold up the writers.
    with ctx.db.read() as conn:
        found = [row._asdict() for row in conn.execute(select(*key).where(expired).limit(BATCH))]
    if found:
        # Row by row, because a list of composite keys makes the planners scan the table.
        one = delete(table).where(*(column == bindparam(column.name) for column in key), expired)
        ctx.db.write(lambda conn: conn.execute(one, found))
    return len(found)
