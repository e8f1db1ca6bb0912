"""Holds the runs that this executor has taken, from their arrival to their result.

Everything here happens on the service's loop, so nothing needs a lock. A run keeps its slot
until its code has really ended, however long ago it was told to stop.
"""

import asyncio
import functools
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from jobroll_executor.background import log
from jobroll_executor.handlers.handler import as_message
from jobroll_executor.handlers.runlog import RunLog
from jobroll_executor.run import Run
from jobroll_executor.wire import Assignment, Result, Work
from jobroll_executor.worker.launcher import Interrupt, Launcher
from jobroll_executor.worker.outbox import Outbox
from jobroll_executor.worker.seen import SeenRuns

# Long enough for a burst of quick runs to flow through, short enough to try another executor.
WAIT_SECONDS = 0.25
MOST_WAITING = 2000

Ending = Literal["killed", "timed_out", "failed"]


@dataclass(slots=True)
class Held:
    assignment: Assignment
    run: Run
    log: RunLog
    arrived: float
    on_end: Callable[["Held"], None] | None = None
    """Set for a run from XXL-JOB's protocol, which has no way to hand one back."""
    ending: tuple[Ending, str] | None = None
    interrupt: Interrupt | None = None
    timeout: asyncio.TimerHandle | None = None


class Runner:
    def __init__(self, launcher: Launcher, outbox: Outbox, concurrency: int) -> None:
        self._launcher = launcher
        self._outbox = outbox
        self._concurrency = concurrency
        self._loop = asyncio.get_running_loop()
        self._seen = SeenRuns()
        self._waiting: OrderedDict[int, Held] = OrderedDict()
        self._running: dict[int, Held] = {}
        self._last_start = 0.0
        self._return_timer: asyncio.TimerHandle | None = None
        self.leaving = False
        self.idle = asyncio.Event()
        self.idle.set()

    def held(self) -> list[Held]:
        return [*self._running.values(), *self._waiting.values()]

    def claims(self) -> list[tuple[int, int]]:
        """The id and claim of every run whose result the admin has not acknowledged."""
        held = [(held.run.id, held.assignment.claim) for held in self.held()]
        return held + [(result.id, result.claim) for result in self._outbox.results()]

    def run_ids(self) -> list[int]:
        return [run_id for run_id, _ in self.claims()]

    def accept(self, work: Work) -> list[Assignment]:
        """Act on a batch from the admin, and return the runs declined."""
        for stop in work.stops:
            reason = "Killed." if stop.outcome == "killed" else "Timed out."
            if not self.stop(stop.id, stop.outcome, reason):
                self._forbid(stop.id, stop.outcome)
        return [assignment for assignment in work.runs if not self._offer(assignment)]

    def take(self, assignment: Assignment, on_end: Callable[[Held], None] | None = None) -> Held:
        held = Held(assignment, Run(assignment), RunLog(assignment.id), time.monotonic(), on_end)
        self._waiting[assignment.id] = held
        self._fill_slots()
        if self._waiting and not self._return_timer:
            self._return_timer = self._loop.call_later(WAIT_SECONDS, self._return_overdue)
        return held

    def stop(self, run_id: int, outcome: Ending, reason: str) -> bool:
        """End a run, or ask it to end. False if it is not held here."""
        if held := self._waiting.pop(run_id, None):
            self._report(held, Result(run_id, outcome, f"{reason} It had not started."))
        elif (held := self._running.get(run_id)) and not held.ending:
            held.ending = outcome, reason
            held.run.cancelled = True
            if held.interrupt:
                held.interrupt()
        return held is not None

    def leave(self) -> None:
        """Take no more work, and hand back what has not started."""
        self.leaving = True
        for held in list(self._waiting.values()):
            if held.on_end:
                self.stop(held.run.id, "failed", "The worker shut down.")
            else:
                self._hand_back(held)

    def abandon(self) -> None:
        """Report the runs that are about to end with this process."""
        for held in list(self._running.values()):
            self._finish(held, Result(held.run.id, "failed"))

    def _offer(self, assignment: Assignment) -> bool:
        if assignment.id in self._running or assignment.id in self._waiting:
            return True
        if verdict := self._seen.verdict(assignment):
            return verdict != "declined"
        if self.leaving or self._outbox.full or self._saturated():
            self._seen.record(assignment, "declined")
            return False
        self._seen.record(assignment, "taken")
        if objection := self._launcher.objection(assignment):
            self._outbox.add(Result(assignment.id, "failed", objection, assignment.claim))
        else:
            self.take(assignment)
        return True

    def _saturated(self) -> bool:
        return len(self._running) >= self._concurrency and (
            len(self._waiting) >= MOST_WAITING or time.monotonic() - self._last_start > WAIT_SECONDS
        )

    def _forbid(self, run_id: int, outcome: Ending) -> None:
        if not self._seen.has_answered_for(run_id):
            self._seen.forbid(run_id)
            self._outbox.add(Result(run_id, outcome, "Stopped before it reached the executor."))

    def _return_overdue(self) -> None:
        self._return_timer = None
        for held in [held for held in self._waiting.values() if not held.on_end]:
            if (left := held.arrived + WAIT_SECONDS - time.monotonic()) > 0:
                self._return_timer = self._loop.call_later(left + 0.01, self._return_overdue)
                return
            self._hand_back(held)

    def _hand_back(self, held: Held) -> None:
        del self._waiting[held.run.id]
        self._seen.record(held.assignment, "returned")
        self._outbox.add(Result(held.run.id, "returned", claim=held.assignment.claim))

    def _fill_slots(self) -> None:
        while self._waiting and len(self._running) < self._concurrency:
            run_id, held = self._waiting.popitem(last=False)
            self._running[run_id] = held
            self._last_start = time.monotonic()
            self.idle.clear()
            self._outbox.follow(held.run, held.log)
            if seconds := held.assignment.timeout:
                reason = f"Timed out after {seconds} s."
                held.timeout = self._loop.call_later(
                    seconds, self.stop, run_id, "timed_out", reason
                )
            done = functools.partial(self._finish, held)
            try:
                held.interrupt = self._launcher.launch(held.assignment, held.run, held.log, done)
            except (OSError, RuntimeError) as error:  # Out of threads, processes or descriptors.
                log.error("Cannot start run %d: %s", run_id, error)
                self._loop.call_soon(done, Result(run_id, "failed", f"Could not start: {error}"))

    def _finish(self, held: Held, result: Result) -> None:
        if self._running.pop(result.id, None) is None:
            return  # It was abandoned.
        if held.timeout:
            held.timeout.cancel()
        if held.ending:
            outcome, reason = held.ending
            message = as_message(f"{reason} {result.message}".rstrip())
            result = Result(result.id, outcome, message, retry=result.retry)
        self._report(held, result)
        self._fill_slots()
        if not self._running:
            self.idle.set()

    def _report(self, held: Held, result: Result) -> None:
        result.claim = held.assignment.claim
        self._outbox.add(result)
        if held.on_end:
            held.on_end(held)
