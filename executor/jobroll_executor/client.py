"""Triggering jobs from code, waiting for their outcome, and mending what failed."""

import math
import string
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from secrets import token_hex
from typing import Literal, Self, TypeVar
from urllib.parse import quote

import msgspec

from jobroll_executor.credentials import find_admin
from jobroll_executor.errors import AdminError, JobrollError
from jobroll_executor.handlers.arguments import as_params
from jobroll_executor.replies import (
    AppQueue,
    Fired,
    Handled,
    LogPart,
    Outcome,
    Page,
    RunRecord,
    WaitingFire,
)

T = TypeVar("T")

FIRST_PAUSE = 0.02
LONGEST_PAUSE = 1
# How long waiting and following go on while no node answers: enough for a restart or a failover.
OUTAGE_SECONDS = 300
# When many fires are awaited, each poll asks about this many of the open ones, in rotation.
OPEN_FIRES_PER_POLL = 10


class JobRecord(msgspec.Struct):
    id: int
    app: str
    name: str
    timezone: str
    waiting: list[WaitingFire] = []


class Client:
    """A client of the REST API, which threads may share.

    `admin` and `token` default to JOBROLL_ADMIN_URL and JOBROLL_API_TOKEN. A `job` is an id,
    `app/name`, or a name that only one app has. Every failure is a JobrollError.
    """

    def __init__(self, admin: str | Sequence[str] | None = None, token: str | None = None) -> None:
        # Imported late: requests alone takes longer to import than the rest of the package.
        from jobroll_executor.calls.rest import Rest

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
            f"/jobs/{self._job_id(job)}/trigger",
            Fired,
            {"params": params, "scheduled_at": at, "address": address},
            repeatable=True,
            headers={"Idempotency-Key": key, **_trace_headers()},
        ).runs

    def wait(self, runs: Sequence[int], timeout: float | None = None) -> Outcome:
        """The final outcome of what `trigger` or `rerun` returned, after all shards and retries.

        The runs may come from several triggers. All are awaited, and the first that did not
        succeed decides the state. Raises TimeoutError after `timeout` seconds, and leaves the
        runs going.
        """
        return next(outcome for outcome in self.watch(runs, timeout) if outcome.done)

    def watch(self, runs: Sequence[int], timeout: float | None = None) -> Iterator[Outcome]:
        """As `wait`, but also yields the outcome so far after each poll."""

        def fetch(run_id: int, seconds: float) -> Outcome:
            return self.rest.poll(f"/runs/{run_id}/outcome", Outcome, seconds).body

        awaited = _Awaited(runs, fetch)
        for outcome in _poll(awaited.refresh, timeout):
            yield outcome
            if outcome.done:
                return
        raise TimeoutError(
            f"Run {awaited.first_open} has no outcome after {timeout:g} s. It goes on."
        )

    def get_run(self, run_id: int) -> RunRecord:
        return self.rest.get(f"/runs/{run_id}", RunRecord)

    def list_runs(
        self,
        job: int | str | None = None,
        *,
        app: str | None = None,
        states: Sequence[str] = (),
        address: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        time: Literal["recorded", "due", "ended"] = "recorded",
        limit: int | None = None,
    ) -> Iterator[RunRecord]:
        """Newest first. `address` is an executor's; `time` is what `since` and `until` bound."""
        return self.rest.items(
            "/runs",
            RunRecord,
            limit,
            job=None if job is None else self._job_id(job),
            app=app,
            state=states if isinstance(states, str) else ",".join(states),
            address=address,
            since=since and since.isoformat(),
            until=until and until.isoformat(),
            time=None if time == "recorded" else time,
        )

    def log(self, run_id: int) -> LogPart:
        return self.rest.get(f"/runs/{run_id}/log", LogPart)

    def follow_log(self, run_id: int) -> Iterator[LogPart]:
        """The log from its start, piece by piece, until the run ends."""
        offset = 0

        def read_more(seconds: float) -> LogPart:
            return self.rest.poll(f"/runs/{run_id}/log", LogPart, seconds, offset=offset).body

        for part in _poll(read_more, timeout=None):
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

    def dismiss(self, run_id: int) -> RunRecord:
        """Stop counting this run's fire as a failure of its job."""
        return self.rest.post(f"/runs/{run_id}/dismiss", RunRecord, repeatable=True)

    def abandon(self, run_id: int) -> RunRecord:
        """Give up a run that is `stopping` and stuck. It ends as `lost`, and its job goes on."""
        return self.rest.post(f"/runs/{run_id}/abandon", RunRecord, repeatable=False)

    def list_failures(
        self, job: int | str | None = None, *, app: str | None = None, limit: int | None = None
    ) -> Iterator[RunRecord]:
        """The runs that count against their jobs, being neither mended nor dismissed."""
        job_id = None if job is None else self._job_id(job)
        return self.rest.items("/failures", RunRecord, limit, job=job_id, app=app)

    def rerun_failures(self, runs: Sequence[int]) -> Handled:
        """Up to 1,000. One that is refused does not stop the others; if all are, this raises."""
        return self.rest.post("/failures/rerun", Handled, {"runs": list(runs)}, repeatable=False)

    def dismiss_failures(self, runs: Sequence[int]) -> Handled:
        """Up to 1,000. One that is refused does not stop the others; if all are, this raises."""
        return self.rest.post("/failures/dismiss", Handled, {"runs": list(runs)}, repeatable=True)

    def list_queues(self) -> list[AppQueue]:
        """How much is waiting in each app, since when and why. The longest queue is first."""
        return self.rest.get("/queue", Page[AppQueue]).items

    def release_waiting(self, job: int | str, scheduled_at: datetime) -> list[int]:
        """Start one of the fires in `find_job(job).waiting` without its missing parents."""
        path, at = f"/jobs/{self._job_id(job)}/waiting/release", scheduled_at.isoformat()
        return self.rest.post(path, Fired, {"scheduled_at": at}, repeatable=False).runs

    def dismiss_waiting(self, job: int | str, scheduled_at: datetime) -> None:
        """Stop listing a fire as waiting. It still starts if its parents succeed after all."""
        path, at = f"/jobs/{self._job_id(job)}/waiting/dismiss", scheduled_at.isoformat()
        self.rest.post(path, type(None), {"scheduled_at": at}, repeatable=False)

    def adopt_job(self, job: int | str) -> JobRecord:
        """Keep a job that has left its worker's code, and fire it again."""
        return self.rest.post(f"/jobs/{self._job_id(job)}/adopt", JobRecord, repeatable=False)

    def delete_job(self, job: int | str) -> None:
        """Its runs stay until they are pruned."""
        self.rest.send("DELETE", f"/jobs/{self._job_id(job)}", type(None), repeatable=False)

    def find_job(self, job: int | str) -> JobRecord:
        if isinstance(job, int):
            return self.rest.get(f"/jobs/{job}", JobRecord)
        # An app's name and a job's may each have a slash of their own.
        splits = [(job[:at], job[at + 1 :]) for at in range(1, len(job)) if job[at] == "/"]
        found = [each for app, name in splits for each in self._named(app, name)]
        match found or self._named(None, job):
            case [only]:
                return only
            case []:
                raise AdminError(f"There is no job {job}. `jobroll list` shows them.", 404)
            case several:
                names = ", ".join(f"{each.app}/{each.name} (id {each.id})" for each in several)
                raise JobrollError(f"{job} could be any of these jobs: {names}. Say which.")

    def _job_id(self, job: int | str) -> int:
        return job if isinstance(job, int) else self.find_job(job).id

    def _named(self, app: str | None, name: str) -> list[JobRecord]:
        # To the API a blank filter is no filter.
        return list(self.rest.items("/jobs", JobRecord, 10, app=app, name=name)) if name else []


class _Awaited:
    """The fires of some runs. A reply about one run covers the other shards of its fire."""

    def __init__(self, runs: Sequence[int], fetch: Callable[[int, float], Outcome]) -> None:
        if not runs:
            raise JobrollError("There are no runs to wait for.")
        self._fetch = fetch
        # The runs to ask about, in order. A dict, so that any of them can be removed quickly.
        self._pending = dict.fromkeys(sorted(runs))
        self._outcomes: dict[int, Outcome] = {}

    @property
    def first_open(self) -> int:
        return min(self._pending)

    def refresh(self, seconds: float) -> Outcome:
        still_open = 0
        for run_id in list(self._pending):
            if run_id in self._pending and still_open < OPEN_FIRES_PER_POLL:
                still_open += not self._refresh_fire(run_id, seconds).done
        outcomes = [outcome for _, outcome in sorted(self._outcomes.items())]
        worst = min(outcomes, key=lambda outcome: (outcome.done, outcome.succeeded))
        runs = {run.id: run for outcome in outcomes for run in outcome.runs}
        superseded = [run_id for outcome in outcomes for run_id in outcome.superseded]
        return Outcome(worst.done, worst.state, worst.message, list(runs.values()), superseded)

    def _refresh_fire(self, run_id: int, seconds: float) -> Outcome:
        outcome = self._fetch(run_id, seconds)
        for covered in (run_id, *outcome.superseded, *(run.id for run in outcome.runs)):
            self._pending.pop(covered, None)
            self._outcomes.pop(covered, None)
        self._outcomes[run_id] = outcome
        if not outcome.done:
            self._pending[run_id] = None
        return outcome


def _trace_headers() -> dict[str, str]:
    """The W3C trace context of the active span, if the program uses OpenTelemetry."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers


def _poll(ask: Callable[[float], T], timeout: float | None) -> Iterator[T]:
    """Yield `ask`'s answers at growing intervals, until the timeout. It is given a time limit."""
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
