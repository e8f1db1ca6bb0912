"""Reading runs, in time that does not grow with the history."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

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
from jobroll_admin.db.sets import among, fetch_rows
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import failures, run_progress, runs
from jobroll_admin.model.records import OPEN, STATES, Fire, Run, State
from jobroll_admin.phrases import _
from jobroll_admin.runs.fan_in import Match, load_history
from jobroll_admin.runs.unit_of_work import FIRES_BY_ID, RUNS_BY_FIRE, RUNS_BY_ID
from jobroll_admin.services.jobs.queries import Wait
from jobroll_executor.wire import Progress

# Ids follow creation times, except that a transaction may take this long to insert its runs.
ID_DISORDER_MS = 60_000
# Someone who may see more apps than this usually fills a page from the latest runs of all apps.
FEW_APPS = 10
# How many of those to look through for each that is wanted, before turning to each app's own.
LOOK_BACK = 100


def get_run(ctx: Context, who: Principal, run_id: int) -> Run:
    with ctx.db.read() as conn:
        found = load_runs(conn, ctx.db.now(), [run_id])
    who.require_on("viewer", found[0].app if found else None, _("run %(id)s", id=run_id))
    return found[0]


def get_runs(ctx: Context, who: Principal, ids: Collection[int]) -> list[Run]:
    with ctx.db.read() as conn:
        return [run for run in load_runs(conn, ctx.db.now(), ids) if who.can("viewer", run.app)]


def result_of(ctx: Context, run: Run) -> str | None:
    """What its handler returned, as JSON."""
    with ctx.db.read() as conn:
        result: str | None = conn.scalar(select(runs.c.result).where(runs.c.id == run.id))
    return result


def counts_as_failure(ctx: Context, run: Run) -> bool:
    """Whether its fire is one of those that make its job failing."""
    query = select(failures.c.shard).where(failures.c.fire_id == run.fire_id).limit(1)
    with ctx.db.read() as conn:
        return conn.scalar(query) is not None


def runs_of_fires(ctx: Context, who: Principal, fire_ids: Collection[int]) -> list[Run]:
    """Every shard and attempt of these fires."""
    with ctx.db.read() as conn:
        found = _complete(conn, ctx.db.now(), fetch_rows(conn, RUNS_BY_FIRE, ids=fire_ids))
    visible = (run for run in found if who.can("viewer", run.app))
    return sorted(visible, key=lambda run: (run.shard, run.attempt))


def runs_awaited(ctx: Context, who: Principal, wait: Wait) -> list[Run]:
    """The runs of the newest fire that each missing parent has for this wait, if it has one."""
    match = Match(wait.scheduled_at, wait.root_id)
    with ctx.db.read() as conn:
        history = load_history(conn, wait.parents, [wait.scheduled_at])
    newest = [own[-1].id for parent in wait.parents if (own := history[parent, match])]
    return runs_of_fires(ctx, who, newest)


def list_runs(
    ctx: Context,
    who: Principal,
    *,
    job_id: int | None = None,
    app: str | None = None,
    states: Collection[State] = (),
    since: int | None = None,
    until: int | None = None,
    cursor: int | None = None,
    limit: int = DEFAULT_LIMIT,
) -> Page[Run]:
    """`since` and `until` are about when a run was recorded, the one time that ids follow."""
    apps = None if who.sees_all else list(who.grants)
    if app is not None:
        apps = [app] if who.can("viewer", app) else []
    with ctx.db.read() as conn:
        where, start, end = [], 0, _end_of_ids(conn) if cursor is None else cursor
        if since is not None:
            where.append(runs.c.created_at >= since)
            start = first_id_at(conn, since - ID_DISORDER_MS)
        if until is not None:
            where.append(runs.c.created_at < until)
            end = min(end, first_id_at(conn, until + ID_DISORDER_MS))
        search = _Search(conn, states, where, start, end, limit + 1)
        ids = search.of_apps(apps) if job_id is None else search.of_job(job_id, apps)
        found = load_runs(conn, ctx.db.now(), sorted(ids, reverse=True)[: limit + 1])
    page = page_of(found, limit, lambda run: run.id)
    # A run may have moved on between the two queries.
    return Page([run for run in page.items if not states or run.state in states], page.next)


def job_names(ctx: Context, who: Principal, some: Collection[Run]) -> dict[int, str]:
    """Including deleted jobs. One that has moved to an app that `who` cannot see is its id."""
    unnamed = {run.job_id: f"#{run.job_id}" for run in some}
    query = select(jobs.c.id, jobs.c.name).where(among(jobs.c.id, unnamed), who.sees(jobs.c.app))
    with ctx.db.read() as conn:
        return unnamed | {row.id: row.name for row in conn.execute(query)}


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
    states: Collection[State]
    where: list[ColumnElement[bool]]
    start: int
    end: int
    count: int

    def of_job(self, job_id: int, apps: list[str] | None) -> set[int]:
        where = [runs.c.job_id == hidden_from_planner(literal(job_id))]
        if apps is not None:
            # Without this, it would take the job's whole history to find that none of it matches.
            possible = among(jobs.c.app, apps) | jobs.c.moved
            if not self.conn.scalar(select(jobs.c.id).where(jobs.c.id == job_id, possible)):
                return set()
            where.append(among(runs.c.app, apps))
        return set(self.conn.scalars(self._by_state("ix_runs_job_id_state_id", *where)))

    def of_apps(self, apps: list[str] | None) -> set[int]:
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


def load_runs(conn: Connection, now: int, ids: Collection[int]) -> list[Run]:
    """Newest first, each with its fire."""
    rows = fetch_rows(conn, RUNS_BY_ID, ids=ids)
    return _complete(conn, now, sorted(rows, reverse=True))


def _complete(conn: Connection, now: int, rows: Iterable[tuple[Any, ...]]) -> list[Run]:
    found = [Run(*row) for row in rows]
    if not found:
        return []
    fire_rows = fetch_rows(conn, FIRES_BY_ID, ids={run.fire_id for run in found})
    fires = {row[0]: Fire(*row) for row in fire_rows}
    for run in found:
        run.loaded_fire = fires.get(run.fire_id)
    # A waiting run is never written, so the reason that it waits is kept on its job.
    if due := [run for run in found if run.state == "queued" and run.due_at <= now]:
        of_jobs = among(jobs.c.id, {run.job_id for run in due})
        why = dict(conn.execute(select(jobs.c.id, jobs.c.waiting_for).where(of_jobs)).all())
        for run in due:
            run.reason = why.get(run.job_id) or run.reason
    # The pruner may have deleted a fire between the two queries.
    return [run for run in found if run.loaded_fire]


def follow(ctx: Context, who: Principal, run_id: int) -> tuple[list[Run], list[int]]:
    """Of this run and the later ones of its fire, the attempt that speaks for each shard.

    Also returns the ids of the others. A retry is stored with the failure that caused it, so a
    shard never looks over too early.
    """
    first = get_run(ctx, who, run_id)
    later = [run for run in runs_of_fires(ctx, who, [first.fire_id]) if run.id >= first.id]
    by_shard = {run.shard: run for run in sorted(later, key=_weight) or [first]}
    others = [run.id for run in later if run is not by_shard[run.shard]]
    return [run for _, run in sorted(by_shard.items())], others


def progress_of(ctx: Context, some: Collection[Run]) -> dict[int, Progress]:
    query = select(run_progress).where(among(run_progress.c.run_id, [run.id for run in some]))
    with ctx.db.read() as conn:
        return {row.run_id: Progress(*row) for row in conn.execute(query)}


def _weight(run: Run) -> tuple[bool, bool, bool, int]:
    # A late result may turn a lost run into a success, and skip the retry that was waiting.
    return run.state in OPEN, run.state == "succeeded", run.state != "skipped", run.attempt
