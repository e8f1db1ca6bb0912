"""Doing work again: a rerun, a backfill, and a fire that has waited too long for its parents.

Whatever follows a job is redone by giving the job a new fire, whose success fires its children.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

from msgspec import Struct, json
from sqlalchemy import Connection, delete, func, select

from jobroll_admin.access import audit
from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import job_waits, jobs
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.errors import Conflict, Invalid, TooMany
from jobroll_admin.model.reasons import Reason
from jobroll_admin.model.records import OPEN, UNSPLIT, Fire, FireKind, LockedJob, Run
from jobroll_admin.model.rules import parse_rules
from jobroll_admin.model.schedule import Schedule
from jobroll_admin.phrases import _
from jobroll_admin.runs import maps
from jobroll_admin.runs.fan_in import Match, load_history, match_of
from jobroll_admin.runs.fires import add_attempt, add_fire
from jobroll_admin.runs.job_graph import load_ancestors, load_descendants, reachable
from jobroll_admin.runs.unit_of_work import ATTEMPTS, RUNS, RUNS_BY_FIRE, UnitOfWork, read_fires
from jobroll_admin.services.jobs.queries import Job
from jobroll_admin.services.runs.locking import (
    lock_job,
    lock_run,
    members_of,
    require_room,
    split_all,
    store_runs,
    zone_of,
)
from jobroll_admin.services.runs.queries import last_due_time
from jobroll_admin.services.runs.steps import load_steps
from jobroll_admin.services.runs.triggers import TIMES
from jobroll_admin.times import to_datetime
from jobroll_executor.replies import Redone

# A backfill is one transaction, and these keep it to a second or two.
BACKFILL_TIMES = 10_000
BACKFILL_RUNS = 30_000
BACKFILL_PARAMS = 20_000_000
MOST_PARALLEL = 1000


class Backfill(Struct):
    count: int
    """How many due times it fires."""
    runs: list[int]
    times: list[int]
    """Those times, unless they are too many for one backfill."""
    jobs: list[str]
    """The names of the job and of all that follows it, in order."""
    not_ready: int = 0
    """How many times are left out because the job's parents have not succeeded for them."""


class _Due(NamedTuple):
    """A time to fire a job for."""

    at: int
    previous_at: int | None
    parents: Sequence[int] = ()
    """The fires whose results it reads."""


def backfill(
    ctx: Context,
    who: Principal,
    job_id: int,
    start: int,
    end: int,
    *,
    parallel: int | None = None,
    only_failed: bool = False,
    dry_run: bool = False,
    version: int | None = None,
    expected: int | None = None,
) -> Backfill:
    """Fire the job for each past due time from `start` to `end`, both included, oldest first.

    A job with no schedule has the due times of those above it. With `version`, refuse if the job
    has been edited since. With `expected`, refuse unless it comes to that many times.
    """
    if start > end or start not in TIMES:
        raise Invalid(
            _(
                "%(field)s must not be after %(other_field)s, nor before 1970.",
                field="start",
                other_field="end",
            )
        )

    def fire(work: UnitOfWork) -> Backfill:
        job = lock_job(work, who, job_id)
        if version not in (None, job.version):
            raise Conflict(_("The job has been changed since its due times were counted."))
        roots, steps = _roots(work, job), _steps_from(work.conn, job_id)
        names = _names(work.conn, who, job.rules.app, steps)
        count, wanted = _due_times(roots, start, min(end, work.now))
        if count > BACKFILL_TIMES:
            if not dry_run:
                _require_small_backfill(ctx, work, job, count)
            return Backfill(count, [], [], names)
        if only_failed:
            wanted = _only_failed(work.conn, steps, wanted)
        ready = wanted if job.rules.due_times else _with_parents(work.conn, job, wanted)
        times = [due.at for due in ready]
        found = Backfill(len(times), [], times, names, len(wanted) - len(ready))
        if expected not in (None, len(times)):
            raise Conflict(
                _("The range now has %(n)s due times to fire. Count them again.", n=len(times))
            )
        if ready and not dry_run:
            require_room(ctx, job, len(ready))
            _require_small_backfill(ctx, work, job, len(ready))
            if job.rules.due_times:
                job.last_due = max(job.last_due, times[-1])
            new = split_all(ctx, work, job, _add_backfill(work, job, ready, parallel))
            found.runs = store_runs(work, who, job, "job.backfill", new)
        return found

    return ctx.runs.transact(fire)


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
        steps = _steps_from(work.conn, job.id) if is_whole or not has_succeeded else [job.id]
        names = _names(work.conn, who, job.rules.app, steps)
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
        return _names(conn, who, job.spec.app, _steps_from(conn, job.id))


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


def release_wait(ctx: Context, who: Principal, job_id: int, scheduled_at: int) -> list[int]:
    """Start a fire that is waiting for some of its parents, without them."""

    def release(work: UnitOfWork) -> list[int]:
        job = lock_job(work, who, job_id)
        if job.rules.map_over:
            raise Conflict(_("A map cannot start without the list that its parent returns."))
        root_id = _end_wait(work, job, scheduled_at)
        require_room(ctx, job, 1)
        kind: FireKind = "adhoc" if root_id else "redo"
        run = add_fire(work, job, kind, "trigger", scheduled_at, timezone=zone_of(work, job))
        # The job's own children then match this fire with the others of that trigger.
        run.fire.root_id = root_id or None
        history = load_history(work.conn, job.rules.parent_ids, [scheduled_at])
        own = (history[id, Match(scheduled_at, root_id)] for id in job.rules.parent_ids)
        if done := [each[-1].id for each in own if each and not each[-1].shards_left]:
            run.fire.parent_fires = json.encode(done).decode()
            run.fire.previous_at = read_fires(work.conn, done)[done[0]].previous_at
        return store_runs(work, who, job, "job.release_wait", split_all(ctx, work, job, [run]))

    return ctx.runs.transact(release)


def dismiss_wait(ctx: Context, who: Principal, job_id: int, scheduled_at: int) -> None:
    """Stop showing a fire as waiting. It still starts if its missing parents succeed after all."""

    def forget(work: UnitOfWork) -> None:
        job = lock_job(work, who, job_id)
        _end_wait(work, job, scheduled_at)
        detail = {"scheduled_at": to_datetime(scheduled_at)}
        entry = audit.Action("job.dismiss_wait", job.rules.name, job.rules.app, job.id, detail)
        audit.record(work.conn, work.now, who, [entry])

    ctx.runs.transact(forget)


def _end_wait(work: UnitOfWork, job: LockedJob, scheduled_at: int) -> int:
    """Returns its root fire's id, or 0 if its parents are matched by time alone."""
    chosen = job_waits.c.job_id == job.id, job_waits.c.scheduled_at == scheduled_at
    root_id: int | None = work.conn.scalar(select(func.min(job_waits.c.root_id)).where(*chosen))
    if root_id is None:
        raise Conflict(_("No fire for %(due_at)s is waiting for its parents.", due_at=scheduled_at))
    work.conn.execute(delete(job_waits).where(*chosen, job_waits.c.root_id == root_id))
    return root_id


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
        parents = read_fires(work.conn, old.parent_ids).values()
        items = next((maps.items_of(work.conn, each) for each in parents), None)
        maps.set_items(work, run, maps.items_in(old.params) if items is None else items)
    return run


def _roots(work: UnitOfWork, job: LockedJob) -> list[tuple[Schedule, int | None]]:
    """The schedules that give the job its due times, each with the first that is yet to fire."""
    if job.rules.due_times:
        return [(job.rules.due_times, job.next_at)]
    above = among(jobs.c.id, reachable(load_ancestors(work.conn, [job.id]), [job.id]))
    found = work.conn.execute(select(jobs.c.spec, jobs.c.next_at).where(above).order_by(jobs.c.id))
    if roots := [(s, next_at) for spec, next_at in found if (s := parse_rules(spec).due_times)]:
        return roots
    raise Invalid(
        _("The job %(name)s has no schedule, so it has no due times.", name=job.rules.name)
    )


def _due_times(
    roots: list[tuple[Schedule, int | None]], start: int, end: int
) -> tuple[int, list[_Due]]:
    """Returns their number too, which is all that it returns if they are too many."""
    found: dict[int, _Due] = {}
    for schedule, next_at in roots:
        # The times from `next_at` on will be fired by the schedule itself.
        until = end if next_at is None else min(end, next_at - 1)
        count, times = schedule.tally(start, until, BACKFILL_TIMES)
        if count > BACKFILL_TIMES:
            return count, []
        previous = [schedule.previous(times[0]), *times] if times else []
        found = {at: _Due(at, before) for at, before in zip(times, previous, strict=False)} | found
    return len(found), sorted(found.values())


def _only_failed(conn: Connection, job_ids: Sequence[int], wanted: list[_Due]) -> list[_Due]:
    """Those at which the first job was missed, or any of them failed and none is still going."""
    steps = load_steps(conn, job_ids, [due.at for due in wanted])
    # One record stands for a row of missed due times, and only the first of them has a fire.
    records = RUNS.where(runs.c.job_id == job_ids[0], runs.c.state == "missed", runs.c.count > 1)
    missed = [
        (r.scheduled_at, last_due_time(r)) for r in (Run(*row) for row in conn.execute(records))
    ]

    def has_failed(at: int) -> bool:
        states = {step.state for id in job_ids if (step := steps.get((id, at)))}
        if (job_ids[0], at) not in steps and any(first <= at <= last for first, last in missed):
            states.add("failed")
        return "failed" in states and "open" not in states

    return [due for due in wanted if has_failed(due.at)]


def _with_parents(conn: Connection, job: LockedJob, wanted: list[_Due]) -> list[_Due]:
    """Those for which the job's parents have succeeded."""
    parents, ready = job.rules.parent_ids, []
    steps = load_steps(conn, parents, [due.at for due in wanted])
    for due in wanted:
        own = (steps.get((id, due.at)) for id in parents)
        done = [step.fire_id for step in own if step and step.state == "succeeded"]
        if len(done) >= (1 if job.rules.after_any else len(parents)):
            ready.append(due._replace(parents=done))
    return ready


def _add_backfill(
    work: UnitOfWork, job: LockedJob, ready: list[_Due], parallel: int | None
) -> list[Run]:
    sources = read_fires(work.conn, [due.parents[0] for due in ready if due.parents])
    zone, characters = zone_of(work, job), 0
    new: list[Run] = []
    for due in ready:
        run = add_fire(work, job, "redo", "backfill", due.at, timezone=zone)
        run.parallel, run.fire.previous_at = parallel, due.previous_at
        if due.parents:
            source = sources[due.parents[0]]
            run.fire.root_id, run.fire.redo_id = source.root, 0
            run.fire.parent_fires = json.encode(due.parents).decode()
            if job.rules.map_over:
                items = maps.items_of(work.conn, source)
                characters += 0 if isinstance(items, Reason) else sum(map(len, items))
                if new and characters > BACKFILL_PARAMS:
                    raise _too_large(job, len(new), len(ready))
                maps.set_items(work, run, items)
        new.append(run)
    return new


def _require_small_backfill(ctx: Context, work: UnitOfWork, job: LockedJob, fires: int) -> None:
    rules, shards = job.rules, job.rules.shards
    if rules.route == "broadcast":
        shards = max(len(members_of(ctx, work, job).able_to_run(rules.needs)), 1)
    most = min(BACKFILL_RUNS // shards, BACKFILL_PARAMS // max(len(rules.params), 1))
    if fires > min(most, BACKFILL_TIMES):
        raise _too_large(job, min(most, BACKFILL_TIMES), fires)


def _too_large(job: LockedJob, most: int, fires: int) -> TooMany:
    return TooMany(
        _(
            "One backfill can make at most %(times)s fires and %(runs)s runs, with %(characters)s "
            "characters of params or items. For %(name)s that is %(most)s due times, and this "
            "range has %(n)s. Backfill it in parts.",
            times=BACKFILL_TIMES,
            runs=BACKFILL_RUNS,
            characters=BACKFILL_PARAMS,
            name=job.rules.name,
            most=most,
            n=fires,
        )
    )


def _steps_from(conn: Connection, job_id: int) -> list[int]:
    """The job, and then all that follows it, each after its parents."""
    children = {job_id: [], **load_descendants(conn, [job_id])}
    return list(TopologicalSorter(children).static_order())[::-1]


def _names(conn: Connection, who: Principal, own_app: str, ids: Collection[int]) -> list[str]:
    visible = among(jobs.c.id, ids), who.sees(jobs.c.app)
    found = conn.execute(select(jobs.c.id, jobs.c.app, jobs.c.name).where(*visible))
    names = {id: name if app == own_app else f"{app}/{name}" for id, app, name in found}
    return [names.get(id, f"#{id}") for id in ids]
