"""How the shards of one fire stand, without reading every run of a large map.

Nearly all the runs of such a map have succeeded, and its fire counts those. The others are found
through their job's index of states.
"""

from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, Select, case, exists, func, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.planning import force_index, unindexed
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.model.records import ACTIVE, FAILURES, OPEN, Fire, Run, State
from jobroll_admin.services.runs.queries import get_runs

# A map with more items than this is not read whole.
LARGE_MAP = 500
UNSUCCESSFUL: tuple[State, ...] = (*FAILURES, "killed")
# Which of its shards speaks for a fire: the one that most needs a person.
URGENCY: tuple[tuple[State, ...], ...] = (
    FAILURES,
    ("killed",),
    ACTIVE,
    ("queued",),
    ("skipped",),
    ("succeeded",),
)

_other = runs.alias("other")
_SAME_SHARD = _other.c.fire_id == runs.c.fire_id, _other.c.shard == runs.c.shard
_HAS_SUCCESS = exists().where(*_SAME_SHARD, unindexed(_other.c.state) == "succeeded")
_IS_LAST = ~exists().where(*_SAME_SHARD, _other.c.attempt > runs.c.attempt)
# A shard's last attempt speaks for it, unless that was skipped because an earlier one succeeded.
_IS_NEEDLESS = (unindexed(runs.c.state) == "skipped") & _HAS_SUCCESS
_IS_OUTDONE = exists().where(
    *_SAME_SHARD, _other.c.attempt > runs.c.attempt, unindexed(_other.c.state) != "skipped"
)
SPEAKS_FOR_SHARD = case((runs.c.state == "succeeded", ~_IS_OUTDONE), else_=_IS_LAST & ~_IS_NEEDLESS)
NEEDS_RERUN = _IS_LAST & ~_HAS_SUCCESS


def runs_in(fire_id: int, states: Collection[State]) -> Select[int]:
    """The ids of a fire's runs in these states, by shard. It reads them all to find the last."""
    query = select(runs.c.id).where(runs.c.fire_id == fire_id, unindexed(runs.c.state).in_(states))
    return query.order_by(runs.c.shard).with_hint(*force_index(runs, "uq_runs_fire"))


def runs_of_large_map_in(job_id: int, fire_id: int, states: Collection[State]) -> Select[int]:
    """As `runs_in`, but it reads the job's runs in these states since the map began."""
    first = select(_other.c.id).where(_other.c.fire_id == fire_id)
    first = first.order_by(_other.c.shard, _other.c.attempt).limit(1)
    return (
        select(runs.c.id)
        .where(runs.c.job_id == job_id, runs.c.state.in_(states))
        .where(runs.c.id >= first.scalar_subquery(), unindexed(runs.c.fire_id) == fire_id)
        .order_by(runs.c.state, runs.c.id)
        .with_hint(*force_index(runs, "ix_runs_job_id_state_id"))
    )


def shards_in(conn: Connection, fire: Fire, states: Collection[State], limit: int) -> list[int]:
    """For each shard that is now in one of these states, the id of the attempt that says so."""
    if (fire.item_count or 0) <= LARGE_MAP or "succeeded" in states:
        query = runs_in(fire.id, states)
    else:
        query = runs_of_large_map_in(fire.job_id, fire.id, states)
    return list(conn.scalars(query.where(SPEAKS_FOR_SHARD).limit(limit)))


def most_urgent_shards(ctx: Context, who: Principal, fire: Fire, count: int) -> list[Run]:
    ids: list[int] = []
    with ctx.db.read() as conn:
        for states in URGENCY:
            if len(ids) < count:
                ids += shards_in(conn, fire, states, count - len(ids))
    return sorted(get_runs(ctx, who, ids), key=lambda run: ids.index(run.id))


def has_open_shards(ctx: Context, fire: Fire) -> bool:
    with ctx.db.read() as conn:
        return bool(shards_in(conn, fire, OPEN, 1))


def time_span(conn: Connection, fire: Fire, *, is_open: bool) -> tuple[int | None, int | None]:
    """When its first run started and its last ended. Only that end takes a read of every run."""
    start: ColumnElement[int] = func.min(runs.c.started_at)
    query = select(start, func.max(runs.c.finished_at)).where(runs.c.fire_id == fire.id)
    if is_open:
        query = query.where(runs.c.shard < LARGE_MAP)
    started_at, ended_at = conn.execute(query.with_hint(*force_index(runs, "uq_runs_fire"))).one()
    return started_at, None if is_open else ended_at
