"""What people ask of runs: trigger, backfill, rerun, kill, dismiss and the like."""

import re
from collections.abc import Callable
from hashlib import sha256

from msgspec import Struct, json
from sqlalchemy import delete, func, insert, select

from jobroll_admin.access import audit
from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.tables.jobs import job_waits
from jobroll_admin.db.tables.runs import runs, trigger_keys
from jobroll_admin.errors import Conflict, Invalid, NotFound, TooMany
from jobroll_admin.model.reasons import because
from jobroll_admin.model.records import OPEN, UNSPLIT, FireKind, LockedJob, Run
from jobroll_admin.model.spec import clean_params
from jobroll_admin.phrases import _
from jobroll_admin.registry.mirror import AppMembers
from jobroll_admin.runs import state_machine
from jobroll_admin.runs.failures import FailureChanges
from jobroll_admin.runs.fires import WAITING_LIMIT, add_attempt, add_fire, has_room, split
from jobroll_admin.runs.job_graph import inherited_zones
from jobroll_admin.runs.unit_of_work import RUNS_BY_FIRE, UnitOfWork
from jobroll_admin.services.runs.queries import get_run
from jobroll_admin.times import to_datetime

# The years 1970 to 9998, which every executor's date type can hold in any zone.
TIMES = range(253_370_764_800_000)
# A backfill is one transaction, and these keep it to a second or two.
BACKFILL_RUNS = 30_000
BACKFILL_PARAMS = 20_000_000
TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


class Backfill(Struct):
    count: int
    """Due times in the range."""
    runs: list[int]


def trigger(
    ctx: Context,
    who: Principal,
    job_id: int,
    *,
    params: str | None = None,
    scheduled_at: int | None = None,
    address: str | None = None,
    idempotency_key: str | None = None,
    traceparent: str | None = None,
) -> list[int]:
    params = params and clean_params(params)
    if scheduled_at is not None and scheduled_at not in TIMES:
        raise Invalid("scheduled_at must be between the years 1970 and 9998.")
    digest = idempotency_key and sha256(idempotency_key.encode(errors="replace")).hexdigest()
    kind: FireKind = "adhoc" if scheduled_at is None else "redo"

    def fire(work: UnitOfWork) -> list[int]:
        job = _lock_job(work, who, job_id)
        if digest:
            keys = trigger_keys.c
            earlier = select(keys.runs).where(keys.job_id == job_id, keys.digest == digest)
            if found := work.conn.scalar(earlier):
                return json.decode(found, type=list[int])
        _require_room(job, 1)
        run = add_fire(
            work,
            job,
            kind,
            "trigger",
            work.now if scheduled_at is None else scheduled_at,
            timezone=_zone_of(work, job),
            address=None
            if address is None
            else _own_address(_members(ctx, work, job), job, address),
        )
        if params is not None:
            run.fire.params = params
        # As the standard asks, a header that is not valid is ignored.
        if traceparent and TRACEPARENT.fullmatch(traceparent):
            run.fire.trace = traceparent
        new = _split(ctx, work, job, [run])
        if ctx.fair_queue:
            ctx.fair_queue.serve_new(work, job, new)
        ids = _store(work, who, job, "job.trigger", new)
        if digest:
            row = (job_id, digest, json.encode(ids).decode(), work.now)
            work.conn.execute(insert(trigger_keys).values(row))
        return ids

    ctx.tokens.refresh()  # This process may be the one to send it.
    return ctx.runs.transact(fire)


def backfill(
    ctx: Context,
    who: Principal,
    job_id: int,
    start: int,
    end: int,
    *,
    dry_run: bool = False,
    version: int | None = None,
) -> Backfill:
    """Fire the job for each past due time from `start` to `end`, both included, oldest first.

    With `version`, refuse if the job has been edited since.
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
        job = _lock_job(work, who, job_id)
        if version not in (None, job.version):
            raise Conflict(_("The job has been changed since its due times were counted."))
        if job.rules.due_times is None:
            raise Invalid(
                _("The job %(name)s has no schedule, so it has no due times.", name=job.rules.name)
            )
        # The times from `next_at` on will be fired by the schedule itself.
        until = min(end, work.now, work.now if job.next_at is None else job.next_at - 1)
        count, times = job.rules.due_times.tally(start, until, WAITING_LIMIT)
        if dry_run or not count:
            return Backfill(count, [])
        _require_room(job, count)
        _require_small_backfill(_members(ctx, work, job), job, count)
        job.last_due = max(job.last_due, times[-1])
        new = _split(ctx, work, job, [add_fire(work, job, "redo", "backfill", t) for t in times])
        return Backfill(count, _store(work, who, job, "job.backfill", new))

    return ctx.runs.transact(fire)


def rerun(ctx: Context, who: Principal, run_id: int) -> list[int]:
    def again(work: UnitOfWork) -> list[int]:
        job, run = _lock_run(work, who, run_id)
        if job.rules.deleted:
            raise Conflict(_("The job of run %(id)s has been deleted.", id=run_id))
        who.require("operator", job.rules.app)
        # An attempt that has not been split stands for every shard.
        attempts = [
            each
            for each in work.load_runs(RUNS_BY_FIRE, ids=[run.fire_id])
            if each.shard == run.shard or UNSPLIT in (each.shard_total, run.shard_total)
        ]
        if busy := next((each for each in attempts if each.state in OPEN), None):
            raise Conflict(
                _("Run %(id)s of the same fire and shard has not ended yet.", id=busy.id)
            )
        _require_room(job, 1)
        # The fire keeps the shards that it was once divided into.
        shards = {each.shard: each for each in attempts if each.shard_total != UNSPLIT}
        attempt = max(each.attempt for each in attempts) + 1
        new = [add_attempt(work, each, "rerun", attempt) for each in shards.values() or [run]]
        return _store(work, who, job, "run.rerun", _split(ctx, work, job, new))

    return ctx.runs.transact(again)


def kill(ctx: Context, who: Principal, run_id: int) -> Run:
    """Killing a run that has ended changes nothing."""

    def stop(work: UnitOfWork, run: Run) -> bool:
        is_new = run.state in OPEN and run.stopping != "killed"
        state_machine.request_stop(work, run, "killed", because("killed", name=who.name))
        return is_new

    return _change_run(ctx, who, run_id, "run.kill", stop)


def abandon(ctx: Context, who: Principal, run_id: int) -> Run:
    """Stop waiting for a run that will not stop. It ends `lost`, and its job goes on."""

    def give_up(work: UnitOfWork, run: Run) -> bool:
        is_open = run.state in OPEN
        if is_open and not run.stopping:
            raise Conflict(_("Run %(id)s has not been asked to stop. Kill it first.", id=run_id))
        state_machine.lose(work, run, because("abandoned", name=who.name))
        return is_open

    return _change_run(ctx, who, run_id, "run.abandon", give_up)


def dismiss(ctx: Context, who: Principal, run_id: int) -> Run:
    """Stop counting this run's fire against its job."""

    def forget(work: UnitOfWork, run: Run) -> bool:
        job = work.jobs[run.job_id]
        # The dispatcher would count it again at once.
        if run.state == "queued" and job.starved_at:
            raise Conflict(
                _("Run %(id)s is still waiting for an executor. Start one, or kill it.", id=run_id)
            )
        was_failing = job.failing_run is not None
        failures = FailureChanges(work)
        failures.dismiss(run)
        failures.write()
        return was_failing

    return _change_run(ctx, who, run_id, "run.dismiss", forget)


def release_wait(ctx: Context, who: Principal, job_id: int, scheduled_at: int) -> list[int]:
    """Start a fire that is waiting for some of its parents, without them."""

    def release(work: UnitOfWork) -> list[int]:
        job = _lock_job(work, who, job_id)
        root_id = _end_wait(work, job, scheduled_at)
        _require_room(job, 1)
        kind: FireKind = "adhoc" if root_id else "redo"
        run = add_fire(work, job, kind, "trigger", scheduled_at, timezone=_zone_of(work, job))
        # The job's own children then match this fire with the others of that trigger.
        run.fire.root_id = root_id or None
        return _store(work, who, job, "job.release_wait", _split(ctx, work, job, [run]))

    return ctx.runs.transact(release)


def dismiss_wait(ctx: Context, who: Principal, job_id: int, scheduled_at: int) -> None:
    """Stop showing a fire as waiting. It still starts if its missing parents succeed after all."""

    def forget(work: UnitOfWork) -> None:
        job = _lock_job(work, who, job_id)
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


def _change_run(
    ctx: Context,
    who: Principal,
    run_id: int,
    action: str,
    change: Callable[[UnitOfWork, Run], bool],
) -> Run:
    """`change` returns whether there was anything to do, and so to audit."""

    def apply(work: UnitOfWork) -> None:
        job, run = _lock_run(work, who, run_id)
        if change(work, run):
            _audit(work, who, job, action, [run_id])

    ctx.runs.transact(apply)
    return get_run(ctx, who, run_id)


def _lock_job(work: UnitOfWork, who: Principal, job_id: int) -> LockedJob:
    locked = [job for job in work.lock([job_id]) if not job.rules.deleted]
    who.require_on("operator", locked[0].rules.app if locked else None, _("job %(id)s", id=job_id))
    return locked[0]


def _lock_run(work: UnitOfWork, who: Principal, run_id: int) -> tuple[LockedJob, Run]:
    work.lock(work.conn.scalars(select(runs.c.job_id).where(runs.c.id == run_id)).all())
    if (run := work.get_runs([run_id]).get(run_id)) is None:
        raise NotFound(_("There is no %(thing)s.", thing=_("run %(id)s", id=run_id)))
    who.require_on("operator", run.app, _("run %(id)s", id=run_id))
    return work.jobs[run.job_id], run


def _require_room(job: LockedJob, fires: int) -> None:
    if not has_room(job, fires):
        raise TooMany(
            _(
                "At most %(limit)s fires of a job can wait. %(name)s has %(waiting)s, and"
                " this would add %(n)s.",
                limit=WAITING_LIMIT,
                name=job.rules.name,
                waiting=job.queued // job.rules.shards,
                n=fires,
            )
        )


def _require_small_backfill(members: AppMembers, job: LockedJob, fires: int) -> None:
    rules = job.rules
    shards = len(members.able_to_run(rules.needs)) if rules.route == "broadcast" else rules.shards
    most = min(BACKFILL_RUNS // max(shards, 1), BACKFILL_PARAMS // max(len(rules.params), 1))
    if fires > most:
        raise TooMany(
            _(
                "One backfill can make at most %(runs)s runs, with %(characters)s "
                "characters of params. For %(name)s that is %(most)s due times, and this "
                "range has %(n)s. Backfill it in parts.",
                runs=BACKFILL_RUNS,
                characters=BACKFILL_PARAMS,
                name=rules.name,
                most=most,
                n=fires,
            )
        )


def _zone_of(work: UnitOfWork, job: LockedJob) -> str:
    return job.rules.timezone or inherited_zones(work.conn, [job.id])[job.id]


def _members(ctx: Context, work: UnitOfWork, job: LockedJob) -> AppMembers:
    return ctx.mirror.current(work.conn).of(job.rules.app)


def _own_address(members: AppMembers, job: LockedJob, address: str) -> str:
    for member in members.in_order:
        if member.takes_work and member.address.rstrip("/") == address.strip().rstrip("/"):
            return member.address
    raise Invalid(
        _(
            "%(field)s must be one of the executors of %(app)s that take work.",
            field="address",
            app=job.rules.app,
        )
    )


def _split(ctx: Context, work: UnitOfWork, job: LockedJob, whole: list[Run]) -> list[Run]:
    if all(run.shard_total != UNSPLIT for run in whole):
        return whole
    members, new = _members(ctx, work, job), []
    for run in whole:
        new += split(work, run, members)
    return new


def _store(
    work: UnitOfWork, who: Principal, job: LockedJob, action: str, new: list[Run]
) -> list[int]:
    work.flush()
    ids = [run.id for run in new]
    _audit(work, who, job, action, ids)
    return ids


def _audit(work: UnitOfWork, who: Principal, job: LockedJob, action: str, ids: list[int]) -> None:
    detail = {"run": ids[0], "runs": len(ids)}
    entry = audit.Action(action, job.rules.name, job.rules.app, job.id, detail)
    audit.record(work.conn, work.now, who, [entry])
