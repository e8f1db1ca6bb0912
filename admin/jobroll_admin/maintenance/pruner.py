"""Deleting what has expired, in batches small enough that nobody waits for them.

An open run is never deleted, nor is the fire with a job's last result, last success or the failure
that it is known by.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Row,
    Table,
    delete,
    exists,
    func,
    literal,
    or_,
    select,
)

from jobroll_admin.context import Context
from jobroll_admin.db.planning import hidden_from_planner, unindexed
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.cluster import audit, nodes
from jobroll_admin.db.tables.jobs import job_parents, job_waits, jobs, scripts
from jobroll_admin.db.tables.registry import (
    declarations,
    departures,
    drains,
    job_registry,
    manual_addresses,
    registry_events,
    registry_state,
)
from jobroll_admin.db.tables.runs import (
    failures,
    fire_keys,
    fires,
    map_items,
    result_parts,
    run_counts,
    run_logs,
    run_progress,
    runs,
    slot_counts,
    trigger_keys,
)
from jobroll_admin.model.records import ENDED, RETRIED, State
from jobroll_admin.registry.declarations import unused_declarations
from jobroll_admin.services.runs.listing import first_id_at
from jobroll_admin.times import DAY

BATCH = 1000
ROUND_SECONDS = 600
# It rests this many times as long as it works, so a backlog takes a bounded share of the database.
REST = 2
# But it does not rest until it has deleted this many runs for each one recorded meanwhile.
PACE = 1.25
# A jump in run ids, as after a restore, would otherwise count as that many new runs.
MOST_OWED = 100_000
# Fires are due on whole seconds. It leaves them this much of each, and starts no batch just before,
# unless it has fallen far behind.
FIRING_MS, BATCH_MS, URGENTLY_OWED = 450, 50, 20_000
AUDIT_DAYS = 366
DEPARTURE_DAYS = 7
RESULTS: tuple[State, ...] = ("succeeded", *RETRIED, "killed")
NEWEST_RUN = select(func.max(runs.c.id))

Deletion = Callable[[Connection], object]
"""One that deletes runs returns how many."""
Rows = Sequence[Row[*tuple[Any, ...]]]


class Pruner:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._round: Iterator[Deletion] | None = None
        self._next: Deletion | None = None
        self._newest_run: int | None = None
        self._owed = 0.0

    def run_once(self) -> float:
        """A deletion that fails is the one tried next, so the pruner fails until that works."""
        started = time.monotonic()
        if self._next is None:
            # An error ends a generator, so the round is kept only if it has got this far.
            batches, self._round = self._round or find_expired(self._ctx), None
            if (found := next(batches, None)) is None:
                self._newest_run, self._owed = None, 0
                return min(ROUND_SECONDS, self._ctx.settings.event_retention_seconds)
            self._round, self._next = batches, found
        deleted = self._ctx.db.write(self._next)
        self._next = None
        is_behind = self._is_behind(deleted if isinstance(deleted, int) else 0)
        pause = 0 if is_behind else REST * (time.monotonic() - started)
        return pause if self._owed >= URGENTLY_OWED else self._after_fires(pause)

    def _after_fires(self, pause: float) -> float:
        """Lengthen a pause that would end while a second's fires are being sent."""
        into_second = (self._ctx.db.now() + pause * 1000 + BATCH_MS) % 1000
        return pause + max(BATCH_MS + FIRING_MS - into_second, 0) / 1000

    def _is_behind(self, deleted_runs: int) -> bool:
        newest = _read(self._ctx, NEWEST_RUN)[0][0] or 0
        recorded, self._newest_run = newest - (self._newest_run or newest), newest
        self._owed = min(max(self._owed + PACE * recorded - deleted_runs, 0), MOST_OWED)
        return self._owed > 0


def find_expired(ctx: Context) -> Iterator[Deletion]:
    """One round. The looking takes no lock, because it may read a whole table."""
    for table, expired in _expiries(ctx):
        key = list(table.primary_key)[:2]
        while found := _read(ctx, select(*key).where(expired).limit(BATCH)):
            yield partial(_delete_by_key, key, found, expired)
            if len(found) < BATCH:
                break
    yield from _expired_runs(ctx)


def _delete_by_key(
    key: Sequence[Column[Any]], rows: Rows, condition: ColumnElement[bool], conn: Connection
) -> None:
    """`key` is the first one or two columns of a primary key.

    A list of pairs would make the planners scan the table, and a statement for each row is slow.
    """
    *leading, last = key
    groups = defaultdict(list)
    for row in rows:
        groups[row[:-1]].append(row[-1])
    for start, values in groups.items():
        matches = [column == value for column, value in zip(leading, start, strict=True)]
        conn.execute(delete(last.table).where(*matches, among(last, values), condition))


def _read(ctx: Context, query: Any) -> Rows:
    with ctx.db.read() as conn:
        return conn.execute(query).all()


def _expiries(ctx: Context) -> list[tuple[Table, ColumnElement[bool]]]:
    now, settings = ctx.db.now(), ctx.settings
    retained = now - settings.retention_days * DAY
    events, manual = registry_events.c, manual_addresses.c
    known_anywhere = [
        exists().where(app == drains.c.app, address == drains.c.address)
        for app, address in (
            (job_registry.c.registry_key, job_registry.c.registry_value),
            (manual.app, func.coalesce(manual.same_as, manual.address)),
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
        (declarations, unused_declarations()),
        (drains, ~or_(*known_anywhere)),
        (slot_counts, slot_counts.c.taken == 0),
        (nodes, nodes.c.seen_at < now - DAY),
        (audit, audit.c.at < now - AUDIT_DAYS * DAY),
        (trigger_keys, trigger_keys.c.created_at < retained),
        (job_waits, job_waits.c.since < retained),
        (run_counts, run_counts.c.hour < retained),
        (jobs, (jobs.c.deleted > 0) & ~exists().where(runs.c.job_id == jobs.c.id)),
        (scripts, ~exists().where(jobs.c.id == scripts.c.job_id)),
    ]


def _expired_runs(ctx: Context) -> Iterator[Deletion]:
    default, for_successes = ctx.settings.retention_days, ctx.settings.success_retention_days
    shorter = select(jobs.c.id, jobs.c.retention_days).where(jobs.c.retention_days < default)
    with ctx.db.read() as conn:
        brief_jobs = conn.execute(shorter).all()
        days = {default, for_successes or default, *(days for _, days in brief_jobs)}
        ends = {each: first_id_at(conn, _days_ago(ctx, each)) for each in days}
    # One walk along the old end of the table serves every job but those that keep less.
    yield from _walk(ctx, runs.c.id < ends[default])
    if for_successes:
        yield from _walk(ctx, runs.c.state == "succeeded", runs.c.id < ends[for_successes])
    for job_id, its_days in brief_jobs:
        for state in ENDED:
            of_job = runs.c.job_id == hidden_from_planner(literal(job_id)), runs.c.state == state
            yield from _walk(ctx, *of_job, runs.c.id < ends[its_days])


def _days_ago(ctx: Context, days: float) -> int:
    return ctx.db.now() - round(days * DAY)


def _walk(ctx: Context, *where: ColumnElement[bool]) -> Iterator[Deletion]:
    query = select(runs.c.id, runs.c.job_id, runs.c.fire_id, runs.c.finished_at).where(*where)
    query, after = query.order_by(runs.c.id).limit(BATCH), 0
    while rows := _read(ctx, query.where(runs.c.id > after)):
        yield partial(_delete_runs, _past_retention(ctx, rows))
        after = rows[-1].id


def _past_retention(ctx: Context, rows: Rows) -> Rows:
    newest = (
        select(runs.c.id)
        .where(runs.c.job_id == jobs.c.id, runs.c.state == state)
        .order_by(runs.c.id.desc())
        .limit(1)
        .scalar_subquery()
        for state in RESULTS
    )
    query = select(jobs.c.id, jobs.c.retention_days, jobs.c.deleted, jobs.c.failing_run, *newest)
    settings, job_ids = ctx.settings, {row.job_id for row in rows}
    cutoffs, success_cutoffs, kept_runs = {}, {}, set()
    for job_id, days, deleted, failing_run, success, *others in _read(
        ctx, query.where(among(jobs.c.id, job_ids))
    ):
        cutoffs[job_id] = _days_ago(ctx, days or settings.retention_days)
        if settings.success_retention_days and not days:
            success_cutoffs[job_id] = _days_ago(ctx, settings.success_retention_days)
        if not deleted:
            kept_runs |= {failing_run or 0, success or 0, max(id or 0 for id in (success, *others))}
    if success_cutoffs:
        # A child that is still waiting will read its parent's results.
        parent = job_parents.c.parent_id
        for (job_id,) in _read(ctx, select(parent).where(among(parent, job_ids))):
            success_cutoffs.pop(job_id, None)
    # A result is kept with the other shards and attempts of its fire.
    kept = {id for (id,) in _read(ctx, select(runs.c.fire_id).where(among(runs.c.id, kept_runs)))}
    ended = [row for row in rows if row.finished_at and row.fire_id not in kept]
    early = {row.fire_id for row in ended if row.finished_at < success_cutoffs.get(row.job_id, 0)}
    if early:
        # Without the retry that succeeded, a failed attempt would look like its fire's outcome.
        states = select(runs.c.fire_id, runs.c.state).where(among(runs.c.fire_id, early))
        early -= {fire_id for fire_id, state in _read(ctx, states) if state != "succeeded"}
    return [
        row
        for row in ended
        if row.finished_at < (success_cutoffs if row.fire_id in early else cutoffs)[row.job_id]
    ]


def _delete_runs(expired: Rows, conn: Connection) -> int:
    if not expired:
        return 0
    ids, job_ids, fire_ids, _ = map(set, zip(*expired, strict=True))
    # The locks keep a rerun from adding to a fire that is being deleted.
    conn.execute(
        select(jobs.c.id).where(among(jobs.c.id, job_ids)).order_by(jobs.c.id).with_for_update()
    )
    for column in (run_logs.c.run_id, run_progress.c.run_id, result_parts.c.run_id, runs.c.id):
        conn.execute(delete(column.table).where(among(column, ids)))
    of_fires = among(failures.c.fire_id, fire_ids)
    conn.execute(delete(failures).where(of_fires, among(failures.c.run_id, ids)))
    still_used = conn.scalars(select(runs.c.fire_id).where(among(runs.c.fire_id, fire_ids)))
    _delete_fires(conn, fire_ids.difference(still_used))
    return len(ids)


def _delete_fires(conn: Connection, ids: set[int]) -> None:
    keyed = select(fires.c.job_id, fires.c.key).where(fires.c.key.is_not(None))
    if keys := conn.execute(keyed.where(among(fires.c.id, ids))).all():
        of_fires = among(unindexed(fire_keys.c.fire_id), ids)
        _delete_by_key([fire_keys.c.job_id, fire_keys.c.key], keys, of_fires, conn)
    for column in (map_items.c.fire_id, fires.c.id):
        conn.execute(delete(column.table).where(among(column, ids)))
