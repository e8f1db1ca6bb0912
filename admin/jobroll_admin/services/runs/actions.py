"""What people ask of runs: trigger, backfill, rerun and kill."""

from collections.abc import Sequence
from hashlib import sha256
from secrets import token_hex

from msgspec import Struct, json
from sqlalchemy import insert, select

from jobroll_admin.access import audit
from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.planning import force_index
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.runs import runs, trigger_keys
from jobroll_admin.errors import Conflict, Invalid, NotFound, TooMany
from jobroll_admin.model.records import OPEN, UNSPLIT, LockedJob, Run
from jobroll_admin.model.spec import clean_params
from jobroll_admin.registry.mirror import AppMembers
from jobroll_admin.runs import state_machine as transitions
from jobroll_admin.runs.fires import WAITING_LIMIT, has_room, new_fire, split
from jobroll_admin.runs.meetings import repeat_key
from jobroll_admin.runs.unit_of_work import Ledger, in_ledger

# The years 1970 to 9998, which every executor's date type can hold in any zone.
TIMES = range(253_370_764_800_000)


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
) -> list[int]:
    params = params and clean_params(params)
    if scheduled_at is not None and scheduled_at not in TIMES:
        raise Invalid("scheduled_at must be between the years 1970 and 9998.")
    digest = idempotency_key and sha256(idempotency_key.encode(errors="replace")).hexdigest()

    def fire(ledger: Ledger) -> list[int]:
        job = _lock_job(ledger, who, job_id)
        if digest:
            keys = trigger_keys.c
            earlier = select(keys.runs).where(keys.job_id == job_id, keys.digest == digest)
            if found := ledger.conn.scalar(earlier):
                return json.decode(found, type=list[int])
        _require_room(job, 1)
        if scheduled_at is None:
            key = f"{ledger.now}-{token_hex(8)}"
        else:
            [key] = _unused_keys(ledger, job, [scheduled_at], first=1)
        at = ledger.now if scheduled_at is None else scheduled_at
        run = new_fire(ledger, job, key, "trigger", at)
        if params is not None:
            run.params = params
        if address is not None:
            run.target = _own_address(_pool(ledger, job), job, address)
        new = _split(ledger, job, [run])
        ctx.express(ledger, run)
        ids = _store(ledger, who, job, "job.trigger", new)
        if digest:
            row = (job_id, digest, json.encode(ids).decode(), ledger.now)
            ledger.conn.execute(insert(trigger_keys).values(row))
        return ids

    ctx.tokens.refresh()  # This process may be the one to send it.
    return in_ledger(ctx, fire)


def backfill(
    ctx: Context, who: Principal, job_id: int, start: int, end: int, *, dry_run: bool = False
) -> Backfill:
    """Fire the job for each past due time from `start` to `end`, both included, oldest first."""
    if start > end or start not in TIMES:
        raise Invalid("start must not be after end, nor before 1970.")

    def fire(ledger: Ledger) -> Backfill:
        job = _lock_job(ledger, who, job_id)
        if job.rules.schedule is None:
            raise Invalid(f"The job {job.rules.name} has no schedule, so it has no due times.")
        # Times from `next_at` on are the planner's.
        until = min(end, ledger.now, ledger.now if job.next_at is None else job.next_at - 1)
        count, times = job.rules.schedule.tally(start, until, WAITING_LIMIT)
        if dry_run or not count:
            return Backfill(count, [])
        _require_room(job, count)
        job.last_due = max(job.last_due, times[-1])
        keys = _unused_keys(ledger, job, times, first=0)
        fires = [new_fire(ledger, job, k, "backfill", t) for k, t in zip(keys, times, strict=True)]
        return Backfill(count, _store(ledger, who, job, "job.backfill", _split(ledger, job, fires)))

    return in_ledger(ctx, fire)


def rerun(ctx: Context, who: Principal, run_id: int) -> list[int]:
    def again(ledger: Ledger) -> list[int]:
        job, run = _lock_run(ledger, who, run_id)
        if job.rules.deleted:
            raise Conflict(f"The job of run {run_id} has been deleted.")
        who.require("operator", job.rules.app)
        # An attempt that has not been split stands for every shard.
        attempts = [
            each
            for each in ledger.find_fire(run)
            if each.shard == run.shard or UNSPLIT in (each.shard_total, run.shard_total)
        ]
        if busy := next((each for each in attempts if each.state in OPEN), None):
            raise Conflict(f"Run {busy.id} of the same fire and shard has not ended yet.")
        _require_room(job, 1)
        attempt = max(each.attempt for each in attempts) + 1
        new = transitions.add_attempt(ledger, run, "rerun", attempt)
        return _store(ledger, who, job, "run.rerun", _split(ledger, job, [new]))

    return in_ledger(ctx, again)


def kill(ctx: Context, who: Principal, run_id: int) -> Run:
    """Killing a run that has ended changes nothing."""

    def stop(ledger: Ledger) -> Run:
        job, run = _lock_run(ledger, who, run_id)
        if run.state in OPEN and run.stopping != "killed":
            transitions.request_stop(ledger, run, "killed", f"Killed by {who.name}.")
            _audit(ledger, who, job, "run.kill", [run.id])
        return run

    return in_ledger(ctx, stop)


def _lock_job(ledger: Ledger, who: Principal, job_id: int) -> LockedJob:
    locked = [job for job in ledger.lock([job_id]) if not job.rules.deleted]
    who.require_on("operator", locked[0].rules.app if locked else None, f"job {job_id}")
    return locked[0]


def _lock_run(ledger: Ledger, who: Principal, run_id: int) -> tuple[LockedJob, Run]:
    ledger.lock(ledger.conn.scalars(select(runs.c.job_id).where(runs.c.id == run_id)).all())
    if (run := ledger.get([run_id]).get(run_id)) is None:
        raise NotFound(f"There is no run {run_id}.")
    who.require_on("operator", run.app, f"run {run_id}")
    return ledger.jobs[run.job_id], run


def _require_room(job: LockedJob, fires: int) -> None:
    if not has_room(job, fires):
        raise TooMany(
            f"At most {WAITING_LIMIT:,} fires of a job can wait. {job.rules.name} has "
            f"{job.queued // job.rules.shards:,}, and this would add {fires:,}."
        )


def _pool(ledger: Ledger, job: LockedJob) -> AppMembers:
    return ledger.ctx.mirror.current(ledger.conn).of(job.rules.app)


def _own_address(members: AppMembers, job: LockedJob, address: str) -> str:
    for member in members.in_order:
        if member.takes_work and member.address.rstrip("/") == address.strip().rstrip("/"):
            return member.address
    raise Invalid(f"address must be one of the executors of {job.rules.app} that take work.")


def _unused_keys(ledger: Ledger, job: LockedJob, times: Sequence[int], first: int) -> list[str]:
    """For each time, the first of its keys that the job has not used: `T`, `T.1`, `T.2`...

    Two roots that are each fired again for the same time so get the same key, and still meet.
    """
    keys: dict[int, str] = {}
    repeats = range(first, first + 1)
    while wanted := [time for time in times if time not in keys]:
        offers = {time: [repeat_key(time, n) for n in repeats] for time in wanted}
        asked = among(runs.c.fire_key, [key for some in offers.values() for key in some])
        query = select(runs.c.fire_key).where(asked, runs.c.job_id == job.id)
        query = query.with_hint(*force_index(runs, "uq_runs_fire"))
        used = set(ledger.conn.scalars(query))
        keys |= {
            t: free[0] for t, some in offers.items() if (free := [k for k in some if k not in used])
        }
        repeats = range(repeats.stop, repeats.stop + 2 * len(repeats))
    return [keys[time] for time in times]


def _split(ledger: Ledger, job: LockedJob, fires: list[Run]) -> list[Run]:
    if all(fire.shard_total != UNSPLIT for fire in fires):
        return fires
    members = _pool(ledger, job)
    return [run for fire in fires for run in split(ledger, fire, members)]


def _store(
    ledger: Ledger, who: Principal, job: LockedJob, action: str, new: list[Run]
) -> list[int]:
    ledger.flush()
    ids = [run.id for run in new]
    _audit(ledger, who, job, action, ids)
    return ids


def _audit(ledger: Ledger, who: Principal, job: LockedJob, action: str, ids: list[int]) -> None:
    detail = {"run": ids[0], "runs": len(ids)}
    entry = audit.Action(action, job.rules.name, job.rules.app, job.id, detail)
    audit.record(ledger.conn, ledger.now, who, [entry])
