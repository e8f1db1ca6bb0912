"""Firing jobs after their parents.

A child with one parent fires each time that a fire of the parent first succeeds, so a redo always
reaches the end of a chain. Several parents are matched by the time that their fires are for, or,
after a trigger that named no time, by that trigger.

A parent's result locks its children too. Of two parents that finish at once, the second therefore
sees the first, and the child fires exactly once.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec import json
from sqlalchemy import Connection, bindparam, case, delete, exists, false, func, select

from jobroll_admin.db.planning import force_index, unindexed
from jobroll_admin.db.sets import among, upsert
from jobroll_admin.db.tables.jobs import job_waits
from jobroll_admin.db.tables.runs import fires, runs
from jobroll_admin.model.reasons import because
from jobroll_admin.model.records import Fire, FireKind, LockedJob, Run
from jobroll_admin.runs import maps, state_machine
from jobroll_admin.runs.fires import add_fire
from jobroll_admin.runs.job_graph import Graph, load_ancestors, reachable
from jobroll_admin.runs.unit_of_work import UnitOfWork

# In place of a root fire's id, for fires that are matched by their time alone.
BY_TIME = 0

ANY_SUCCESS = exists().where(runs.c.fire_id == fires.c.id, unindexed(runs.c.state) == "succeeded")
ANY_NOT_CANCELLED = exists().where(
    runs.c.fire_id == fires.c.id, unindexed(runs.c.state).not_in(("killed", "skipped"))
)
STARTS_REDO = ((fires.c.kind == "redo") & fires.c.root_id.is_(None)) | (fires.c.redo_id == 0)
SUMMARIES = (
    select(
        fires.c.id,
        fires.c.job_id,
        fires.c.kind,
        fires.c.root_id,
        fires.c.scheduled_at,
        func.coalesce(fires.c.shards_left, case((ANY_SUCCESS, 0), else_=1)),
        case((STARTS_REDO, ANY_NOT_CANCELLED), else_=false()),
    )
    .where(among(fires.c.scheduled_at, name="times"), among(fires.c.job_id, name="ids"))
    .with_hint(*force_index(fires, "ix_fires_scheduled_at_job_id"))
)
FORGET_WAIT = delete(job_waits).where(*(c == bindparam(c.name) for c in job_waits.primary_key))


class Match(NamedTuple):
    """What the fires of a job's parents must have in common."""

    scheduled_at: int
    root_id: int


class Summary(NamedTuple):
    id: int
    job_id: int
    kind: FireKind
    root_id: int | None
    scheduled_at: int
    shards_left: int
    starts_redo: bool
    """Someone fired it to redo its time, and it has not been killed or skipped."""


History = Mapping[tuple[int, Match], list[Summary]]
"""By job and match, its fires, oldest first."""


def match_of(fire: Fire | Summary) -> Match:
    return Match(fire.scheduled_at, (fire.root_id or fire.id) if fire.kind == "adhoc" else BY_TIME)


def load_history(conn: Connection, job_ids: Collection[int], times: Collection[int]) -> History:
    history = defaultdict(list)
    for row in sorted(conn.execute(SUMMARIES, {"ids": job_ids, "times": times})):
        fire = Summary(*row)
        history[fire.job_id, match_of(fire)].append(fire)
    return history


def fire_children(work: UnitOfWork, successes: Sequence[Run], failed_shards: Sequence[Run]) -> None:
    """Each of the `successes` has just completed its fire.

    The `failed_shards` keep theirs from completing, and the children show that they wait for it.
    """
    fan_ins: defaultdict[tuple[int, Match], list[Run]] = defaultdict(list)
    settled = []
    for run in (*failed_shards, *successes):
        for child in (work.jobs[id] for id in work.children.get(run.job_id, ())):
            parents, match = child.rules.parent_ids, match_of(run.fire)
            is_success = run.state == "succeeded"
            if is_success and parents == [run.job_id]:
                _fire(work, child, run)
                if run.shard_total > 1:
                    settled.append({"job_id": child.id, **match._asdict()})
            elif run.job_id in parents and (is_success or not child.rules.after_any):
                fan_ins[child.id, match].append(run)
    if fan_ins:
        settled += _fan_in(work, fan_ins)
    if settled:
        work.conn.execute(FORGET_WAIT, settled)


def _fan_in(
    work: UnitOfWork, fan_ins: Mapping[tuple[int, Match], list[Run]]
) -> list[dict[str, int]]:
    """Fire each child whose parents are all done, and return the keys of the waits that end."""
    work.flush()
    children = {child_id for child_id, _ in fan_ins}
    parents_of = load_ancestors(work.conn, children)
    times = {match.scheduled_at for _, match in fan_ins}
    history = load_history(work.conn, reachable(parents_of, children), times)
    waits, settled = [], []
    for (child_id, match), ended in fan_ins.items():
        child, key = work.jobs[child_id], {"job_id": child_id, **match._asdict()}
        if child.rules.after_any:
            if run := _first_success(ended, history[child_id, match]):
                _fire(work, child, run)
            continue
        # Only a parent's newest fire for this time counts.
        current = [run for run in ended if run.fire_id == history[run.job_id, match][-1].id]
        if not current:
            continue
        parents = child.rules.parent_ids
        if missing := [id for id in parents if not _is_done(id, match, history, parents_of)]:
            waits.append(key | {"since": work.now, "parents": json.encode(missing).decode()})
        else:
            settled.append(key)
            newest = [history[id, match][-1].id for id in parents]
            _fire(work, child, max(current, key=lambda run: run.fire_id), newest)
    upsert(work.conn, job_waits, waits, replace=["parents"])
    return settled


def _first_success(successes: Sequence[Run], own_fires: Sequence[Summary]) -> Run | None:
    """For `after_any`: one that the child has not already followed, or been fired since."""
    last = max((fire.id for fire in own_fires if fire.root_id), default=0)
    redos = (run for run in successes if run.fire.redo > last)
    return next(redos, None if last else successes[0])


def _is_done(job_id: int, match: Match, history: History, parents_of: Graph) -> bool:
    """Whether the job's newest fire has succeeded, and no redo above it has yet to reach it."""
    own = history[job_id, match]
    if not own or own[-1].shards_left:
        return False
    return not any(
        fire.starts_redo and fire.id > own[-1].id
        for ancestor in reachable(parents_of, [job_id])
        for fire in history[ancestor, match]
    )


def _fire(work: UnitOfWork, child: LockedJob, parent: Run, reads: Sequence[int] = ()) -> None:
    """`reads` are the fires of all its parents, if it has waited for several."""
    source = parent.fire
    run = add_fire(
        work,
        child,
        source.kind,
        "parents",
        source.scheduled_at,
        timezone=source.timezone,
        origin=parent.origin,
    )
    fire, run.parallel = run.fire, parent.parallel
    fire.root_id, fire.trace, fire.previous_at = source.root, source.trace, source.previous_at
    fire.redo_id = None if source.redo_id is None else source.redo
    fire.parent_fires = json.encode(reads or [source.id]).decode()
    if child.rules.left_code:
        state_machine.drop(work, run, "skipped", because("child_left_code"))
    elif not child.rules.enabled:
        state_machine.drop(work, run, "skipped", because("child_paused"))
    elif child.rules.map_over:
        work.flush()
        maps.set_items(work, run, maps.items_of(work.conn, source))
