"""Reading runs, in time that does not grow with the history."""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, Select, func, select, true, union_all

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.paging import DEFAULT_LIMIT, Page, page_of
from jobroll_admin.db.sets import among, force_index
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.runs.ledger import RUNS
from jobroll_admin.runs.records import STATES, Run, State

# Ids follow creation times, except that a transaction may take this long to insert its runs.
ID_DISORDER_MS = 60_000
# Someone who may see only this many apps gets a range for each; past that, one shared range.
APPS_MERGED = 10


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
    """`since` and `until` are about when a run fell due, not the time that a trigger named."""
    where = [who.sees(runs.c.app)]
    if app is not None:
        where.append(runs.c.app == app)
    if cursor is not None:
        where.append(runs.c.id < cursor)
    with ctx.db.read() as conn:
        if since is not None:
            where += [
                runs.c.due_at >= since,
                runs.c.id >= first_id_at(conn, since - ID_DISORDER_MS),
            ]
        if until is not None:
            where += [runs.c.due_at < until, runs.c.id < first_id_at(conn, until + ID_DISORDER_MS)]
        ids = _newest(conn, _ranges(who, job_id, app, states), where, limit + 1)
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
    high = (conn.scalar(select(func.max(runs.c.id))) or 0) + 1
    while low < high:
        middle = (low + high) // 2
        query = select(runs.c.created_at).where(runs.c.id >= middle).order_by(runs.c.id).limit(1)
        created_at = conn.scalar(query)
        if created_at is not None and created_at < moment:
            low = middle + 1
        else:
            high = middle
    return low


def _ranges(
    who: Principal, job_id: int | None, app: str | None, states: Collection[State]
) -> list[Select[int]]:
    """Queries that each read one stretch of one index, within which ids are in order."""
    if job_id is not None:
        index, leads = "ix_runs_job_id_state_id", [runs.c.job_id == job_id]
    elif app is not None or (not who.sees_all and len(who.grants) <= APPS_MERGED):
        names = [name for name in (who.grants if app is None else [app]) if who.can("viewer", name)]
        index, leads = "ix_runs_app_state_id", [runs.c.app == name for name in names]
    elif states or not who.sees_all:
        index, leads = "ix_runs_state_id", [true()]
    else:
        return [select(runs.c.id)]
    ids = select(runs.c.id).with_hint(*force_index(runs, index))
    return [ids.where(lead, runs.c.state == s) for lead in leads for s in set(states) or STATES]


def _newest(
    conn: Connection, ranges: list[Select[int]], where: list[ColumnElement[bool]], limit: int
) -> set[int]:
    newest = (each.where(*where).order_by(runs.c.id.desc()).limit(limit) for each in ranges)
    parts = [select(each.subquery()) for each in newest]
    return set(conn.scalars(union_all(*parts))) if parts else set()


def _load(conn: Connection, ids: Collection[int]) -> list[Run]:
    found = (Run(*row) for row in conn.execute(RUNS.where(among(runs.c.id, ids))))
    return sorted(found, key=lambda run: -run.id)
