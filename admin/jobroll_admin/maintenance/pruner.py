"""Deleting what has expired, in batches small enough that nobody waits for them.

An open run is never deleted, nor is a job's last result or its last success.
"""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Table,
    bindparam,
    delete,
    exists,
    literal,
    or_,
    select,
)

from jobroll_admin.context import Context
from jobroll_admin.db.planning import unforeseen
from jobroll_admin.db.sets import among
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
from jobroll_admin.db.tables.runs import run_counts, run_logs, run_progress, runs, trigger_keys
from jobroll_admin.model.records import ENDED, RETRIED, State
from jobroll_admin.services.runs.queries import first_id_at
from jobroll_admin.times import DAY

ROUND_SECONDS = 600
# It rests this many times as long as it works, so a backlog takes a bounded share of the database.
REST = 2
AUDIT_DAYS = 366
DEPARTURE_DAYS = 7
BATCH = 500
RESULTS: tuple[State, ...] = ("succeeded", *RETRIED, "killed")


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


def prune_runs(ctx: Context) -> Iterator[int]:
    """Yields the number deleted after each batch, so that the caller sets the pace."""
    default = ctx.settings.retention_days
    shorter = select(jobs.c.id, jobs.c.retention_days).where(jobs.c.retention_days < default)
    with ctx.db.read() as conn:
        hasty = conn.execute(shorter).all()
        days = {default, *(days for _, days in hasty)}
        ends = {each: first_id_at(conn, ctx.db.now() - each * DAY) for each in days}
    # One walk along the old end of the table serves every job but those that keep less.
    yield from _walk(ctx, runs.c.id < ends[default])
    for job_id, its_days in hasty:
        for state in ENDED:
            of_job = runs.c.job_id == unforeseen(literal(job_id)), runs.c.state == state
            yield from _walk(ctx, *of_job, runs.c.id < ends[its_days])


def _walk(ctx: Context, *where: ColumnElement[bool]) -> Iterator[int]:
    query = select(runs.c.id, runs.c.job_id, runs.c.fire_key, runs.c.finished_at).where(*where)
    after = 0
    while True:
        with ctx.db.read() as conn:
            batch = query.where(runs.c.id > after).order_by(runs.c.id).limit(BATCH)
            rows = conn.execute(batch).all()
            doomed = _expired(ctx, conn, rows) if rows else []
        if not rows:
            return
        if doomed:
            ctx.db.write(partial(_delete, doomed))
        after = rows[-1].id
        yield len(doomed)


def _expired(ctx: Context, conn: Connection, rows: Sequence[Row[*tuple[Any, ...]]]) -> list[int]:
    newest = (
        select(runs.c.id)
        .where(runs.c.job_id == jobs.c.id, runs.c.state == state)
        .order_by(runs.c.id.desc())
        .limit(1)
        .scalar_subquery()
        for state in RESULTS
    )
    query = select(jobs.c.id, jobs.c.retention_days, jobs.c.deleted, *newest)
    cutoffs, keepers = {}, set()
    for job_id, days, deleted, success, *others in conn.execute(
        query.where(among(jobs.c.id, {row.job_id for row in rows}))
    ):
        cutoffs[job_id] = ctx.db.now() - (days or ctx.settings.retention_days) * DAY
        if not deleted:
            keepers |= {success or 0, max(id or 0 for id in (success, *others))}
    # A result is kept with the other shards and attempts of its fire.
    fires = select(runs.c.job_id, runs.c.fire_key).where(among(runs.c.id, keepers))
    kept = set(map(tuple, conn.execute(fires)))
    return [
        id
        for id, job_id, key, finished_at in rows
        if finished_at and finished_at < cutoffs[job_id] and (job_id, key) not in kept
    ]


def _delete(ids: list[int], conn: Connection) -> None:
    for column in (run_logs.c.run_id, run_progress.c.run_id, runs.c.id):
        conn.execute(delete(column.table).where(among(column, ids)))
