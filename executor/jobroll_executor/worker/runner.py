"""Keeps the runs that this executor has accepted, from their arrival to their result.

Everything here happens on the service's event loop, so nothing needs a lock. A run keeps its slot
until its code has really ended, however long ago it was told to stop.
"""

import asyncio
import functools
import math
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import msgspec

from jobroll_executor.handlers.monitoring import report_failure
from jobroll_executor.handlers.results import as_message
from jobroll_executor.handlers.runlog import RunLog
from jobroll_executor.run import Run
from jobroll_executor.wire import ANY_CLAIM, Assignment, Result, RunKey, Stop, Work
from jobroll_executor.worker.launcher import Launcher, StopRun
from jobroll_executor.worker.outbox import Outbox
from jobroll_executor.worker.seen import SeenRuns

# How long a run that was sent ahead waits for a slot before it goes back to the admin: long enough
# for a burst of quick runs to flow through, short enough to try another executor.
WAIT_SECONDS = 0.25
MAX_WAITING = 2000

# The admin refills a slot only once it has the result, which takes about this long under load.
REFILL_SECONDS = 0.12
# Runs that take longer than this lose little to a refill, and would wait too long for a slot.
SHORT_RUN_SECONDS = 0.2
MAX_AHEAD = MAX_WAITING
# The weight of the latest run in the moving average of run lengths.
SMOOTHING = 0.05
# A run counts as no longer than this, so that one run of an hour is soon forgotten.
LONGEST_COUNTED_SECONDS = 5

StopOutcome = Literal["killed", "timed_out", "failed"]


@dataclass(slots=True)
class AcceptedRun:
    assignment: Assignment
    run: Run
    log: RunLog
    arrived_at: float
    on_end: Callable[["AcceptedRun"], None] | None = None
    """Set for a run that came by XXL-JOB's protocol, which has no way to hand a run back."""
    started_at: float = 0
    stop_request: tuple[StopOutcome, str] | None = None
    """The outcome and the reason, once the run has been told to stop."""
    stop: StopRun | None = None
    timeout: asyncio.TimerHandle | None = None


class Runner:
    def __init__(self, launcher: Launcher, outbox: Outbox, concurrency: int) -> None:
        self._launcher = launcher
        self._outbox = outbox
        self._concurrency = concurrency
        self._loop = asyncio.get_running_loop()
        self._seen = SeenRuns()
        self._waiting: OrderedDict[RunKey, AcceptedRun] = OrderedDict()
        self._running: dict[RunKey, AcceptedRun] = {}
        self._last_start = 0.0
        self._average_seconds: float | None = None
        self._return_timer: asyncio.TimerHandle | None = None
        self.leaving = False
        self.idle = asyncio.Event()
        self.idle.set()

    def accepted(self) -> list[AcceptedRun]:
        """The runs that are running or waiting for a slot."""
        return [*self._running.values(), *self._waiting.values()]

    def unacknowledged(self) -> list[RunKey]:
        """Every accepted run whose result the admin has not acknowledged."""
        return [*self._running, *self._waiting, *(each.key for each in self._outbox.results())]

    def wanted_ahead(self) -> int:
        """How many runs beyond its slots would keep this executor busy during a refill."""
        average = self._average_seconds
        if average is None or average > SHORT_RUN_SECONDS or self.leaving or self._is_stalled():
            return 0
        # A coarse clock, such as Windows's, can measure a run as taking no time.
        return min(MAX_AHEAD, math.ceil(self._concurrency * REFILL_SECONDS / max(average, 1e-6)))

    def accept(self, work: Work) -> list[Assignment]:
        """Act on a batch from the admin, and return the runs that were declined."""
        if unknown := [stop for stop in work.stops if not self._obey(stop)]:
            for stop in self._seen.forbid(unknown):
                message = "Stopped before it reached the executor."
                self._outbox.add(Result(stop.id, stop.outcome, message, stop.claim))
        # The admin counted on a free slot for each run that cannot wait, so those go first.
        runs = sorted(work.runs, key=lambda assignment: assignment.ahead)
        return [assignment for assignment in runs if not self._offer(assignment)]

    def enqueue(
        self, assignment: Assignment, on_end: Callable[[AcceptedRun], None] | None = None
    ) -> AcceptedRun:
        """Start the run now, or as soon as a slot is free."""
        run_log = RunLog(assignment.id, assignment.claim)
        accepted = AcceptedRun(assignment, Run(assignment), run_log, time.monotonic(), on_end)
        self._waiting[assignment.key] = accepted
        self._fill_slots()
        if self._waiting and not self._return_timer:
            self._return_timer = self._loop.call_later(WAIT_SECONDS, self._return_overdue)
        return accepted

    def stop(self, key: RunKey, outcome: StopOutcome, reason: str) -> bool:
        """End a waiting run, or ask a running one to end. False if the run is not here."""
        if accepted := self._waiting.pop(key, None):
            self._report(
                accepted, Result(accepted.run.id, outcome, f"{reason} It had not started.")
            )
        elif (accepted := self._running.get(key)) and not accepted.stop_request:
            accepted.stop_request = outcome, reason
            accepted.run.stop_requested = True
            if accepted.stop:
                accepted.stop()
        return accepted is not None

    def leave(self) -> None:
        """Accept no more work, and hand back what has not started."""
        self.leaving = True
        for key, accepted in list(self._waiting.items()):
            if accepted.on_end:
                self.stop(key, "failed", "The worker shut down.")
            else:
                self._hand_back(accepted)

    def abandon(self) -> None:
        """Report the runs that are about to end with this process."""
        for accepted in list(self._running.values()):
            self._finish(accepted, Result(accepted.run.id, "failed"))

    def _obey(self, stop: Stop) -> bool:
        """Stop the runs that the request names. False if there is none here."""
        keys = [stop.key]
        if stop.claim == ANY_CLAIM:
            keys = [key for key in (*self._running, *self._waiting) if key[0] == stop.id]
        reason = "Killed." if stop.outcome == "killed" else "Timed out."
        return sum(self.stop(key, stop.outcome, reason) for key in keys) > 0

    def _offer(self, assignment: Assignment) -> bool:
        key = assignment.key
        if key in self._running or key in self._waiting:
            return True
        if decision := self._seen.decision(key):
            return decision == "accepted"
        if self.leaving or self._outbox.full or not self._has_room_for(assignment):
            self._seen.record(key, "declined")
            return False
        self._seen.record(key, "accepted")
        if reason := self._launcher.why_unsupported(assignment):
            report_failure(Run(assignment), reason)
            self._outbox.add(Result(assignment.id, "failed", reason, assignment.claim))
        else:
            self.enqueue(assignment)
        return True

    def _has_room_for(self, assignment: Assignment) -> bool:
        if len(self._running) < self._concurrency:
            return True
        return assignment.ahead and len(self._waiting) < MAX_WAITING and not self._is_stalled()

    def _is_stalled(self) -> bool:
        """Whether every slot has been taken for so long that a wait for one would be in vain."""
        is_full = len(self._running) >= self._concurrency
        return is_full and time.monotonic() - self._last_start > WAIT_SECONDS

    def _return_overdue(self) -> None:
        self._return_timer = None
        for accepted in [each for each in self._waiting.values() if not each.on_end]:
            if (left := accepted.arrived_at + WAIT_SECONDS - time.monotonic()) > 0:
                self._return_timer = self._loop.call_later(left + 0.01, self._return_overdue)
                return
            self._hand_back(accepted)

    def _hand_back(self, accepted: AcceptedRun) -> None:
        del self._waiting[accepted.assignment.key]
        self._report(accepted, Result(accepted.run.id, "returned"))

    def _fill_slots(self) -> None:
        while self._waiting and len(self._running) < self._concurrency:
            key, accepted = self._waiting.popitem(last=False)
            assignment, run = accepted.assignment, accepted.run
            self._running[key] = accepted
            self._last_start = accepted.started_at = time.monotonic()
            self.idle.clear()
            self._outbox.follow(key, run, accepted.log)
            if seconds := assignment.timeout:
                reason = f"Timed out after {seconds} s."
                accepted.timeout = self._loop.call_later(
                    seconds, self.stop, key, "timed_out", reason
                )
            done = functools.partial(self._finish, accepted)
            try:
                accepted.stop = self._launcher.launch(run, accepted.log, done)
            except (OSError, RuntimeError) as error:  # Out of threads, processes or descriptors.
                report_failure(run, message := f"Could not start: {error}")
                self._loop.call_soon(done, Result(run.id, "failed", message))

    def _finish(self, accepted: AcceptedRun, result: Result) -> None:
        if self._running.pop(accepted.assignment.key, None) is None:
            return  # `abandon` has already reported it.
        if accepted.timeout:
            accepted.timeout.cancel()
        self._count_length(time.monotonic() - accepted.started_at)
        if accepted.stop_request:
            result = _after_stop(accepted.run, result, *accepted.stop_request)
            if result.outcome in ("failed", "timed_out"):
                report_failure(accepted.run, result.message)
        self._report(accepted, result)
        self._fill_slots()
        if not self._running:
            self.idle.set()

    def _count_length(self, seconds: float) -> None:
        seconds = min(seconds, LONGEST_COUNTED_SECONDS)
        average = seconds if self._average_seconds is None else self._average_seconds
        self._average_seconds = average + SMOOTHING * (seconds - average)

    def _report(self, accepted: AcceptedRun, result: Result) -> None:
        result.claim = accepted.assignment.claim
        self._outbox.add(result)
        if accepted.on_end:
            accepted.on_end(accepted)


def _after_stop(run: Run, result: Result, outcome: StopOutcome, reason: str) -> Result:
    """The result of a run that was told to stop. It keeps any value that the handler returned."""
    if result.outcome == "succeeded" and not run.saw_stop:
        if outcome != "timed_out":
            message = f"It was told to stop, but ran to its end. {result.message}"
            return msgspec.structs.replace(result, message=as_message(message.rstrip()))
        reason += " It ran to its end all the same."
    message = as_message(f"{reason} {result.message}".rstrip())
    return msgspec.structs.replace(
        result, outcome=outcome, message=message, retry_after=None, snoozed=False
    )
