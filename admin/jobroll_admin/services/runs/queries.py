"""Reading runs, in time that does not grow with the history."""

from collections.abc import Collection
from dataclasses import dataclass, replace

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
from jobroll_admin.db.planning import force_index, unforeseen
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import run_progress, runs
from jobroll_admin.model.records import OPEN, STATES, Run, State
from jobroll_admin.runs.unit_of_work import RUNS
from jobroll_executor.wire import Progress

# Ids follow creation times, except that a transaction may take this long to insert its runs.
ID_DISORDER_MS = 60_000
# Someone who may see more apps than this usually fills a page from the latest runs of all apps.
FEW_APPS = 10
# How many of those to look through for each that is wanted, before turning to each app's own.
LOOK_BACK = 100


def get_run(ctx: Context, who: Principal, run_id: int) -> Run:
    with ctx.db.read() as conn:
        found = _load(conn, [run_id])
    who.require_on("viewer", found[0].app if found else None, f"run {run_id}")
    return found[0]


def get_runs(ctx: Context, who: Principal, ids: Collection[int]) -> list[Run]:
    with ctx.db.read() as conn:
        return [run for run in _load(conn, ids) if who.can("viewer", run.app)]


def runs_of_fire(
    ctx: Context, who: Principal, job_ids: Collection[int], keys: Collection[str]
) -> list[Run]:
    """Every shard and attempt that these jobs have under these fire keys."""
    query = RUNS.where(among(runs.c.fire_key, keys), among(runs.c.job_id, job_ids))
    with ctx.db.read() as conn:
        rows = conn.execute(query.where(who.sees(runs.c.app)))
        return sorted((Run(*row) for row in rows), key=lambda run: (run.shard, run.attempt))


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
        found = _load(conn, sorted(ids, reverse=True)[: limit + 1])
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
        where = [runs.c.job_id == unforeseen(literal(job_id))]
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
        of_app = runs.c.app == unforeseen(bindparam("app", type_=runs.c.app.type))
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


def _load(conn: Connection, ids: Collection[int]) -> list[Run]:
    found = (Run(*row) for row in conn.execute(RUNS.where(among(runs.c.id, ids))))
    return sorted(found, key=lambda run: -run.id)


def deciding_runs(ctx: Context, who: Principal, run_id: int) -> list[Run]:
    """Of this run and the later ones of its fire, the attempt that speaks for each shard.

    A retry is stored with the failure that caused it, so a shard never looks over too early.
    """
    first = get_run(ctx, who, run_id)
    fire = runs_of_fire(ctx, who, [first.job_id], [first.fire_key])
    ranked = sorted((run for run in fire if run.id >= first.id), key=_weight)
    by_shard = {run.shard: run for run in ranked or [first]}
    return [run for _, run in sorted(by_shard.items())]


def progress_of(ctx: Context, some: Collection[Run]) -> dict[int, Progress]:
    query = select(run_progress).where(among(run_progress.c.run_id, [run.id for run in some]))
    with ctx.db.read() as conn:
        return {row.run_id: Progress(*row) for row in conn.execute(query)}


def _weight(run: Run) -> tuple[bool, bool, bool, int]:
    # A late result may turn a lost run into a success, and skip the retry that was waiting.
    return run.state in OPEN, run.state == "succeeded", run.state != "skipped", run.attempt
