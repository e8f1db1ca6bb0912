"""Triggering jobs from code, and waiting for what comes of them."""

import math
import string
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from secrets import token_hex
from typing import Self, TypeVar
from urllib.parse import quote

import msgspec

from jobroll_executor.calls.rest import Rest
from jobroll_executor.credentials import find_admin
from jobroll_executor.errors import AdminError, JobrollError
from jobroll_executor.handlers.arguments import as_params
from jobroll_executor.replies import Fired, LogPart, Outcome, RunRecord

T = TypeVar("T")

FIRST_PAUSE = 0.02
LONGEST_PAUSE = 1
# How long waiting and following go on while no node answers: enough for a restart or a failover.
OUTAGE_SECONDS = 300


class JobRecord(msgspec.Struct):
    id: int
    app: str
    name: str
    timezone: str


class Client:
    """A client of the REST API, which threads may share.

    `admin` and `token` default to JOBROLL_ADMIN_URL and JOBROLL_API_TOKEN. A `job` is an id,
    `app/name`, or a name that only one app has. Every failure is a JobrollError.
    """

    def __init__(self, admin: str | Sequence[str] | None = None, token: str | None = None) -> None:
        self.rest = Rest(find_admin("api_token", admin, token))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.rest.close()

    def trigger(
        self,
        job: int | str,
        params: object = None,
        *,
        scheduled_at: datetime | None = None,
        address: str | None = None,
        idempotency_key: str | None = None,
    ) -> list[int]:
        """Fire the job once, however often the call has to be repeated. Returns the runs' ids.

        `params` other than text is sent as JSON. Give an `idempotency_key` of your own to make it
        safe to call this again, as after a crash.
        """
        params = None if params is None else as_params(params)
        at = scheduled_at and scheduled_at.isoformat()
        key = quote(idempotency_key or token_hex(16), string.punctuation + " ", errors="replace")
        return self.rest.post(
            f"/jobs/{job if isinstance(job, int) else self.find_job(job).id}/trigger",
            Fired,
            {"params": params, "scheduled_at": at, "address": address},
            repeatable=True,
            headers={"Idempotency-Key": key},
        ).runs

    def wait(self, runs: Sequence[int], timeout: float | None = None) -> Outcome:
        """The final outcome of what `trigger` or `rerun` returned, after all shards and retries.

        Raises TimeoutError after `timeout` seconds, and leaves the runs going.
        """
        return next(outcome for outcome in self.watch(runs, timeout) if outcome.done)

    def watch(self, runs: Sequence[int], timeout: float | None = None) -> Iterator[Outcome]:
        """As `wait`, but yields how things stand along the way."""
        path = f"/runs/{min(runs)}/outcome"
        for outcome in _poll(partial(self.rest.poll, path, Outcome), timeout):
            yield outcome
            if outcome.done:
                return
        raise TimeoutError(f"Run {min(runs)} has no outcome after {timeout:g} s. It goes on.")

    def get_run(self, run_id: int) -> RunRecord:
        return self.rest.get(f"/runs/{run_id}", RunRecord)

    def log(self, run_id: int) -> LogPart:
        return self.rest.get(f"/runs/{run_id}/log", LogPart)

    def follow_log(self, run_id: int) -> Iterator[LogPart]:
        """The log from its start, piece by piece, until the run ends."""
        offset = 0

        def read_on(seconds: float) -> LogPart:
            return self.rest.poll(f"/runs/{run_id}/log", LogPart, seconds, offset=offset)

        for part in _poll(read_on, timeout=None):
            yield part
            if part.done:
                return
            offset = part.offset

    def kill(self, run_id: int) -> RunRecord:
        """Ask for a run to be stopped. It is `stopping` until its executor confirms."""
        return self.rest.post(f"/runs/{run_id}/kill", RunRecord, repeatable=True)

    def rerun(self, run_id: int) -> list[int]:
        """Start the next attempt, with the same scheduled time, params and shard."""
        return self.rest.post(f"/runs/{run_id}/rerun", Fired, repeatable=False).runs

    def find_job(self, job: int | str) -> JobRecord:
        if isinstance(job, int):
            return self.rest.get(f"/jobs/{job}", JobRecord)
        # An app's name and a job's may each have a slash of their own.
        cuts = [(job[:cut], job[cut + 1 :]) for cut in range(1, len(job)) if job[cut] == "/"]
        found = [each for app, name in cuts for each in self._named(app, name)]
        match found or self._named(None, job):
            case [only]:
                return only
            case []:
                raise AdminError(f"There is no job {job}. `jobroll list` shows them.", 404)
            case several:
                names = ", ".join(f"{each.app}/{each.name} (id {each.id})" for each in several)
                raise JobrollError(f"{job} could be any of these jobs: {names}. Say which.")

    def _named(self, app: str | None, name: str) -> list[JobRecord]:
        # To the API a blank filter is no filter.
        return list(self.rest.items("/jobs", JobRecord, 10, app=app, name=name)) if name else []


def _poll(ask: Callable[[float], T], timeout: float | None) -> Iterator[T]:
    """Answers, ever less often, until the time is up. `ask` is told how long it may take."""
    answered_at = time.monotonic()
    deadline = answered_at + (math.inf if timeout is None else timeout)
    pause = FIRST_PAUSE
    while True:
        try:
            answer = ask(max(deadline - time.monotonic(), LONGEST_PAUSE))
        except AdminError as error:
            if error.status or time.monotonic() > answered_at + OUTAGE_SECONDS:
                raise
        else:
            yield answer
            answered_at = time.monotonic()
        if (left := deadline - time.monotonic()) <= 0:
            return
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, LONGEST_PAUSE)
