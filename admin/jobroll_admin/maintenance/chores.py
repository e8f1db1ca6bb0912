"""Running the periodic chores on APScheduler, and knowing which of them is failing or stuck."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from apscheduler.events import (
    EVENT_JOB_ERROR,
    EVENT_JOB_EXECUTED,
    EVENT_JOB_MAX_INSTANCES,
    JobExecutionEvent,
    JobSubmissionEvent,
)
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler

from jobroll_admin.loop import RETRY_SECONDS, Status

THREADS = 16
# A smaller change of the wall clock is drift, and delays a chore by no more than this.
CLOCK_STEP_SECONDS = 0.5


class Chores:
    """A chore returns the seconds until its next pass.

    Its APScheduler interval is only the time after which it counts as stuck: the scheduler then
    tries to start it again, and reports that it is still running.
    """

    def __init__(self) -> None:
        self._statuses: dict[str, Status] = {}
        self._began: dict[str, float] = {}
        self._clock_offset = _clock_offset()
        # The scheduler would log every failure again at each try.
        silent = logging.getLogger("apscheduler")
        silent.setLevel(logging.CRITICAL)
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            executors={"default": ThreadPoolExecutor(THREADS)},
            # By default a chore that starts a second late is dropped.
            job_defaults={"misfire_grace_time": None, "coalesce": True, "max_instances": 1},
        )
        self._scheduler.add_listener(self._on_end, EVENT_JOB_EXECUTED | EVENT_JOB_ERROR)
        self._scheduler.add_listener(self._on_overrun, EVENT_JOB_MAX_INSTANCES)

    @property
    def problem(self) -> str | None:
        return next(filter(None, (status.problem for status in self._statuses.values())), None)

    def add(self, name: str, run_once: Callable[[], float], stuck_after: float = 600) -> None:
        def run() -> float:
            # The scheduler sets a job's next time just after it has started it, which would undo
            # the time that a quick pass had chosen. Looking the job up waits until that is done.
            self._scheduler.get_job(name)
            self._began[name] = time.monotonic()
            return run_once()

        self._statuses[name] = Status(name, stuck_after)
        self._scheduler.add_job(run, "interval", seconds=stuck_after, id=name, next_run_time=_in(0))

    def start(self) -> None:
        self._scheduler.start()

    def stop(self) -> None:
        """A pass that has begun goes on, and the process waits for it when it exits."""
        self._scheduler.shutdown(wait=False)

    def follow_clock(self) -> None:
        """Call this often. APScheduler follows the wall clock, which may be set back."""
        offset, self._clock_offset = self._clock_offset, _clock_offset()
        if offset - self._clock_offset > CLOCK_STEP_SECONDS:
            # An early pass does no harm, and each then sets its next time by the new clock.
            for job in self._scheduler.get_jobs():
                job.modify(next_run_time=_in(0))

    def _on_end(self, event: JobExecutionEvent) -> None:
        status = self._statuses[event.job_id]
        self._began.pop(event.job_id, None)
        if event.exception:
            status.note_failure(event.exception)
        else:
            status.note_success()
        pause = RETRY_SECONDS if event.exception else event.retval
        with suppress(JobLookupError):  # The scheduler has been shut down.
            self._scheduler.modify_job(event.job_id, next_run_time=_in(pause))

    def _on_overrun(self, event: JobSubmissionEvent) -> None:
        status = self._statuses[event.job_id]
        # A change of the wall clock also makes the scheduler try early.
        if time.monotonic() - self._began.get(event.job_id, math.inf) > status.stuck_after / 2:
            status.problem = status.stuck


def _in(seconds: float) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=seconds)


def _clock_offset() -> float:
    return time.time() - time.monotonic()
