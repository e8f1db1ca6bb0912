"""The changes of an open run's state, and what follows from each."""

from msgspec.structs import replace

from jobroll_admin.model.records import RETRIED, Cause, Run, State, Stopping
from jobroll_admin.registry.members import Member
from jobroll_admin.runs.unit_of_work import Ledger

# Our executors ignore a repeat, so an overdue acknowledgement is soon chased with one.
RESEND_AFTER_MS = 1000
# For others it only marks the doubt, so it waits until the sender has surely given up.
DOUBT_AFTER_MS = 8000
# A pull executor that found no place to wait asks again each second.
FETCH_WITHIN_MS = 2000
# A run that has not stopped is asked again this often.
STOP_AGAIN_MS = 2000
# The executor's own timeout should be the one that fires; the admin's is a backstop.
TIMEOUT_MARGIN_MS = 3000
LONGEST_RETRY_DELAY_SECONDS = 7 * 86400
JOB_DELETED = "The job was deleted before this run started."


def claim(ledger: Ledger, run: Run, member: Member) -> None:
    _leave_queue(ledger, run)
    run.state, run.message = "sending", ""
    run.app, run.address, run.boot = member.app, member.address, member.details.boot
    run.claim = max(ledger.now, run.created_at, run.claim + 1)
    run.started_at = ledger.now
    patience = RESEND_AFTER_MS if run.boot else DOUBT_AFTER_MS
    run.deadline = ledger.now + (FETCH_WITHIN_MS if member.pulls else patience)


def confirm(ledger: Ledger, run: Run) -> None:
    """Its executor has it."""
    _set_running(ledger, run, unconfirmed=False, message="")


def doubt(ledger: Ledger, run: Run, reason: str) -> None:
    """It may have arrived, so it counts as running until there is word of it."""
    _set_running(ledger, run, unconfirmed=True, message=f"Delivery is unconfirmed: {reason}.")


def requeue(ledger: Ledger, run: Run, reason: str, after_ms: int = 0) -> None:
    """It surely has not started, and never will where it was sent."""
    if run.stopping:
        end(ledger, run, run.stopping, run.message)
        return
    job = ledger.jobs[run.job_id]
    if job.rules.deleted:
        end(ledger, run, "skipped", JOB_DELETED)
        return
    job.count_queued(run, +1)
    job.wake(ledger.now + after_ms)
    run.state, run.message = "queued", f"Waiting to be sent again: {reason}."
    run.boot = run.started_at = None
    _clear_watches(run)


def request_stop(ledger: Ledger, run: Run, outcome: Stopping, message: str) -> None:
    """An active run keeps its overlap slot until its executor confirms, or it is lost."""
    if run.state == "queued":
        end(ledger, run, outcome, f"{message} It had not started.")
    elif run.stopping != "killed":
        run.stopping, run.message = outcome, message
        if run.state == "running":
            _look_at(ledger, run, ledger.now)


def end(
    ledger: Ledger,
    run: Run,
    state: State,
    message: str,
    *,
    retry: bool = True,
    retry_after: float | None = None,
) -> None:
    job = ledger.jobs[run.job_id]
    retry = retry and run.stopping != "killed"
    if run.state == "queued":
        _leave_queue(ledger, run)
        run.address = None
    run.state, run.message, run.finished_at = state, message, ledger.now
    run.stopping = None
    _clear_watches(run)
    if job.queued:
        job.wake(ledger.now)
    rules = job.rules
    if retry and state in RETRIED and run.attempt <= rules.retries and not rules.deleted:
        if retry_after is None:
            retry_after = rules.retry_delay * rules.retry_backoff ** (run.attempt - 1)
        delay = round(min(retry_after, LONGEST_RETRY_DELAY_SECONDS) * 1000)
        again = add_attempt(ledger, run, "retry", run.attempt + 1, delay)
        again.message = f"Waiting to retry run {run.id}."
    else:
        ledger.verdicts.append(run)


def add_attempt(ledger: Ledger, run: Run, cause: Cause, attempt: int, delay: int = 0) -> Run:
    """The same fire, scheduled time, params and shard, once more."""
    fresh = Run(
        0, run.job_id, run.app, run.fire_key, cause, run.scheduled_at, ledger.now, 0, run.params
    )
    return ledger.add(
        replace(
            fresh,
            due_at=ledger.now + delay,
            shard=run.shard,
            shard_total=run.shard_total,
            attempt=attempt,
            target=run.target,
        )
    )


def timeout_at(ledger: Ledger, run: Run) -> int | None:
    timeout = ledger.jobs[run.job_id].rules.timeout
    return (
        run.started_at + timeout * 1000 + TIMEOUT_MARGIN_MS if timeout and run.started_at else None
    )


def _set_running(ledger: Ledger, run: Run, *, unconfirmed: bool, message: str) -> None:
    run.state, run.unconfirmed = "running", unconfirmed
    if run.stopping:
        _look_at(ledger, run, ledger.now)
        return
    run.message = message
    resend = unconfirmed and run.boot
    run.deadline = ledger.now + RESEND_AFTER_MS if resend else timeout_at(ledger, run)


def _look_at(ledger: Ledger, run: Run, at: int) -> None:
    run.deadline = at
    ledger.jobs[run.job_id].wake(at)


def _leave_queue(ledger: Ledger, run: Run) -> None:
    assert run.state == "queued"
    ledger.jobs[run.job_id].count_queued(run, -1)


def _clear_watches(run: Run) -> None:
    run.unconfirmed = False
    run.deadline = run.doubt = run.doubted_at = None
