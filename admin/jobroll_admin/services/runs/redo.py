"""Doing a run again, alone or with all that follows it.

Whatever follows a job is redone by giving the job a new fire, whose success fires its children.
"""

from collections import defaultdict
from collections.abc import Collection

from msgspec import Raw
from sqlalchemy import Connection

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.errors import Conflict
from jobroll_admin.model.reasons import Reason, because
from jobroll_admin.model.records import OPEN, UNSPLIT, Fire, FireKind, LockedJob, Run
from jobroll_admin.phrases import _
from jobroll_admin.runs import maps
from jobroll_admin.runs.fan_in import load_history, match_of
from jobroll_admin.runs.fires import add_attempt, add_fire
from jobroll_admin.runs.unit_of_work import ATTEMPTS, RUNS_BY_FIRE, UnitOfWork, read_fires
from jobroll_admin.services.jobs.queries import Job
from jobroll_admin.services.runs.locking import (
    lock_run,
    require_room,
    split_all,
    store_runs,
)
from jobroll_admin.services.runs.steps import step_names, steps_from
from jobroll_executor.replies import Redone


def rerun(ctx: Context, who: Principal, run_id: int, *, downstream: bool = False) -> list[int]:
    return redo_run(ctx, who, run_id, downstream=downstream).runs


def redo_run(
    ctx: Context, who: Principal, run_id: int, *, downstream: bool = False, dry_run: bool = False
) -> Redone:
    """Try a run's shard again. If that completes its fire for the first time, its children follow.

    With `downstream`, a fire that has already succeeded is done again whole, with all that follows.
    """

    def again(work: UnitOfWork) -> Redone:
        job, run = lock_run(work, who, run_id)
        attempts = attempts_at_shards(work, [run])[run.id]
        require_rerunnable(ctx, who, job, run, attempts)
        has_succeeded = _has_succeeded(work.conn, run.fire)
        is_whole = (downstream and has_succeeded) or _had_no_items(job, run)
        steps = steps_from(work.conn, job.id) if is_whole or not has_succeeded else [job.id]
        names = step_names(work.conn, who, job.rules.app, steps)
        if dry_run:
            return Redone([], names)
        new = [_repeat_fire(work, job, run.fire)] if is_whole else _add_attempts(work, attempts)
        return Redone(
            store_runs(work, who, job, "run.rerun", split_all(ctx, work, job, new)), names
        )

    return ctx.runs.transact(again)


def steps_following(ctx: Context, who: Principal, job: Job) -> list[str]:
    """The names of the job and of all that follows it, in order."""
    with ctx.db.read() as conn:
        return step_names(conn, who, job.spec.app, steps_from(conn, job.id))


def attempts_at_shards(work: UnitOfWork, some: Collection[Run]) -> dict[int, list[Run]]:
    """By run, the attempts at its shard, oldest first.

    Outside a map, an attempt that has not been split stands for every shard.
    """
    work.load_fires(some)
    map_shards: defaultdict[int, set[int]] = defaultdict(set)
    for run in some:
        if run.fire.item_count is not None:
            map_shards[run.fire_id].add(run.shard)
    found = work.load_runs(RUNS_BY_FIRE, ids={run.fire_id for run in some} - map_shards.keys())
    for fire_id, shards in map_shards.items():
        found += work.load_runs(ATTEMPTS, ids=[fire_id], shards=shards)

    def group_of(run: Run) -> tuple[int, int | None]:
        return run.fire_id, run.shard if run.fire_id in map_shards else None

    groups = defaultdict(list)
    for each in found:
        groups[group_of(each)].append(each)
    return {
        run.id: [
            each
            for each in groups[group_of(run)]
            if each.shard == run.shard or UNSPLIT in (each.shard_total, run.shard_total)
        ]
        for run in some
    }


def require_rerunnable(
    ctx: Context, who: Principal, job: LockedJob, run: Run, attempts: list[Run]
) -> None:
    if job.rules.deleted:
        raise Conflict(_("The job of run %(id)s has been deleted.", id=run.id))
    who.require("operator", job.rules.app)
    if busy := next((each for each in attempts if each.state in OPEN), None):
        raise Conflict(_("Run %(id)s of the same fire and shard has not ended yet.", id=busy.id))
    require_room(ctx, job, 1)


def add_rerun(work: UnitOfWork, job: LockedJob, run: Run, attempts: list[Run]) -> list[Run]:
    if _had_no_items(job, run):
        return [_repeat_fire(work, job, run.fire)]
    return _add_attempts(work, attempts)


def _had_no_items(job: LockedJob, run: Run) -> bool:
    """A map that had nothing to run has no shard to try again, and must read its list anew."""
    return bool(job.rules.map_over and run.shard_total == UNSPLIT and not run.fire.item_count)


def _add_attempts(work: UnitOfWork, attempts: list[Run]) -> list[Run]:
    # The fire keeps the shards that it was once divided into.
    shards = {each.shard: each for each in attempts if each.shard_total != UNSPLIT}
    number = max(each.attempt for each in attempts) + 1
    return [add_attempt(work, each, "rerun", number) for each in shards.values() or attempts[-1:]]


def _has_succeeded(conn: Connection, fire: Fire) -> bool:
    own = load_history(conn, [fire.job_id], [fire.scheduled_at])[fire.job_id, match_of(fire)]
    return any(each.id == fire.id and not each.shards_left for each in own)


def _repeat_fire(work: UnitOfWork, job: LockedJob, old: Fire) -> Run:
    is_adhoc = old.kind == "adhoc"
    kind: FireKind = "adhoc" if is_adhoc else "redo"
    run = add_fire(
        work, job, kind, "rerun", old.scheduled_at, timezone=old.timezone, priority=old.priority
    )
    new = run.fire
    new.params, new.previous_at, new.parent_fires = old.params, old.previous_at, old.parent_fires
    # The fires of a trigger that named no time are matched by their root, so that must stay.
    new.root_id, new.redo_id = old.root if is_adhoc else old.root_id, 0
    if job.rules.map_over:
        maps.set_items(work, run, _list_of(work.conn, old))
    return run


def _list_of(conn: Connection, fire: Fire) -> list[Raw] | Reason:
    """A map's list comes from its parent, or from the params if it was triggered itself."""
    if not fire.parent_ids:
        return maps.items_in(fire.params)
    parent = next(iter(read_fires(conn, fire.parent_ids).values()), None)
    return maps.items_of(conn, parent) if parent else because("items_not_kept")
