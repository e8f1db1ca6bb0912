"""The steps of a pipeline: which follow a job, and how each has fared at some due times."""

from collections import defaultdict
from collections.abc import Collection
from graphlib import TopologicalSorter
from typing import Literal, NamedTuple

from sqlalchemy import Connection, bindparam, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.db.planning import force_index
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import fires, runs
from jobroll_admin.model.records import OPEN, State
from jobroll_admin.runs.fan_in import BY_TIME, Summary, load_history
from jobroll_admin.runs.job_graph import load_descendants
from jobroll_admin.services.runs import shards

STATES_OF_FIRES = (
    select(runs.c.fire_id, runs.c.state)
    .where(among(runs.c.fire_id, name="ids"))
    .distinct()
    .with_hint(*force_index(runs, "uq_runs_fire"))
)
LARGE_MAPS = select(fires.c.id, fires.c.job_id).where(
    among(fires.c.id, name="ids"), fires.c.item_count > bindparam("size")
)

StepState = Literal["succeeded", "open", "failed", "skipped"]


class Step(NamedTuple):
    fire_id: int
    state: StepState


def steps_from(conn: Connection, job_id: int) -> list[int]:
    """The job, and then all that follows it, each after its parents."""
    children = {job_id: [], **load_descendants(conn, [job_id])}
    return list(TopologicalSorter(children).static_order())[::-1]


def step_names(conn: Connection, who: Principal, own_app: str, ids: Collection[int]) -> list[str]:
    visible = among(jobs.c.id, ids), who.sees(jobs.c.app)
    found = conn.execute(select(jobs.c.id, jobs.c.app, jobs.c.name).where(*visible))
    names = {id: name if app == own_app else f"{app}/{name}" for id, app, name in found}
    return [names.get(id, f"#{id}") for id in ids]


def load_steps(
    conn: Connection, job_ids: Collection[int], times: Collection[int]
) -> dict[tuple[int, int], Step]:
    """By job and time, its newest fire. A trigger that named no time is not for any."""
    history = load_history(conn, job_ids, times)
    newest = [own[-1] for (_, match), own in history.items() if match.root_id == BY_TIME]
    states = states_of(conn, newest)
    return {(fire.job_id, fire.scheduled_at): Step(fire.id, states[fire.id]) for fire in newest}


def states_of(conn: Connection, some: Collection[Summary]) -> dict[int, StepState]:
    """By fire."""
    unfinished = {fire.id for fire in some if fire.shards_left}
    states: defaultdict[int, set[State]] = defaultdict(set)
    large = {"ids": unfinished, "size": shards.LARGE_MAP}
    for fire_id, job_id in conn.execute(LARGE_MAPS, large).all():
        unfinished.remove(fire_id)
        for group in (OPEN, shards.UNSUCCESSFUL):
            if conn.scalar(shards.runs_of_large_map_in(job_id, fire_id, group).limit(1)):
                states[fire_id].add(group[0])
                break
    for fire_id, state in conn.execute(STATES_OF_FIRES, {"ids": unfinished}):
        states[fire_id].add(state)
    return {f.id: _state_of(states[f.id]) if f.shards_left else "succeeded" for f in some}


def _state_of(run_states: set[State]) -> StepState:
    if run_states.intersection(OPEN):
        return "open"
    return "failed" if run_states.intersection(shards.UNSUCCESSFUL) else "skipped"
