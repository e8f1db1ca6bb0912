"""Many runs at a glance, from counters and indexes alone."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import ColumnElement, Select, bindparam, func, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.planning import for_each
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import run_counts, runs
from jobroll_admin.model.records import ACTIVE, STATES, Run, State
from jobroll_admin.runs.fan_in import Match, load_history
from jobroll_admin.runs.unit_of_work import read_fires
from jobroll_admin.services.jobs.queries import Wait
from jobroll_admin.services.runs.backlog import has_waiting_runs
from jobroll_admin.services.runs.listing import newest_of_states
from jobroll_admin.services.runs.queries import get_runs
from jobroll_admin.services.runs.shards import most_urgent_shards
from jobroll_admin.times import HOUR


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
    fires = (run.fire for run in get_runs(ctx, who, newest))
    return {run.job_id: run for fire in fires for run in most_urgent_shards(ctx, who, fire, 1)}


def shards_awaited(ctx: Context, who: Principal, wait: Wait, count: int) -> list[Run]:
    """Of the newest fire that each missing parent has for this wait, some that it still lacks."""
    match = Match(wait.scheduled_at, wait.root_id)
    with ctx.db.read() as conn:
        history = load_history(conn, wait.parents, [wait.scheduled_at])
        newest = read_fires(
            conn, [own[-1].id for id in wait.parents if (own := history[id, match])]
        )
    found = (run for fire in newest.values() for run in most_urgent_shards(ctx, who, fire, count))
    return [run for run in found if run.state != "succeeded"]


def attempts_of(ctx: Context, who: Principal, run: Run) -> list[Run]:
    """All attempts at this run's shard, in order."""
    query = select(runs.c.id).where(runs.c.fire_id == run.fire_id, runs.c.shard == run.shard)
    with ctx.db.read() as conn:
        ids = conn.scalars(query).all()
    return sorted(get_runs(ctx, who, ids), key=lambda each: each.attempt)
