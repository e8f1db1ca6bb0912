"""Lists of runs, newest first, in time that does not grow with the history.

Each index on `runs` slows every fire, so there is none for a time or an executor. A list is read
from a range of ids instead: ids follow the order in which runs were recorded.

A run may be due, or end, any time after it was recorded, so no id is too low to match those times,
or an executor. Such a search reads a limited number of runs for a page. If older ones are left, the
page has a next one, even though it is short or empty.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypedDict, TypeVarTuple, Unpack

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Select,
    bindparam,
    case,
    cast,
    desc,
    func,
    literal,
    select,
    union_all,
)

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.matching import json_text
from jobroll_admin.db.paging import DEFAULT_LIMIT, CountedPage, Page, page_of
from jobroll_admin.db.planning import for_each, force_index, hidden_from_planner, unindexed
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import fires, runs
from jobroll_admin.model.records import ENDED, STATES, Run, State
from jobroll_admin.services.runs.queries import load_runs

Columns = TypeVarTuple("Columns")
TimeKind = Literal["recorded", "due", "ended"]

# Ids follow creation times, except that a transaction may take this long to insert its runs.
ID_DISORDER_MS = 60_000
# Someone who may see more apps than this usually fills a page from the latest runs of all apps.
FEW_APPS = 10
# How many of those to look through for each that is wanted, before turning to each app's own.
LOOK_BACK = 100
# How many runs of each state a page reads, for a condition that no range of ids can express.
SCAN_LIMIT = 5000
# How many of the last fires before a time are checked for having been recorded late.
LATE_FIRES = 500
# A list counts and sorts at most this many of its newest runs.
MOST_COUNTED = 1000
TIME_COLUMNS = {"recorded": runs.c.created_at, "due": runs.c.due_at, "ended": runs.c.finished_at}
ORDERS = ("due", "duration")


class Filters(TypedDict, total=False):
    job_id: int | None
    app: str | None
    address: str | None
    states: Collection[State]
    since: int | None
    until: int | None
    time: TimeKind
    """What `since` and `until` are about. By default, when a run was recorded."""


@dataclass(frozen=True)
class RunsPage(CountedPage[Run]):
    """The total is of this page and those after it, or of all pages of a sorted list."""

    is_total_whole: bool
    """Otherwise there are more, or older runs have not been searched."""
    searched_back_to: int | None
    """If the search stopped short of filling this page, when the last run it read was recorded."""


def list_runs(
    ctx: Context,
    who: Principal,
    *,
    cursor: int | None = None,
    limit: int = DEFAULT_LIMIT,
    **filters: Unpack[Filters],
) -> Page[Run]:
    with ctx.db.read() as conn:
        search = _begin_search(conn, who, filters, cursor, limit + 1)
        page = page_of(search.ids(), limit, int)
        return Page(search.load(page.items, ctx.db.now()), page.next or search.unread_below)


def browse_runs(
    ctx: Context,
    who: Principal,
    *,
    order: str | None,
    descending: bool,
    cursor: int | None,
    limit: int,
    **filters: Unpack[Filters],
) -> RunsPage:
    """As `list_runs`, with a total. With one of `ORDERS`, the cursor is an offset."""
    now = ctx.db.now()
    with ctx.db.read() as conn:
        search = _begin_search(conn, who, filters, None if order else cursor, MOST_COUNTED + 1)
        found, unread_below = search.ids(), search.unread_below
        counted, searched_back_to = found[:MOST_COUNTED], None
        if order:
            offset = cursor or 0
            ids = _sorted(conn, counted, order, descending, now)[offset : offset + limit]
            following = offset + limit if offset + limit < len(counted) else None
        else:
            page = page_of(found, limit, int)
            ids, following = page.items, page.next or unread_below
            if unread_below and not page.next:
                searched_back_to = conn.scalar(_recorded_from(unread_below))
        is_whole = len(found) <= MOST_COUNTED and not unread_below
        return RunsPage(search.load(ids, now), following, len(counted), is_whole, searched_back_to)


def first_id_at(conn: Connection, moment: int) -> int:
    """Bisect the primary key for the first run created at or after `moment`, to save an index."""
    low = conn.scalar(select(func.min(runs.c.id))) or 0
    high = _end_of_ids(conn)
    query = _recorded_from(bindparam("id"))
    while low < high:
        middle = (low + high) // 2
        created_at = conn.scalar(query, {"id": middle})
        if created_at is not None and created_at < moment:
            low = middle + 1
        else:
            high = middle
    return low


def newest_of_states(
    query: Select[*Columns], index: str, states: Collection[State], count: int
) -> Select[*Columns]:
    """The `count` highest ids among what `query` finds for each state, from the highest id down.

    Each state is one stretch of the index, within which ids are in order.
    """
    query = query.with_hint(*force_index(runs, index)).order_by(runs.c.id.desc())
    parts = (query.where(runs.c.state == state) for state in sorted(set(states)))
    merged = union_all(*(select(part.subquery()) for part in parts)).subquery()
    return select(merged).order_by(merged.c.id.desc()).limit(count)


def _recorded_from(id: int | ColumnElement[int]) -> Select[int]:
    return select(runs.c.created_at).where(runs.c.id >= id).order_by(runs.c.id).limit(1)


def _end_of_ids(conn: Connection) -> int:
    return (conn.scalar(select(func.max(runs.c.id))) or 0) + 1


def _sorted(conn: Connection, ids: list[int], order: str, descending: bool, now: int) -> list[int]:
    """A run that never started has no duration, and comes last either way."""
    duration = func.coalesce(runs.c.finished_at, now) - runs.c.started_at
    key: ColumnElement[Any] = runs.c.due_at if order == "due" else duration
    keys = [each.desc() if descending else each for each in (key, runs.c.id)]
    query = select(runs.c.id).with_hint(*force_index(runs)).where(among(runs.c.id, ids))
    return list(conn.scalars(query.order_by(key.is_(None), *keys)))


def _begin_search(
    conn: Connection, who: Principal, filters: Filters, cursor: int | None, count: int
) -> "_Search":
    app, address, states = filters.get("app"), filters.get("address"), filters.get("states", ())
    since, until = filters.get("since"), filters.get("until")
    time = "recorded" if since is None and until is None else filters.get("time", "recorded")
    apps = None if who.sees_all else list(who.grants)
    if app is not None:
        apps = [app] if who.can("viewer", app) else []
    # A queued run is on no executor, and has not ended.
    if time == "ended":
        states = states or ENDED
    elif address:
        states = states or [state for state in STATES if state != "queued"]
    end = _end_of_ids(conn) if cursor is None else cursor
    search = _Search(conn, filters.get("job_id"), apps, states, count, end)
    if address:
        search.where += [runs.c.address == address, runs.c.started_at.is_not(None)]
    if since is not None:
        search.keep_since(since, time)
    if until is not None:
        search.keep_until(until, time)
    if address or time != "recorded":
        search.limit_reading()
    return search


@dataclass
class _Search:
    """Finds the `count` highest ids from `start` to below `end`. `apps=None` is all.

    Each bound is given once: of two, SQLite may use the looser.
    """

    conn: Connection
    job_id: int | None
    apps: list[str] | None
    states: Collection[State]
    count: int
    end: int
    start: int = 0
    where: list[ColumnElement[bool]] = field(default_factory=list)
    recorded_late: set[int] = field(default_factory=set)
    """Ids that match, and may be past `end`."""
    unread_below: int | None = None
    """The cursor from which to go on, if runs below `start` might match."""

    def keep_since(self, since: int, time: TimeKind) -> None:
        column: ColumnElement[Any] = TIME_COLUMNS[time]
        if time == "recorded":
            self.start = first_id_at(self.conn, since - ID_DISORDER_MS)
        elif time == "due":
            # As `last_due_time`, for a `missed` record that stands for many due times.
            last_at = cast(json_text(self.conn, runs.c.reason, 1, "last_at"), BigInteger)
            last_due = func.coalesce(last_at, runs.c.created_at)
            column = case((runs.c["count"] > 1, last_due), else_=column)
        self.where.append(column >= since)

    def keep_until(self, until: int, time: TimeKind) -> None:
        self.where.append(TIME_COLUMNS[time] < until)
        if time == "due":
            self._keep_due_until(until)
        else:
            self.end = min(self.end, first_id_at(self.conn, until + ID_DISORDER_MS))

    def limit_reading(self) -> None:
        if (start := self._scan_start()) > self.start:
            self.start = self.unread_below = start

    def ids(self) -> list[int]:
        """Highest first."""
        found = self._of_apps() if self.job_id is None else self._of_job(self.job_id)
        return sorted({*found, *self.recorded_late}, reverse=True)[: self.count]

    def load(self, ids: list[int], now: int) -> list[Run]:
        found = {run.id: run for run in load_runs(self.conn, now, ids)}
        # A run may have moved on between the two queries.
        in_order = (found[id] for id in ids if id in found)
        return [run for run in in_order if not self.states or run.state in self.states]

    def _keep_due_until(self, until: int) -> None:
        """A due time is recorded late when the cluster was down or behind, or its job was stuck."""
        conn, everything = self.conn, replace(self)
        # Nothing is recorded during an outage, so the next run marks its end.
        resumed_at = conn.scalar(_recorded_from(first_id_at(conn, until))) or until
        late = self._last_fires_recorded_after(until, resumed_at + ID_DISORDER_MS)
        if len(late) > LATE_FIRES // 2:
            resumed_at = max(late.values())
        self.end = min(self.end, first_id_at(conn, resumed_at + ID_DISORDER_MS))
        if self.end == everything.end:
            return
        if late:
            query = select(runs.c.id).where(among(runs.c.id, late), *self._conditions())
            self.recorded_late.update(id for id in conn.scalars(query) if id < everything.end)
        # Few runs are missed, and one job has few runs, so these can be read from the newest.
        if self.job_id is None:
            everything.states = [state for state in self.states or STATES if state == "missed"]
        if self.job_id is not None or everything.states:
            everything.start = max(self.end, everything._scan_start())
            self.recorded_late.update(everything.ids())

    def _last_fires_recorded_after(self, until: int, after: int) -> dict[int, int]:
        """Of the last fires before `until`: the id of each late one's first run, and its time."""
        last = select(fires.c.id).where(fires.c.scheduled_at < until)
        last = last.with_hint(*force_index(fires, "ix_fires_scheduled_at_job_id"))
        ids = self.conn.scalars(last.order_by(fires.c.scheduled_at.desc()).limit(LATE_FIRES)).all()
        query = select(runs.c.id, runs.c.created_at).with_hint(*force_index(runs, "uq_runs_fire"))
        late = among(runs.c.fire_id, ids), runs.c.due_at < until, runs.c.created_at >= after
        return dict(self.conn.execute(query.where(*late).limit(SCAN_LIMIT)).all())

    def _conditions(self) -> list[ColumnElement[bool]]:
        """All that a run must match, for a query that already has its ids."""
        wanted = {
            runs.c.job_id: None if self.job_id is None else [self.job_id],
            runs.c.app: self.apps,
            runs.c.state: self.states or None,
        }
        scope = [among(unindexed(col), some) for col, some in wanted.items() if some is not None]
        return scope + self.where

    def _scan_start(self) -> int:
        """The lowest id from which no state has over `SCAN_LIMIT` runs below `end`."""
        index, scope = "ix_runs_state_id", []
        if self.job_id is not None:
            index, scope = "ix_runs_job_id_state_id", [_is(runs.c.job_id, self.job_id)]
        elif self.apps and len(self.apps) == 1:
            index, scope = "ix_runs_app_state_id", [_is(runs.c.app, self.apps[0])]
        elif self.apps == []:
            return 0
        ids = select(runs.c.id).where(*scope, runs.c.id < self.end)
        first_unread = self.conn.scalar(self._by_state(index, ids.offset(SCAN_LIMIT).limit(1)))
        return 0 if first_unread is None else first_unread + 1

    def _of_job(self, job_id: int) -> Collection[int]:
        where = [_is(runs.c.job_id, job_id)]
        if self.apps is not None:
            # Without this, it would take the job's whole history to find that none of it matches.
            possible = among(jobs.c.app, self.apps) | jobs.c.moved
            if not self.conn.scalar(select(jobs.c.id).where(jobs.c.id == job_id, possible)):
                self.unread_below = None
                return ()
            where.append(among(runs.c.app, self.apps))
        query = self._by_state("ix_runs_job_id_state_id", self._matching(*where))
        return self.conn.scalars(query).all()

    def _of_apps(self) -> Collection[int]:
        if self.apps is None:
            query = self._matching()
            if self.states:
                return self.conn.scalars(self._by_state("ix_runs_state_id", query)).all()
            return self.conn.scalars(query.order_by(runs.c.id.desc())).all()
        if len(self.apps) > FEW_APPS:
            look_back = min(LOOK_BACK * self.count, SCAN_LIMIT)
            latest = replace(self, start=max(self.start, self.end - look_back))
            query = self._by_state(
                "ix_runs_state_id", latest._matching(among(runs.c.app, self.apps))
            )
            found = list(self.conn.scalars(query))
            if len(found) == self.count or latest.start == self.start:
                return found
        return self._of_each_app(self.apps)

    def _of_each_app(self, apps: list[str]) -> Collection[int]:
        def newest(of_app: ColumnElement[bool]) -> Select[int]:
            return self._by_state("ix_runs_app_state_id", self._matching(of_app))

        if self.conn.dialect.name == "postgresql":
            query = for_each(runs.c.app, apps, newest).order_by(desc("id")).limit(self.count)
            return self.conn.scalars(query).all()
        query = newest(runs.c.app == bindparam("app", type_=runs.c.app.type))
        found: list[int] = []
        for app in apps:
            # Once there are enough, only higher ids can take a place among them.
            start = found[-1] if len(found) == self.count else self.start
            more = self.conn.scalars(query, {"app": app, "start": start}).all()
            found = sorted([*found, *more], reverse=True)[: self.count]
        return found

    def _by_state(self, index: str, query: Select[int]) -> Select[int]:
        return newest_of_states(query, index, self.states or STATES, self.count)

    def _matching(self, *where: ColumnElement[bool]) -> Select[int]:
        in_range = runs.c.id.between(bindparam("start", self.start, BigInteger), self.end - 1)
        ids = select(runs.c.id).where(*where, *self.where, in_range)
        return ids.limit(self.count)


def _is(column: ColumnElement[Any], value: int | str) -> ColumnElement[bool]:
    return column == hidden_from_planner(literal(value))
