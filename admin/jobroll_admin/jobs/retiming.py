"""What creating, editing, pausing or deleting a job does to its due times and waiting runs."""

from jobroll_admin.errors import Invalid
from jobroll_admin.jobs.rules import Rules, parse_rules
from jobroll_admin.jobs.spec import SCHEDULE_FIELDS, JobSpec
from jobroll_admin.runs.ledger import Ledger
from jobroll_admin.runs.planner import plan_all
from jobroll_admin.runs.records import LockedJob
from jobroll_admin.runs.transitions import JOB_DELETED, end
from jobroll_admin.times import time_text


def first_times(spec: JobSpec, now: int) -> tuple[int | None, int | None]:
    """A new job's first due time, and when the engine should wake for it."""
    rules = _rules(spec)
    next_at = _next_at(rules, now, last_due=0, new_at=True)
    return next_at, None if next_at is None else next_at + rules.delay


def retime(ledger: Ledger, job: LockedJob, spec: JobSpec | None) -> None:
    """Move a job on to its next version: `spec`, or None if it is being deleted."""
    plan_all(ledger, job)
    old, new = job.rules, _rules(spec) if spec else None
    job.version += 1
    job.wake(ledger.now)
    if new is None:
        job.next_at = None
        _skip_waiting(ledger, job, JOB_DELETED, all_causes=True)
    elif any(getattr(old, name) != getattr(new, name) for name in (*SCHEDULE_FIELDS, "enabled")):
        job.next_at = _next_at(new, ledger.now, job.last_due, new_at=new.at != old.at)
        if old.enabled and not new.enabled:
            _skip_waiting(ledger, job, "The job was paused before this run started.")


def _next_at(rules: Rules, now: int, last_due: int, *, new_at: bool) -> int | None:
    if not (rules.enabled and rules.schedule):
        return None
    if not (rules.at and new_at):
        return rules.schedule.next_after(max(now, last_due))
    # A one-off time that has just passed is late, not void: the misfire policy decides.
    next_at = rules.schedule.next_after(last_due)
    if next_at is None and last_due:
        raise Invalid(f"at must be after the job's last due time, {time_text(last_due)}.")
    return next_at


def _skip_waiting(ledger: Ledger, job: LockedJob, why: str, *, all_causes: bool = False) -> None:
    """A pause stops what the schedule and the parents began, but not what a person asked for."""
    if job.queued:
        ledger.flush()
        for run in ledger.find(job, ["queued"]):
            if all_causes or run.triggered_by in ("schedule", "catch-up", "parents"):
                end(ledger, run, "skipped", why)


def _rules(spec: JobSpec) -> Rules:
    # Parents may still be names, and have no bearing on due times.
    return parse_rules(spec.model_copy(update={"after": [], "after_any": []}).model_dump_json())
