"""Recording fires: one for each due time, with a run for each shard and attempt.

A job's fires and its next due time are written in one transaction, so a crash leaves both or
neither, and no due time is recorded twice.
"""

from msgspec.structs import replace
from sqlalchemy import bindparam, select

from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.model.reasons import Reason, because
from jobroll_admin.model.records import OPEN, UNSPLIT, Cause, Fire, FireKind, LockedJob, Run
from jobroll_admin.model.schedule import Schedule
from jobroll_admin.model.spec import Misfire
from jobroll_admin.registry.mirror import AppMembers
from jobroll_admin.runs import state_machine
from jobroll_admin.runs.unit_of_work import UnitOfWork

# How many of the newest late fires each misfire policy still runs.
CAUGHT_UP: dict[Misfire, int] = {"skip": 0, "once": 1, "all": 100}
STOPPED_BY_PAUSE = ("schedule", "catch-up", "parents")
IS_OPEN_AND_SCHEDULED = among(runs.c.state, OPEN) & among(runs.c.origin, ("schedule", "catch-up"))
OPEN_SCHEDULED_RUN = (
    select(runs.c.id).where(runs.c.job_id == bindparam("job_id"), IS_OPEN_AND_SCHEDULED).limit(1)
)


def add_fire(
    work: UnitOfWork,
    job: LockedJob,
    kind: FireKind,
    cause: Cause,
    scheduled_at: int,
    *,
    timezone: str | None = None,
    origin: Cause | None = None,
    due_at: int | None = None,
    address: str | None = None,
    priority: int | None = None,
) -> Run:
    """Returns a queued run, which stands for the whole fire until it is split into shards.

    `timezone` is for a job that has none of its own.
    """
    rules, now = job.rules, work.now
    fire = Fire(0, job.id, kind, scheduled_at, rules.timezone or timezone or "UTC", rules.params)
    run = Run(0, job.id, rules.app, 0, cause, origin or cause, scheduled_at, now, due_at or now)
    run.loaded_fire = fire
    if address:
        run.target, run.pinned = address, True
    if priority is not None:
        fire.priority, run.boost = priority, priority - rules.priority or None
    if rules.has_shards:
        run.shard_total = UNSPLIT
    work.add_fire(fire)
    return state_machine.add(work, run)


def add_attempt(
    work: UnitOfWork, run: Run, cause: Cause, attempt: int, *, delay_ms: int = 0
) -> Run:
    """The same fire and shard once more.

    A rerun only prefers the executor that a trigger chose, which may have a new address by now.
    """
    is_retry = cause == "retry"
    again = Run(
        id=0,
        job_id=run.job_id,
        app=run.app,
        fire_id=run.fire_id,
        triggered_by=cause,
        origin=run.origin if is_retry else cause,
        scheduled_at=run.scheduled_at,
        created_at=work.now,
        due_at=work.now + delay_ms,
        shard=run.shard,
        shard_total=run.shard_total,
        attempt=attempt,
        free_attempts=run.free_attempts,
        target=run.target,
        pinned=run.pinned and is_retry,
        boost=run.boost,
        snoozes=run.snoozes,
        parallel=run.parallel,
        item=run.item,
    )
    return state_machine.add(work, again)


def split(work: UnitOfWork, run: Run, members: AppMembers) -> list[Run]:
    """The fire's runs. A broadcast stays whole while there is nobody to send it to.

    So does a map, which runs.maps divides as its turn comes.
    """
    rules = work.jobs[run.job_id].rules
    if run.shard_total != UNSPLIT or is_map(work, run):
        return [run]
    targets = [run.target] * rules.shards
    if rules.route == "broadcast" and not run.target:
        targets = [member.address for member in members.able_to_run(rules.needs)]
        if not targets:
            return [run]
    run.shard_total = len(targets)
    if len(targets) > 1:
        work.load_fires([run])
        run.target, run.fire.shards_left = targets[0], len(targets)
    others = (replace(run, id=0, shard=n, target=to) for n, to in enumerate(targets[1:], 1))
    return [run, *(state_machine.add(work, other) for other in others)]


def is_map(work: UnitOfWork, run: Run) -> bool:
    """It goes by the fire, because the job may have been edited since."""
    work.load_fires([run])
    return run.fire.item_count is not None


def skip_if_stopped(work: UnitOfWork, job: LockedJob, run: Run) -> bool:
    """Skip a waiting run if its job is deleted, or is paused and nobody asked for this run.

    A map that has begun counts as running. Skipping its rest would end it with no sign of failure.
    """
    if job.rules.deleted:
        state_machine.drop(work, run, "skipped", because("job_deleted"))
    elif (
        not job.rules.enabled
        and run.triggered_by in STOPPED_BY_PAUSE
        and not run.is_under_way_in_map
    ):
        state_machine.drop(work, run, "skipped", because("job_paused"))
    return run.state == "skipped"


def plan(work: UnitOfWork, job: LockedJob, *, before_jitter: bool = False) -> list[Run]:
    """Record the job's due times up to now, and return the runs that wait as a result.

    It records at least one, and leaves the rest to another transaction once this one is full.
    """
    rules, schedule = job.rules, job.rules.due_times
    past_jitter = work.now - rules.jitter_ms
    until = work.now if before_jitter else past_jitter
    if job.next_at is None or job.next_at > until:
        return []
    if schedule is None:
        return [_fire_after_delay(work, job, job.next_at)]
    too_late = past_jitter - rules.grace * 1000 - 1
    new = _misfire(work, job, schedule, too_late) if job.next_at <= too_late else []
    while job.next_at is not None and job.next_at <= until and not (new and work.is_full):
        new.append(_fire_due_time(work, job, "schedule", job.next_at))
        job.last_due, job.next_at = job.next_at, schedule.next_after(job.next_at)
    return [run for run in new if run.state == "queued"]


def plan_all(work: UnitOfWork, job: LockedJob) -> None:
    """Before an edit, so that what fell due under the old definition is recorded under it.

    That includes a due time still waiting out its jitter, which a new schedule would start after.
    """
    while job.next_at is not None and job.next_at <= work.now:
        plan(work, job, before_jitter=True)


def start_delay(work: UnitOfWork, job: LockedJob, ended_at: int) -> None:
    """Give a `fixed_delay` job its next due time, unless a scheduled fire of it has not ended."""
    rules = job.rules
    if job.next_at is not None or not rules.enabled or rules.left_code or rules.deleted:
        return
    work.flush()
    if work.conn.scalar(OPEN_SCHEDULED_RUN, {"job_id": job.id}) is None:
        due = ended_at + (rules.fixed_delay or 0) * 1000
        job.next_at = rules.first_allowed(max(due, work.now, job.last_due + 1))
        job.wake(next_wake(job) or work.now)


def next_wake(job: LockedJob) -> int | None:
    return None if job.next_at is None else job.next_at + job.rules.jitter_ms


def miss_since_backup(work: UnitOfWork, job: LockedJob, until: int) -> int:
    """Record the due times up to `until` as one `missed` run, and return their number."""
    first, schedule = job.next_at, job.rules.due_times
    if first is None or schedule is None or first > until:
        return 0
    count, [last] = schedule.tally(first, until, 1)
    _miss(work, job, first, count, because("restored", count=count, first_at=first, last_at=last))
    job.last_due, job.next_at = last, schedule.next_after(until)
    return count


def _miss(work: UnitOfWork, job: LockedJob, first: int, count: int, why: Reason) -> None:
    run = add_fire(work, job, "due", "schedule", first, due_at=first + job.rules.jitter_ms)
    run.count = count
    if schedule := job.rules.due_times:
        run.fire.previous_at = schedule.previous(first, guess=job.last_due)
    state_machine.drop(work, run, "missed", why)


def _misfire(work: UnitOfWork, job: LockedJob, schedule: Schedule, until: int) -> list[Run]:
    """One `missed` record stands for all the late due times that the policy does not run."""
    first, rules = job.next_at, job.rules
    assert first is not None
    keep = CAUGHT_UP[rules.misfire]
    count, newest = schedule.tally(first, until, keep + 1)
    caught_up = newest[-keep:] if keep else []
    if missed := count - len(caught_up):
        why = because("misfire", n=rules.grace, policy=rules.misfire)
        if missed > 1:
            last = newest[-len(caught_up) - 1]
            why = because("misfires", count=missed, first_at=first, last_at=last, **why.arguments)
        _miss(work, job, first, missed, why)
    job.last_due, job.next_at = newest[-1], schedule.next_after(until)
    return [_fire_due_time(work, job, "catch-up", due) for due in caught_up]


def _fire_due_time(work: UnitOfWork, job: LockedJob, cause: Cause, due: int) -> Run:
    run = add_fire(work, job, "due", cause, due, due_at=due + job.rules.jitter_ms)
    if schedule := job.rules.due_times:
        run.fire.previous_at = schedule.previous(due, guess=job.last_due)
    return run


def _fire_after_delay(work: UnitOfWork, job: LockedJob, due: int) -> Run:
    """However late it is, this is the job's only due time. Its end sets the next."""
    run = _fire_due_time(work, job, "schedule", due)
    run.fire.previous_at = job.last_due or None
    job.last_due, job.next_at = due, None
    return run
