"""Lists of runs, newest first, in time that does not grow with the history.

Each index on `runs` slows every fire, so there is none for a time or an executor. A list is read
from a range of ids instead: ids follow the order in which runs were recorded.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Connection,
    Select,
    bindparam,
    func,
    literal,
    select,
    union_all,
)

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.paging import DEFAULT_LIMIT, Page, page_of
from jobroll_admin.db.planning import force_index, hidden_from_planner
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import fires, runs
from jobroll_admin.model.records import ENDED, STATES, Run, State
from jobroll_admin.services.runs.queries import last_due_time, load_runs

TimeKind = Literal["recorded", "due", "ended"]

# Ids follow creation times, except that a transaction may take this long to insert its runs.
ID_DISORDER_MS = 60_000
# Someone who may see more apps than this usually fills a page from the latest runs of all apps.
FEW_APPS = 10
# How many of those to look through for each that is wanted, before turning to each app's own.
LOOK_BACK = 100
# How many runs of each state are read for a condition that no range of ids can express.
SCAN_LIMIT = 4000
# How many of the last fires before a time are checked for having been recorded late.
LATE_FIRES = 1000
TIME_COLUMNS = {"recorded": runs.c.created_at, "due": runs.c.due_at, "ended": runs.c.finished_at}


def list_runs(
    ctx: Context,
    who: Principal,
    *,
    job_id: int | None = None,
    app: str | None = None,
    address: str | None = None,
    states: Collection[State] = (),
    since: int | None = None,
    until: int | None = None,
    time: TimeKind = "recorded",
    cursor: int | None = None,
    limit: int = DEFAULT_LIMIT,
) -> Page[Run]:
    """`time` says what `since` and `until` are about.

    With an `address`, a page may be short, or empty, and still have a next one.
    """
    apps = None if who.sees_all else list(who.grants)
    if app is not None:
        apps = [app] if who.can("viewer", app) else []
    # A queued run is on no executor, and has not ended.
    if time == "ended" and (since or until):
        states = states or ENDED
    elif address:
        states = states or [state for state in STATES if state != "queued"]
    with ctx.db.read() as conn:
        end = _end_of_ids(conn) if cursor is None else cursor
        search = _Search(conn, job_id, apps, states, [], 0, end, limit + 1)
        if since is not None:
            search.keep_since(since, time)
        if until is not None:
            search.keep_until(until, time)
        unread = search.keep_address(address) if address else None
        found = load_runs(conn, ctx.db.now(), sorted(search.ids(), reverse=True)[: limit + 1])
    page = page_of(found, limit, lambda run: run.id)
    # A run may have moved on between the two queries.
    items = [run for run in page.items if not states or run.state in states]
    if since is not None and time == "due":
        items = [run for run in items if max(run.due_at, last_due_time(run)) >= since]
    return Page(items, page.next or unread)


def first_id_at(conn: Connection, moment: int) -> int:
    """Bisect the primary key for the first run created at or after `moment`, to save an index."""
    low = conn.scalar(select(func.min(runs.c.id))) or 0
    high = _end_of_ids(conn)
    while low < high:
        middle = (low + high) // 2
        query = select(runs.c.created_at).where(runs.c.id >= middle).order_by(runs.c.id).limit(1)
        created_at = conn.scalar(query)
        if created_at is not None and created_at < moment:
            low = middle + 1
        else:
            high = middle
    return low


def _end_of_ids(conn: Connection) -> int:
    return (conn.scalar(select(func.max(runs.c.id))) or 0) + 1


@dataclass
class _Search:
    """Finds ids from `start` to below `end` that include the `count` highest. `apps=None` is all.

    Each bound is given once: of two, SQLite may use the looser.
    """

    conn: Connection
    job_id: int | None
    apps: list[str] | None
    states: Collection[State]
    where: list[ColumnElement[bool]]
    start: int
    end: int
    count: int

    def keep_since(self, since: int, time: TimeKind) -> None:
        condition = TIME_COLUMNS[time] >= since
        if time == "due":
            # A `missed` record is made after the last of the due times that it stands for.
            condition |= (runs.c["count"] > 1) & (runs.c.created_at >= since)
        self.where.append(condition)
        self.start = first_id_at(self.conn, since - ID_DISORDER_MS)
        if time != "recorded":
            # A retry is due, and a long run ends, some time after it was recorded.
            self.start = self._scan_start(self.start)

    def keep_until(self, until: int, time: TimeKind) -> None:
        self.where.append(TIME_COLUMNS[time] < until)
        recorded_by = max(until, self._last_recorded(until)) if time == "due" else until
        self.end = min(self.end, first_id_at(self.conn, recorded_by + ID_DISORDER_MS))

    def keep_address(self, address: str) -> int | None:
        """Returns the cursor from which to go on, if this leaves older runs unread."""
        self.where += [runs.c.address == address, runs.c.started_at.is_not(None)]
        start = self._scan_start(self.end)
        if start <= self.start:
            return None
        self.start = start
        return start

    def ids(self) -> set[int]:
        return (
            self._of_apps(self.apps)
            if self.job_id is None
            else self._of_job(self.job_id, self.apps)
        )

    def _last_recorded(self, until: int) -> int:
        """What falls due during an outage is recorded when the outage is over."""
        last = select(fires.c.id).where(fires.c.scheduled_at < until)
        last = last.with_hint(*force_index(fires, "ix_fires_scheduled_at_job_id"))
        ids = self.conn.scalars(last.order_by(fires.c.scheduled_at.desc()).limit(LATE_FIRES)).all()
        query = select(func.max(runs.c.created_at)).with_hint(*force_index(runs, "uq_runs_fire"))
        first_runs = among(runs.c.fire_id, ids), runs.c.shard == 0, runs.c.attempt == 1
        return self.conn.scalar(query.where(*first_runs, runs.c.due_at < until)) or 0

    def _scan_start(self, end: int) -> int:
        """The lowest id from which no state has over `SCAN_LIMIT` runs below `end`."""
        index, scope = "ix_runs_state_id", []
        if self.job_id is not None:
            index, scope = (
                "ix_runs_job_id_state_id",
                [runs.c.job_id == hidden_from_planner(literal(self.job_id))],
            )
        elif self.apps and len(self.apps) == 1:
            index, scope = (
                "ix_runs_app_state_id",
                [runs.c.app == hidden_from_planner(literal(self.apps[0]))],
            )
        ids = select(runs.c.id).with_hint(*force_index(runs, index)).where(*scope, runs.c.id < end)
        last = ids.order_by(runs.c.id.desc()).offset(SCAN_LIMIT - 1).limit(1)
        parts = (last.where(runs.c.state == state) for state in set(self.states) or STATES)
        query = union_all(*(select(part.subquery()) for part in parts))
        return max(self.conn.scalars(query), default=0)

    def _of_job(self, job_id: int, apps: list[str] | None) -> set[int]:
        where = [runs.c.job_id == hidden_from_planner(literal(job_id))]
        if apps is not None:
            # Without this, it would take the job's whole history to find that none of it matches.
            possible = among(jobs.c.app, apps) | jobs.c.moved
            if not self.conn.scalar(select(jobs.c.id).where(jobs.c.id == job_id, possible)):
                return set()
            where.append(among(runs.c.app, apps))
        return set(self.conn.scalars(self._by_state("ix_runs_job_id_state_id", *where)))

    def _of_apps(self, apps: list[str] | None) -> set[int]:
        if apps is None:
            query = self._by_state("ix_runs_state_id") if self.states else self._newest()
            return set(self.conn.scalars(query))
        if len(apps) > FEW_APPS:
            latest = replace(self, start=max(self.start, self.end - LOOK_BACK * self.count))
            query = latest._by_state("ix_runs_state_id", among(runs.c.app, apps))
            found = set(self.conn.scalars(query))
            if len(found) >= self.count:
                return found
        of_app = runs.c.app == hidden_from_planner(bindparam("app", type_=runs.c.app.type))
        query = self._by_state("ix_runs_app_state_id", of_app)
        return {id for app in apps for id in self.conn.scalars(query, {"app": app})}

    def _by_state(self, index: str, *where: ColumnElement[bool]) -> CompoundSelect[int]:
        """Each state is one stretch of the index, within which ids are in order."""
        newest = self._newest(*where).with_hint(*force_index(runs, index))
        parts = (newest.where(runs.c.state == state) for state in set(self.states) or STATES)
        return union_all(*(select(part.subquery()) for part in parts))

    def _newest(self, *where: ColumnElement[bool]) -> Select[int]:
        ids = select(runs.c.id).where(
            *where, *self.where, runs.c.id.between(self.start, self.end - 1)
        )
        return ids.order_by(runs.c.id.desc()).limit(self.count)
