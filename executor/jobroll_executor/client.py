"""Triggering jobs from code, waiting for their outcome, and managing jobs, runs and pools."""

import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from secrets import token_hex
from typing import Any, Literal, Self, TypedDict, Unpack
from urllib.parse import quote

import msgspec

from jobroll_executor.calls.policy import Answer
from jobroll_executor.calls.polling import LONGEST_WAIT, poll
from jobroll_executor.calls.rest import Rest, trace_headers
from jobroll_executor.credentials import find_admin
from jobroll_executor.errors import AdminError, BadArguments, JobrollError, as_seconds
from jobroll_executor.handlers.arguments import as_params
from jobroll_executor.replies import (
    Applied,
    AppQueue,
    Backfilled,
    Fired,
    Handled,
    LogPart,
    Outcome,
    Page,
    PoolRecord,
    Redone,
    RunRecord,
    WaitingFire,
)
from jobroll_executor.worker.declaration import JobOptions, Pool, declare_job

# When many fires are awaited, each poll asks about this many of the open ones, in rotation.
OPEN_FIRES_PER_POLL = 10
# The longest that `watch` goes without saying how the runs stand.
WATCH_SECONDS = 1


class TriggerOptions(TypedDict, total=False):
    """A duration is in seconds, or a timedelta. None is as good as leaving an option out."""

    scheduled_at: datetime | None
    """The time that the handler is told it works for. It does not delay the run."""
    address: str | None
    delay: float | timedelta | None
    run_at: datetime | None
    priority: int | None
    expires: float | timedelta | None
    """If it has not started this long after it is due, it is missed."""
    key: str | None
    """While a fire with this key has not started, another trigger returns its runs."""


class Trigger(TriggerOptions, total=False):
    params: object


class JobRecord(msgspec.Struct):
    id: int
    app: str
    name: str
    timezone: str
    waiting: list[WaitingFire] = []
    held: bool = False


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
        idempotency_key: str | None = None,
        **options: Unpack[TriggerOptions],
    ) -> list[int]:
        """Fire the job once, however often the call has to be repeated. Returns the runs' ids.

        `params` other than text is sent as JSON. Give an `idempotency_key` of your own to make it
        safe to call this again, as after a crash.
        """
        return self._trigger(job, _trigger_body({"params": params, **options}), idempotency_key)

    def trigger_many(
        self, job: int | str, triggers: Iterable[Trigger], *, idempotency_key: str | None = None
    ) -> list[int]:
        """Up to 1,000 triggers, each with its `params` and options. All are stored, or none."""
        return self._trigger(job, list(map(_trigger_body, triggers)), idempotency_key)

    def wait(self, runs: Sequence[int], timeout: float | None = None) -> Outcome:
        """The final outcome of what `trigger` or `rerun` returned, after all shards and retries.

        The runs may come from several triggers. All are awaited, and the first that did not
        succeed decides the state. Raises TimeoutError after `timeout` seconds, and leaves the
        runs going.
        """
        watched = self._watch(runs, timeout, LONGEST_WAIT)
        return next(outcome for outcome in watched if outcome.done)

    def watch(self, runs: Sequence[int], timeout: float | None = None) -> Iterator[Outcome]:
        """As `wait`, but also yields the outcome so far, about every second."""
        return self._watch(runs, timeout, WATCH_SECONDS)

    def get_run(self, run_id: int) -> RunRecord:
        return self.rest.get(f"/runs/{run_id}", RunRecord)

    def list_runs(
        self,
        job: int | str | None = None,
        *,
        app: str | None = None,
        states: Sequence[str] = (),
        address: str | None = None,
        key: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        time: Literal["recorded", "due", "ended"] = "recorded",
        limit: int | None = None,
    ) -> Iterator[RunRecord]:
        """Newest first. `address` is an executor's; `time` is what `since` and `until` bound.

        `key` is a trigger's. It needs `job`, and goes with no other filter.
        """
        return self.rest.items(
            "/runs",
            RunRecord,
            limit,
            job=None if job is None else self._job_id(job),
            app=app,
            state=states if isinstance(states, str) else ",".join(states),
            address=address,
            key=key,
            since=since and since.isoformat(),
            until=until and until.isoformat(),
            time=None if time == "recorded" else time,
        )

    def log(self, run_id: int) -> LogPart:
        return self.rest.get(f"/runs/{run_id}/log", LogPart)

    def follow_log(self, run_id: int) -> Iterator[LogPart]:
        """The log from its start, piece by piece, until the run ends."""
        offset = 0

        def read_more(seconds: float) -> Answer[LogPart]:
            return self.rest.poll(f"/runs/{run_id}/log", LogPart, seconds, offset=offset)

        for part in poll(read_more, timeout=None):
            yield part
            if part.done:
                return
            offset = part.offset

    def kill(self, run_id: int) -> RunRecord:
        """Ask for a run to be stopped. It is `stopping` until its executor confirms."""
        return self.rest.post(f"/runs/{run_id}/kill", RunRecord, repeatable=True)

    def cancel(self, job: int | str, *, key: str | None = None, waiting: bool = False) -> int:
        """Kill the open runs that have a key, or all that have not started. Returns how many."""
        return self.rest.cancel(
            f"/jobs/{self._job_id(job)}/cancel", {"key": key, "waiting": waiting}
        )

    def rerun(self, run_id: int, *, downstream: bool = False) -> list[int]:
        """Start the next attempt, with the same scheduled time, params and shard.

        With `downstream`, all that follows it is done again too.
        """
        body = {"downstream": downstream}
        return self.rest.post(f"/runs/{run_id}/rerun", Redone, body, repeatable=False).runs

    def preview_rerun(self, run_id: int, *, downstream: bool = False) -> list[str]:
        """The names of the jobs that `rerun` would run."""
        body = {"downstream": downstream, "dry_run": True}
        return self.rest.post(f"/runs/{run_id}/rerun", Redone, body, repeatable=True).jobs

    def backfill(
        self,
        job: int | str,
        start: datetime,
        end: datetime,
        *,
        parallel: int | None = None,
        only_failed: bool = False,
        dry_run: bool = False,
    ) -> Backfilled:
        """Fire the job, and what follows it, for each past due time from `start` to `end`.

        `parallel` is how many due times run at once. With `dry_run` it only says what would run.
        """
        times = {"start": start.isoformat(), "end": end.isoformat()}
        body = {**times, "parallel": parallel, "only_failed": only_failed, "dry_run": dry_run}
        path = f"/jobs/{self._job_id(job)}/backfill"
        return self.rest.post(path, Backfilled, body, repeatable=dry_run)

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

    def list_pools(self, app: str | None = None) -> list[PoolRecord]:
        return self.rest.get("/pools", Page[PoolRecord], app=app).items

    def save_pool(
        self, app: str, name: str, *, concurrency: int | None = None, rate: str | None = None
    ) -> PoolRecord:
        """Create a pool, or replace its limits. One that is left out is removed."""
        data = msgspec.json.encode({"concurrency": concurrency, "rate": rate})
        return self.rest.send("PUT", _pool_path(app, name), PoolRecord, data, repeatable=True)

    def delete_pool(self, app: str, name: str) -> None:
        self.rest.send("DELETE", _pool_path(app, name), type(None), repeatable=False)

    def save_job(
        self, app: str, job: str, /, handler: str | None = None, **fields: Unpack[JobOptions]
    ) -> JobRecord:
        """Create the job of this name, or make it be as given. The handler defaults to the name.

        A field that is left out goes back to its default, and a paused job stays paused.
        """
        entry = {**declare_job(handler or job, fields | {"name": job}), "app": app}
        pools = [pool.limits()] if isinstance(pool := fields.get("pool"), Pool) else []
        file = {"jobs": [entry], "pools": [{"app": app, **msgspec.to_builtins(p)} for p in pools]}
        self.rest.post("/apply", Applied, file, repeatable=True)
        return self.find_job(f"{app.strip()}/{entry['name']}")

    def hold_job(self, job: int | str) -> JobRecord:
        """Start nothing of the job until it is released. Its accepted work waits."""
        return self.rest.post(f"/jobs/{self._job_id(job)}/hold", JobRecord, repeatable=True)

    def release_job(self, job: int | str) -> JobRecord:
        return self.rest.post(f"/jobs/{self._job_id(job)}/release", JobRecord, repeatable=True)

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

    def _trigger(self, job: int | str, body: object, idempotency_key: str | None) -> list[int]:
        key = quote(idempotency_key or token_hex(16), string.punctuation + " ", errors="replace")
        path, headers = f"/jobs/{self._job_id(job)}/trigger", trace_headers()
        headers["Idempotency-Key"] = key
        return self.rest.post(path, Fired, body, repeatable=True, headers=headers).runs

    def _watch(
        self, runs: Sequence[int], timeout: float | None, longest_wait: float
    ) -> Iterator[Outcome]:
        def fetch(run_id: int, wait: float) -> Answer[Outcome]:
            return self.rest.long_poll(f"/runs/{run_id}/outcome", Outcome, min(wait, longest_wait))

        awaited = _Awaited(runs, fetch)
        for outcome in poll(awaited.refresh, timeout):
            yield outcome
            if outcome.done:
                return
        raise TimeoutError(
            f"Run {awaited.first_open} has no outcome after {timeout:g} s. It goes on."
        )

    def _job_id(self, job: int | str) -> int:
        return job if isinstance(job, int) else self.find_job(job).id

    def _named(self, app: str | None, name: str) -> list[JobRecord]:
        # To the API a blank filter is no filter.
        return list(self.rest.items("/jobs", JobRecord, 10, app=app, name=name)) if name else []


class _Awaited:
    """The fires of some runs. A reply about one run covers the other shards of its fire."""

    def __init__(self, runs: Sequence[int], fetch: Callable[[int, float], Answer[Outcome]]) -> None:
        if not runs:
            raise JobrollError("There are no runs to wait for.")
        self._fetch = fetch
        # The runs to ask about, in order. A dict, so that any of them can be removed quickly.
        self._pending = dict.fromkeys(sorted(runs))
        self._outcomes: dict[int, Outcome] = {}

    @property
    def first_open(self) -> int:
        return min(self._pending)

    def refresh(self, wait: float) -> Answer[Outcome]:
        """Every fire must end, so waiting for any one that is known to be open loses no time."""
        still_open, retry_after = 0, 0.0
        for run_id in list(self._pending):
            if run_id in self._pending and still_open < OPEN_FIRES_PER_POLL:
                answer = self._fetch(run_id, wait if run_id in self._outcomes else 0)
                self._record(run_id, answer.body)
                still_open += not answer.body.done
                wait, retry_after = 0, max(retry_after, answer.retry_after)
        outcomes = [outcome for _, outcome in sorted(self._outcomes.items())]
        worst = min(outcomes, key=lambda outcome: (outcome.done, outcome.succeeded))
        runs = {run.id: run for outcome in outcomes for run in outcome.runs}
        superseded = [run_id for outcome in outcomes for run_id in outcome.superseded]
        combined = Outcome(worst.done, worst.state, worst.message, list(runs.values()), superseded)
        return Answer(combined, True, retry_after)

    def _record(self, run_id: int, outcome: Outcome) -> None:
        for covered in (run_id, *outcome.superseded, *(run.id for run in outcome.runs)):
            self._pending.pop(covered, None)
            self._outcomes.pop(covered, None)
        self._outcomes[run_id] = outcome
        if not outcome.done:
            self._pending[run_id] = None


def _trigger_body(trigger: Trigger) -> dict[str, Any]:
    body: dict[str, Any] = {name: value for name, value in trigger.items() if value is not None}
    for name, value in body.items():
        if name == "params":
            body[name] = as_params(value)
        elif name in ("delay", "expires"):
            body[name] = as_seconds(name, value, BadArguments)
        elif isinstance(value, datetime):
            body[name] = value.isoformat()
    return body


def _pool_path(app: str, name: str) -> str:
    app, name = (quote(each, safe="", errors="replace") for each in (app, name))
    return f"/apps/{app}/pools/{name}"
