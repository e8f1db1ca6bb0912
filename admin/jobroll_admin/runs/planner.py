"""Giving every due time its one fire: run, skipped or missed.

The fires and the job's next time are written in one transaction, so a crash leaves both or neither.
"""

from jobroll_admin.model.records import Cause, LockedJob, Run
from jobroll_admin.model.rules import Misfire
from jobroll_admin.model.schedule import Schedule
from jobroll_admin.runs.fires import new_fire, skip_if_overfull
from jobroll_admin.runs.state_machine import end
from jobroll_admin.runs.unit_of_work import Ledger
from jobroll_admin.times import time_text

# How many of the newest late fires each misfire policy still runs.
CAUGHT_UP: dict[Misfire, int] = {"skip": 0, "once": 1, "all": 100}
# Due times within their grace that one pass records; a long grace can hold very many.
PER_PASS = 1000


def plan(ledger: Ledger, job: LockedJob, *, before_jitter: bool = False) -> list[Run]:
    """Record the job's due times up to now, and return the runs that wait as a result."""
    rules, schedule = job.rules, job.rules.schedule
    if job.next_at is None or schedule is None:
        return []
    ripe = ledger.now - rules.delay
    until = ledger.now if before_jitter else ripe
    too_late = ripe - rules.grace * 1000 - 1
    fires = _misfire(ledger, job, schedule, too_late) if job.next_at <= too_late else []
    while job.next_at is not None and job.next_at <= until and len(fires) < PER_PASS:
        fires.append(_fire(ledger, job, "schedule", job.next_at))
        job.last_due, job.next_at = job.next_at, schedule.next_after(job.next_at)
    return [run for run in fires if run.state == "queued"]


def plan_all(ledger: Ledger, job: LockedJob) -> None:
    """Before an edit: what fell due under the old definition is recorded under it.

    That includes a due time still waiting out its jitter, which a new schedule would start past.
    """
    while job.next_at is not None and job.next_at <= ledger.now:
        plan(ledger, job, before_jitter=True)


def next_wake(job: LockedJob) -> int | None:
    return None if job.next_at is None else job.next_at + job.rules.delay


def _misfire(ledger: Ledger, job: LockedJob, schedule: Schedule, until: int) -> list[Run]:
    first, rules = job.next_at, job.rules
    assert first is not None
    keep = CAUGHT_UP[rules.misfire]
    count, newest = schedule.tally(first, until, keep + 1)
    caught_up = newest[-keep:] if keep else []
    if missed := count - len(caught_up):
        last = newest[-len(caught_up) - 1]
        what = f"{missed:,} due times from {time_text(first)} to {time_text(last)} were"
        why = (
            f"{what if missed > 1 else 'It was'} more than {rules.grace} s late when the scheduler "
            f"got to this job, and its misfire policy is {rules.misfire}."
        )
        run = new_fire(ledger, job, str(first), "schedule", first, first + rules.delay)
        run.count = missed
        end(ledger, run, "missed", why)
    job.last_due, job.next_at = newest[-1], schedule.next_after(until)
    return [_fire(ledger, job, "catch-up", due) for due in caught_up]


def _fire(ledger: Ledger, job: LockedJob, cause: Cause, due: int) -> Run:
    run = new_fire(ledger, job, str(due), cause, due, due + job.rules.delay)
    skip_if_overfull(ledger, run)
    return run
