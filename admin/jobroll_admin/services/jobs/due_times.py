"""What creating, editing or deleting a job does to its next due time and its waiting runs."""

from jobroll_admin.db.tables.runs import runs
from jobroll_admin.errors import Invalid
from jobroll_admin.model.records import LockedJob
from jobroll_admin.model.rules import Rules, parse_rules
from jobroll_admin.model.spec import SCHEDULE_FIELDS, JobSpec
from jobroll_admin.phrases import _
from jobroll_admin.runs.fires import skip_if_stopped, start_delay
from jobroll_admin.runs.unit_of_work import RUNS, UnitOfWork

SKIPPED_AT_ONCE = 10_000


def first_times(spec: JobSpec, now: int) -> tuple[int | None, int | None]:
    """A new job's first due time, and when the engine should wake for it."""
    rules = _rules(spec)
    next_at = _next_at(rules, now, last_due=0, new_at=True)
    if rules.fixed_delay and rules.enabled:
        next_at = rules.first_allowed(now)
    return next_at, None if next_at is None else next_at + rules.jitter_ms


def advance(work: UnitOfWork, job: LockedJob, spec: JobSpec | None) -> None:
    """Give a locked job its new definition, where None is deleted."""
    old = job.rules
    if spec is None:
        job.rules.deleted, job.next_at = job.id, None
    else:
        job.rules = new = _rules(spec)
        new.left_code = old.left_code
        if any(getattr(old, name) != getattr(new, name) for name in (*SCHEDULE_FIELDS, "enabled")):
            _reschedule(work, job, _delay_began(work, job, old), new_at=new.at != old.at)
    if spec is None or (old.enabled and not spec.enabled):
        _skip_waiting(work, job)


def set_left_code(work: UnitOfWork, job: LockedJob, left: bool) -> None:
    job.rules.left_code = left
    _reschedule(work, job, 0, new_at=False)


def _delay_began(work: UnitOfWork, job: LockedJob, old: Rules) -> int:
    """So that a `fixed_delay` that is under way goes on through an edit. 0 if none is."""
    if not (old.fixed_delay and job.next_at and job.last_due):
        return 0
    # `starts_at` or an excluded date may have put the due time off by more than the delay.
    return min(job.next_at - old.fixed_delay * 1000, work.now)


def _reschedule(work: UnitOfWork, job: LockedJob, ended_at: int, *, new_at: bool) -> None:
    job.next_at = _next_at(job.rules, work.now, job.last_due, new_at=new_at)
    if job.rules.fixed_delay:
        start_delay(work, job, ended_at)


def _next_at(rules: Rules, now: int, last_due: int, *, new_at: bool) -> int | None:
    if rules.left_code or not (rules.enabled and rules.due_times):
        return None
    if not (rules.at and new_at):
        return rules.due_times.next_after(max(now, last_due))
    # A one-off time that has just passed is late, not void: the misfire policy decides.
    next_at = rules.due_times.next_after(last_due)
    if next_at is None and last_due:
        raise Invalid(
            _(
                "%(field)s must be after the job's last due time, %(due_at)s.",
                field="at",
                due_at=last_due,
            )
        )
    return next_at


def _skip_waiting(work: UnitOfWork, job: LockedJob) -> None:
    """The limit keeps the edit quick. The dispatcher skips any others when it comes to them."""
    if job.queued:
        work.flush()
        waiting = RUNS.where(runs.c.job_id == job.id, runs.c.state == "queued")
        for run in work.load_runs(waiting.order_by(runs.c.id).limit(SKIPPED_AT_ONCE)):
            skip_if_stopped(work, job, run)


def _rules(spec: JobSpec) -> Rules:
    # Parents may still be names, and have no bearing on due times.
    return parse_rules(
        spec.model_copy(update={"after": [], "after_any": [], "map_over": None}).model_dump_json()
    )
