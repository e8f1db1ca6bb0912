"""How each step of a pipeline has fared at some due times."""

from collections import defaultdict
from collections.abc import Collection
from typing import Literal, NamedTuple

from sqlalchemy import Connection, select

from jobroll_admin.db.planning import force_index
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.model.records import FAILURES, OPEN
from jobroll_admin.runs.fan_in import BY_TIME, load_history

STATES_OF_FIRES = (
    select(runs.c.fire_id, runs.c.state)
    .where(among(runs.c.fire_id, name="ids"))
    .distinct()
    .with_hint(*force_index(runs, "uq_runs_fire"))
)

StepState = Literal["succeeded", "open", "failed", "skipped"]


class Step(NamedTuple):
    fire_id: int
    state: StepState


def load_steps(
    conn: Connection, job_ids: Collection[int], times: Collection[int]
) -> dict[tuple[int, int], Step]:
    """By job and time, its newest fire. A trigger that named no time is not for any."""
    history = load_history(conn, job_ids, times)
    newest = [own[-1] for (_, match), own in history.items() if match.root_id == BY_TIME]
    states = defaultdict(set)
    unfinished = [fire.id for fire in newest if fire.shards_left]
    for fire_id, state in conn.execute(STATES_OF_FIRES, {"ids": unfinished}):
        states[fire_id].add(state)
    return {
        (fire.job_id, fire.scheduled_at): Step(
            fire.id, _state_of(states[fire.id]) if fire.shards_left else "succeeded"
        )
        for fire in newest
    }


def _state_of(run_states: set[str]) -> StepState:
    if run_states.intersection(OPEN):
        return "open"
    return "failed" if run_states.intersection([*FAILURES, "killed"]) else "skipped"
