"""Every change of a run's state.

    queued -> sending -> running -> succeeded, failed, timed_out, killed or lost
       |         `-> queued again, if it surely did not start
       `-> skipped, missed or killed; a map with no items to run succeeds or fails

Each event is a function here, and EVENTS says in which phases it applies. In any other phase it is
ignored, which is what makes repeated, late and reordered messages harmless. A request to stop is
no phase: the run keeps its phase and its slot until its executor confirms, or it is lost.
"""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, Literal, ParamSpec

from jobroll_admin.model.protocols import Protocol
from jobroll_admin.model.reasons import Reason, because
from jobroll_admin.model.records import Doubt, Run, State, Stopping
from jobroll_admin.registry.members import Member
from jobroll_admin.runs.queue import lane_for
from jobroll_admin.runs.unit_of_work import Finished, UnitOfWork

Details = ParamSpec("Details")
Event = Callable[Concatenate[UnitOfWork, Run, Details], None]

Phase = Literal["queued", "sending", "resending", "unconfirmed", "running", "lost", "ended"]
"""
sending      claimed, and no answer has come yet
resending    it may have arrived, and is sent again until its executor says so
unconfirmed  it may have arrived, but a repeat would run twice, so it is never sent again
lost         ended, but a real result still replaces that
Users see `resending` and `unconfirmed` as `running`.
"""

UNANSWERED: set[Phase] = {"sending", "resending", "unconfirmed"}
ACTIVE: set[Phase] = {*UNANSWERED, "running"}

EVENTS: dict[str, set[Phase]] = {
    # From the dispatcher.
    "claim": {"queued"},
    "drop": {"queued"},
    "expire": {"queued"},
    "catch_up": {"queued"},
    "deadline_passed": ACTIVE,
    # From the sender. One resend's failure says nothing of the sends before it.
    "accepted": UNANSWERED,
    "unanswered": {"sending"},
    "not_sent": {"sending", "unconfirmed"},
    "refused": {"sending", "unconfirmed"},
    "declined": UNANSWERED,
    "stopped": ACTIVE,
    # From the executor's reports. A result may overtake the answer to the send.
    "returned": ACTIVE,
    "finish": ACTIVE,
    "finish_late": {"lost"},
    # From people, and from the overlap rule.
    "request_stop": {"queued", *ACTIVE},
    # From the rescuer.
    "suspect": ACTIVE,
    "lose": ACTIVE,
}

# A run that has not stopped is asked again this often.
STOP_AGAIN_MS = 2000
RESEND_MS = 1000
# The executor's own timeout should be the one that fires. The admin's is a fallback.
TIMEOUT_MARGIN_MS = 3000


def phase_of(run: Run) -> Phase:
    if run.unconfirmed:
        return "resending" if run.protocol.ignores_repeats else "unconfirmed"
    return run.state if run.state in ("queued", "sending", "running", "lost") else "ended"


def event(change: Event[Details]) -> Event[Details]:
    phases = EVENTS[change.__name__]

    @wraps(change)
    def guarded(
        work: UnitOfWork, run: Run, /, *details: Details.args, **named: Details.kwargs
    ) -> None:
        if phase_of(run) in phases:
            change(work, run, *details, **named)

    return guarded


def add(work: UnitOfWork, run: Run) -> Run:
    """A new run begins queued. Admission may still start it in the same transaction."""
    work.add_run(run)
    job = work.jobs[run.job_id]
    job.queued += 1
    job.wake(run.due_at)
    work.place(run, "pending" if run.is_scheduled else lane_for(job, run, work.now))
    return run


@event
def claim(work: UnitOfWork, run: Run, member: Member) -> None:
    job = work.jobs[run.job_id]
    job.queued -= 1
    run.state, run.reason, run.message = "sending", None, ""
    run.app, run.address, run.boot = member.app, member.address, member.details.boot
    # Results quote one of these two, and are ignored if it is before `created_at` (results.py).
    run.started_at = max(work.now, run.created_at)
    run.claim = max(run.started_at, run.claim + 1)
    run.stored_policy = job.rules.stored_policy
    run.deadline = work.now + member.protocol.acknowledge_ms


@event
def drop(work: UnitOfWork, run: Run, state: State, why: Reason) -> None:
    _end(work, Finished(run), state, why.dump())


@event
def expire(work: UnitOfWork, run: Run) -> None:
    if run.expires_at and run.expires_at <= work.now:
        drop(work, run, "missed", because("expired", expires_at=run.expires_at))


@event
def catch_up(work: UnitOfWork, run: Run) -> None:
    """It is past its grace, and its job's misfire policy lets it go on waiting."""
    run.origin = "catch-up"
    if run.triggered_by == "schedule":
        run.triggered_by = "catch-up"


@event
def deadline_passed(work: UnitOfWork, run: Run) -> None:
    """The caller then sends a stop request if it is stopping, or the run if it is resending."""
    if run.state == "sending" and run.protocol.pulls:
        _requeue(work, run, because("not_fetched", address=run.address))
        return
    unanswered(work, run, because("not_acknowledged", address=run.address))
    if not run.stopping and (limit := _timeout_at(run)) and limit <= work.now:
        run.stopping, run.reason = "timed_out", because("timed_out", n=run.policy.timeout).dump()
        # A handler that never returns would otherwise block its job without anyone being told.
        work.failing.append(run)
    run.deadline = work.now + STOP_AGAIN_MS if run.stopping else _next_deadline(work, run)


@event
def accepted(work: UnitOfWork, run: Run) -> None:
    _set_running(work, run, None)


@event
def unanswered(work: UnitOfWork, run: Run, cause: Reason) -> None:
    """It may have arrived, so it counts as running until its executor says otherwise."""
    _set_running(work, run, because("unconfirmed", cause=cause))


@event
def not_sent(work: UnitOfWork, run: Run, cause: Reason) -> None:
    _requeue(work, run, cause)


@event
def refused(work: UnitOfWork, run: Run, why: Reason) -> None:
    _end(work, Finished(run), run.stopping or "failed", why.dump())


@event
def declined(work: UnitOfWork, run: Run, cause: Reason) -> None:
    """Its executor has not started it, and never will under this claim."""
    _requeue(work, run, cause)


@event
def stopped(work: UnitOfWork, run: Run) -> None:
    if run.stopping:
        _end(work, Finished(run), run.stopping, run.reason)


@event
def returned(work: UnitOfWork, run: Run) -> None:
    """Its executor accepted it, but found no slot for it in time."""
    _requeue(work, run, because("returned", address=run.address))


@event
def finish(
    work: UnitOfWork, run: Run, state: State, message: str, ending: Finished, *, trusted: bool
) -> None:
    """A success is not `trusted` from an executor that reports every return as one."""
    reason = None
    if state != "succeeded" or not trusted:
        timeout = run.policy.timeout
        if run.stopping:
            state, reason = run.stopping, run.reason
        elif ending.snoozed:
            state, reason = "skipped", _snoozed(work, run, message, ending)
        elif timeout and _hides_timeouts(run.protocol) and _has_run_for(work, run, timeout):
            state = "timed_out"
            reason = because("timed_out_with_message", n=timeout, message=message).dump()
    run.message = message
    _end(work, ending, state, reason)


@event
def finish_late(work: UnitOfWork, run: Run, state: State, message: str, ending: Finished) -> None:
    run.state, run.reason, run.message, run.finished_at = state, None, message, work.now
    if ending.snoozed:
        run.state, run.reason = "skipped", _snoozed(work, run, message, ending)
    work.finished.append(ending._replace(was_lost=True))


@event
def request_stop(work: UnitOfWork, run: Run, outcome: Stopping, why: Reason) -> None:
    if run.state == "queued":
        _end(work, Finished(run), outcome, because("stopped_before_start", cause=why).dump())
    elif run.stopping != "killed":
        run.stopping, run.reason = outcome, why.dump()
        # A run that is still being sent is asked to stop once its executor has answered.
        if run.state == "running":
            _set_deadline_now(work, run)


@event
def suspect(work: UnitOfWork, run: Run, doubt: Doubt | None, since: int | None) -> None:
    run.doubt, run.doubted_at = doubt, since


@event
def lose(work: UnitOfWork, run: Run, why: Reason) -> None:
    _end(work, Finished(run), "lost", why.dump())


def _end(work: UnitOfWork, ending: Finished, state: State, reason: str | None) -> None:
    run, job = ending.run, work.jobs[ending.run.job_id]
    if run.state == "queued":
        job.queued -= 1
        job.wake(work.now)
        run.address = None
    # A job that only lacks slots is in its app's line, where the slot that this frees finds it.
    elif job.queued and not (job.ready_app and run.boot and job.rules.overlap == "allow"):
        job.wake(work.now)
    # Another job may be waiting for its place in the pool.
    work.needs_dispatcher |= job.rules.pool is not None
    work.finished.append(ending._replace(retry=False) if run.stopping == "killed" else ending)
    run.state, run.reason, run.finished_at, run.stopping = state, reason, work.now, None
    _forget_delivery(run)


def _requeue(work: UnitOfWork, run: Run, cause: Reason) -> None:
    """It keeps its due time, and so its place in the queue."""
    if run.stopping:
        _end(work, Finished(run), run.stopping, run.reason)
        return
    job = work.jobs[run.job_id]
    job.queued += 1
    job.wake(work.now)
    run.state, run.reason = "queued", because("waiting_to_resend", cause=cause).dump()
    run.boot = run.started_at = None
    _forget_delivery(run)
    work.place(run, lane_for(job, run, work.now))


def _snoozed(work: UnitOfWork, run: Run, message: str, ending: Finished) -> str:
    due_at = work.now + run.policy.delay_ms(1, ending.retry_after)
    return because("snoozed", due_at=due_at, message=message).dump()


def _set_running(work: UnitOfWork, run: Run, unconfirmed: Reason | None) -> None:
    run.state, run.unconfirmed = "running", unconfirmed is not None
    if run.stopping:
        _set_deadline_now(work, run)
    else:
        run.reason, run.message = unconfirmed.dump() if unconfirmed else None, ""
        run.deadline = _next_deadline(work, run)


def _set_deadline_now(work: UnitOfWork, run: Run) -> None:
    run.deadline = work.now
    work.jobs[run.job_id].wake(work.now)


def _next_deadline(work: UnitOfWork, run: Run) -> int | None:
    return work.now + RESEND_MS if phase_of(run) == "resending" else _timeout_at(run)


def _timeout_at(run: Run) -> int | None:
    timeout = run.policy.timeout
    return (run.started_at or 0) + timeout * 1000 + TIMEOUT_MARGIN_MS if timeout else None


def _hides_timeouts(protocol: Protocol) -> bool:
    """An executor that stops by job reports a run that timed out like any other failure."""
    return not protocol.stops_by_run


def _has_run_for(work: UnitOfWork, run: Run, seconds: int) -> bool:
    return work.now >= (run.started_at or 0) + seconds * 1000


def _forget_delivery(run: Run) -> None:
    run.unconfirmed = False
    run.deadline = run.doubt = run.doubted_at = None
