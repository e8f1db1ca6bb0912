"""The `concurrency` and `rate` of jobs and pools, kept up to date as one transaction claims runs.

A run starts only while the rows of its job and of its pool are locked, so what is counted under
those locks is exact for the whole cluster. Active runs are counted afresh each time. There is thus
no counter for a crash to leave wrong, and a run that is lost gives its place back by ending.
"""

from collections import Counter
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from msgspec import json
from sqlalchemy import Connection, Row, func, select

from jobroll_admin.db.planning import force_index
from jobroll_admin.db.sets import among, update_rows
from jobroll_admin.db.tables.jobs import jobs, pools
from jobroll_admin.db.tables.runs import IS_ACTIVE, runs
from jobroll_admin.delivery import pull
from jobroll_admin.model.limits import Rate, parse_rate
from jobroll_admin.model.reasons import Reason, because
from jobroll_admin.model.records import LockedJob
from jobroll_admin.registry.mirror import AppMembers, Membership
from jobroll_admin.runs.unit_of_work import UnitOfWork

UNLIMITED = 2**31
# Starts this close together, as a part of the period, are recorded as one entry at the later time.
ENTRIES_PER_PERIOD = 100
# Runs take varying times to reach their handlers, which must see the rate kept too. So the period
# is stretched a little, and a rate for each second is spread over it instead of spent at once.
MARGINS_MS = {"s": 50, "m": 1000, "h": 1000}
# A pull executor learns up to this much later of a run that another node has claimed for it.
PULL_MARGIN_MS = round(pull.POLL_SECONDS * 1000)
BURST_MS, BURSTS = 100, 8

POOLS = select(pools).where(among(pools.c.app, name="apps"))
LOCK_POOLS = (
    select(pools).where(among(pools.c.id, name="ids")).order_by(pools.c.id).with_for_update()
)
MEMBERS = select(jobs.c.id, jobs.c.app, jobs.c.pool).where(among(jobs.c.pool, name="names"))
RUNNING = (
    select(runs.c.job_id, func.count())
    .where(among(runs.c.job_id, name="ids"), IS_ACTIVE)
    .group_by(runs.c.job_id)
    .with_hint(*force_index(runs, "ix_runs_job_id_state_id"))
)

PoolKey = tuple[str, str | None]
PoolRow = Row[*tuple[Any, ...]]

_read_starts = json.Decoder(list[tuple[int, int]]).decode
_parse_rate = lru_cache(maxsize=256)(parse_rate)


class Limit:
    """How many more runs one job or one pool may start now."""

    def __init__(
        self,
        source: Any,
        running: int,
        recent: str | None,
        now: int,
        members: AppMembers,
        pool: str = "",
    ) -> None:
        """`source` has `concurrency` and `rate`. `recent` is a JSON list of times and counts."""
        self.pool = pool
        self.rate: Rate | None = _parse_rate(source.rate) if source.rate else None
        self.taken = 0
        self._concurrency: int | None = source.concurrency
        self._places = self._concurrency - running if self._concurrency else UNLIMITED
        self._now = now
        self._pull_margin = PULL_MARGIN_MS if members.has_pulling else 0
        self._starts = _read_starts(recent) if recent and self.rate else []
        self._allowed = min(
            (most - self._started_in(span) for span, most in self._windows()), default=UNLIMITED
        )

    @property
    def left(self) -> int:
        return max(min(self._places, self._allowed) - self.taken, 0)

    def why_reached(self) -> Reason:
        kind, names = ("pool", {"pool": self.pool}) if self.pool else ("job", {})
        if self._places <= self.taken:
            return because(f"{kind}_concurrency", n=self._concurrency, **names)
        return because(f"{kind}_rate", rate=str(self.rate), **names)

    def opens_at(self) -> int | None:
        """When its rate next allows a start. None if the rate is not what stands in the way."""
        times = []
        for span, most in self._windows():
            count = 0
            for at, started in reversed([*self._starts, (self._now, self.taken)]):
                if (count := count + started) >= most:
                    times.append(at + span)
                    break
        return max((time for time in times if time > self._now), default=None)

    def recent_starts(self) -> str:
        assert self.rate
        span, step = self._windows()[0][0], self.rate.period_ms // ENTRIES_PER_PERIOD
        starts, at, count = [s for s in self._starts if s[0] + span > self._now], self._now, 0
        # Another node's idea of the database's clock may be a little ahead.
        if starts and starts[-1][0] // step >= at // step:
            last, count = starts.pop()
            at = max(at, last)
        return json.encode([*starts, (at, count + self.taken)]).decode()

    def _windows(self) -> list[tuple[int, int]]:
        """Spans of time, each with the most starts that it may hold."""
        if not (rate := self.rate):
            return []
        whole = rate.period_ms + MARGINS_MS[rate.unit] + self._pull_margin, rate.starts
        return [whole, (BURST_MS, -(-rate.starts // BURSTS))] if rate.unit == "s" else [whole]

    def _started_in(self, span: int) -> int:
        return sum(count for at, count in self._starts if at + span > self._now)


class Limits:
    """The limits of some locked jobs. Creating it locks their pools."""

    def __init__(
        self, work: UnitOfWork, locked: Collection[LockedJob], membership: Membership
    ) -> None:
        self._work = work
        self._pools: dict[PoolKey, tuple[int, Limit]] = {}
        self._own: dict[int, Limit] = {}
        if not (limited := [job for job in locked if job.queued and job.rules.has_limits]):
            return
        conn = work.conn
        if keys := {(job.rules.app, job.rules.pool) for job in limited if job.rules.pool}:
            known = conn.execute(POOLS, {"apps": {app for app, _ in keys}})
            ids = [row.id for row in known if (row.app, row.name) in keys]
            rows = conn.execute(LOCK_POOLS, {"ids": ids}).all()
            self._pools = _measure(conn, rows, work.now, membership)
        running = count_running(conn, [job.id for job in limited if job.rules.concurrency])
        for job in limited:
            if job.rules.concurrency or job.rules.rate:
                members = membership.of(job.rules.app)
                self._own[job.id] = Limit(
                    job.rules, running[job.id], job.recent_starts, work.now, members
                )

    def of(self, job: LockedJob) -> list[Limit]:
        """Its own limit, and then its pool's, if it has them."""
        if not job.rules.has_limits:
            return []
        _, pool = self._pools.get((job.rules.app, job.rules.pool), (0, None))
        return [limit for limit in (self._own.get(job.id), pool) if limit]

    def write(self) -> None:
        for id, limit in self._own.items():
            if limit.rate and limit.taken:
                self._work.jobs[id].recent_starts = limit.recent_starts()
        rated = [(id, pool) for id, pool in self._pools.values() if pool.rate and pool.taken]
        rows = [(id, pool.recent_starts()) for id, pool in rated]
        update_rows(self._work.conn, pools, ["recent_starts"], rows)


def full_pools(conn: Connection, app: str, now: int, membership: Membership) -> set[str]:
    """It takes no lock, so it serves only to pass over jobs that could start nothing."""
    found = _measure(conn, conn.execute(POOLS, {"apps": [app]}).all(), now, membership)
    return {limit.pool for _, limit in found.values() if not limit.left}


def count_running(conn: Connection, job_ids: Collection[int]) -> Counter[int]:
    return Counter(dict(conn.execute(RUNNING, {"ids": job_ids}).all()) if job_ids else {})


def count_running_in(conn: Connection, rows: Collection[PoolRow]) -> Counter[PoolKey]:
    """A deleted job's runs go on to their end, and keep their places until then."""
    keys = {(row.app, row.name) for row in rows}
    found = conn.execute(MEMBERS, {"names": {name for _, name in keys}}) if keys else ()
    members = {id: (app, pool) for id, app, pool in found if (app, pool) in keys}
    totals: Counter[PoolKey] = Counter()
    for id, count in count_running(conn, members).items():
        totals[members[id]] += count
    return totals


def _measure(
    conn: Connection, rows: Collection[PoolRow], now: int, membership: Membership
) -> dict[PoolKey, tuple[int, Limit]]:
    running = count_running_in(conn, [row for row in rows if row.concurrency])
    measured = {}
    for row in rows:
        key, members = (row.app, row.name), membership.of(row.app)
        measured[key] = row.id, Limit(row, running[key], row.recent_starts, now, members, row.name)
    return measured
