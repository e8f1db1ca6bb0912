"""Many runs at a glance, from counters and indexes alone."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import chain
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, bindparam, case, exists, func, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.planning import for_each, force_index
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import run_counts, runs
from jobroll_admin.model.records import ACTIVE, STATES, Run, State
from jobroll_admin.services.runs.backlog import has_waiting_runs
from jobroll_admin.services.runs.listing import newest_of_states
from jobroll_admin.services.runs.queries import get_runs, runs_of_fires
from jobroll_admin.times import HOUR

# Which of its shards speaks for a fire: the one that most needs a person.
URGENCY: tuple[State, ...] = (
    *("failed", "timed_out", "lost", "missed", "killed"),
    *("running", "sending", "queued", "skipped", "succeeded"),
)


class Mark(NamedTuple):
    id: int
    state: State


def counts_by_hour(ctx: Context, who: Principal, hours: int) -> dict[int, Counter[State]]:
    """How many runs ended in each state in each of the last hours, this one included."""
    last = ctx.db.now() // HOUR * HOUR
    counts: dict[int, Counter[State]] = {last - n * HOUR: Counter() for n in range(hours)[::-1]}
    table = run_counts.c
    query = select(table.hour, table.state, func.sum(table["count"]))
    query = query.where(table.hour.between(min(counts), last), who.sees(table.app))
    with ctx.db.read() as conn:
        for hour, state, count in conn.execute(query.group_by(table.hour, table.state)):
            counts[hour][state] = int(count)
    return counts


def count_open(ctx: Context, who: Principal) -> Counter[State]:
    active = select(runs.c.state, func.count()).where(
        runs.c.state.in_(ACTIVE), who.sees(runs.c.app)
    )
    queued = select(func.sum(jobs.c.queued)).where(who.sees(jobs.c.app))
    with ctx.db.read() as conn:
        counts = Counter(dict(conn.execute(active.group_by(runs.c.state)).all()))
        counts["queued"] = int(conn.scalar(queued.where(has_waiting_runs(conn))) or 0)
    return +counts


def latest_marks(ctx: Context, job_ids: Collection[int], count: int) -> dict[int, list[Mark]]:
    """The newest runs of each job, oldest first."""

    def newest(of_job: ColumnElement[bool]) -> Select[int, int, State]:
        query = select(runs.c.job_id, runs.c.id, runs.c.state).where(of_job)
        return newest_of_states(query.limit(count), "ix_runs_job_id_state_id", STATES, count)

    with ctx.db.read() as conn:
        if conn.dialect.name == "postgresql":
            rows = conn.execute(for_each(runs.c.job_id, job_ids, newest)).all()
        else:
            query = newest(runs.c.job_id == bindparam("job_id"))
            rows = [row for id in job_ids for row in conn.execute(query, {"job_id": id})]
    marks: dict[int, list[Mark]] = {id: [] for id in job_ids}
    for job_id, id, state in sorted(map(tuple, rows)):
        marks[job_id].append(Mark(id, state))
    return marks


def latest_fires(ctx: Context, who: Principal, job_ids: Collection[int]) -> dict[int, Run]:
    """For each job that has fired, the run that speaks for its latest fire."""
    newest = [mark.id for marks in latest_marks(ctx, job_ids, 1).values() for mark in marks]
    found = get_runs(ctx, who, newest)
    whole = runs_of_fires(ctx, who, [run.fire_id for run in found if run.shard_total <= 1])
    divided = (most_urgent_shards(ctx, who, run, 1) for run in found if run.shard_total > 1)
    return {run.job_id: run for run in chain(last_attempts(whole), *divided)}


def most_urgent_shards(ctx: Context, who: Principal, run: Run, count: int) -> list[Run]:
    """As `last_attempts` for this run's fire, which may be a map with too many runs to load."""
    urgency = case({state: rank for rank, state in enumerate(URGENCY)}, value=runs.c.state)
    query = _each_shard(run, runs.c.id).order_by(urgency, runs.c.shard).limit(count)
    with ctx.db.read() as conn:
        ids = conn.scalars(query).all()
    return last_attempts(get_runs(ctx, who, ids))


def count_shards(ctx: Context, run: Run) -> Counter[State]:
    """How many shards of this run's fire are now in each state."""
    query = _each_shard(run, runs.c.state, func.count()).group_by(runs.c.state)
    with ctx.db.read() as conn:
        return Counter({row[0]: row[1] for row in conn.execute(query)})


def attempts_of(ctx: Context, who: Principal, run: Run) -> list[Run]:
    """All attempts at this run's shard, in order."""
    query = select(runs.c.id).where(runs.c.fire_id == run.fire_id, runs.c.shard == run.shard)
    with ctx.db.read() as conn:
        ids = conn.scalars(query).all()
    return sorted(get_runs(ctx, who, ids), key=lambda each: each.attempt)


def last_attempts(some: Iterable[Run]) -> list[Run]:
    """Each shard as it now stands, the most urgent first."""
    in_order = sorted(some, key=lambda run: run.attempt)
    last = {(run.fire_id, run.shard): run for run in in_order}
    return sorted(last.values(), key=lambda run: (URGENCY.index(run.state), run.shard))


def _each_shard(run: Run, *columns: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    """From the last attempt of each."""
    later = runs.alias("later")
    same_shard = later.c.fire_id == runs.c.fire_id, later.c.shard == runs.c.shard
    is_last = ~exists().where(*same_shard, later.c.attempt > runs.c.attempt)
    query = select(*columns).with_hint(*force_index(runs, "uq_runs_fire"))
    return query.where(runs.c.fire_id == run.fire_id, is_last)
