"""Runs a handler in a test, with no admin and no server."""

import dataclasses
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from jobroll_executor.errors import JobrollError
from jobroll_executor.handlers.arguments import as_params
from jobroll_executor.handlers.call import call_in_lifespan
from jobroll_executor.handlers.execution import Execution
from jobroll_executor.handlers.handler import Context, Handler, find_registered
from jobroll_executor.handlers.runlog import RunLog
from jobroll_executor.run import Run
from jobroll_executor.wire import Assignment
from jobroll_executor.zones import load_zone


@dataclasses.dataclass(frozen=True)
class Outcome:
    state: str
    """`succeeded` or `failed`."""
    message: str
    log: str
    progress: tuple[int, int] | None
    retry: bool
    """Whether a job with retries left would try again."""
    retry_after: float | None
    result: Any = None
    """What the handler returned, as the admin would give it back from JSON."""


def run_handler(
    function: Callable[..., Any],
    params: object = None,
    *,
    job: str | None = None,
    scheduled_at: datetime | None = None,
    attempt: int = 1,
    shard_index: int = 0,
    shard_total: int = 1,
    cancelled: bool = False,
    context: Context | None = None,
) -> Outcome:
    """Call a handler as its executor would: inside its lifespan, context and middleware.

    A plain handler runs in this thread, even one with `process=True`.

    Args:
        params: Text, or a value to send as JSON. Default: those that its job declares.
        job: Whose params and time zone to use, if the handler declares several jobs.
        scheduled_at: Default: now. Without a zone, it is a time in the job's.
        cancelled: Sets `run.cancelled` from the start.
        context: Replaces the executor's.
    """
    handler, fields = _find_job(function, job)
    if context:
        hooks = dataclasses.replace(handler.hooks, context=context)
        handler = dataclasses.replace(handler, hooks=hooks)
    assignment = Assignment(
        id=1,
        claim=1,
        job_id=1,
        job_name=fields.get("name", ""),
        handler=handler.name,
        scheduled_at=0,
        params=(fields.get("params") or "") if params is None else as_params(params),
        attempt=attempt,
        shard_index=shard_index,
        shard_total=shard_total,
    )
    run = Run(assignment)
    run.scheduled_at = _in_zone(scheduled_at or datetime.now(UTC), fields.get("timezone"))
    run.cancelled = cancelled
    log = RunLog(run.id)
    result = call_in_lifespan(handler, Execution(run, log.write))
    return Outcome(
        result.outcome,
        result.message,
        log.text(),
        progress=(last.done, last.total) if (last := run.last_progress) else None,
        retry=result.outcome == "failed" and result.retry,
        retry_after=result.retry_after,
        result=msgspec.json.decode(result.value or "null"),
    )


def _find_job(function: Callable[..., Any], name: str | None) -> tuple[Handler, dict[str, Any]]:
    handlers = find_registered(function)
    jobs = {job: (each, fields) for each in handlers[::-1] for job, fields in each.jobs.items()}
    if name is not None:
        if name not in jobs:
            known = ", ".join(sorted(jobs)) or "none"
            raise JobrollError(f"The handler declares no job {name!r}. It declares: {known}.")
        return jobs[name]
    if not handlers:
        return Handler(getattr(function, "__name__", "handler"), function), {}
    newest = handlers[0]
    # Decorators apply from the bottom up, so the last job is the one that is written first.
    return newest, newest.jobs.get(newest.name) or next(reversed(newest.jobs.values()), {})


def _in_zone(moment: datetime, zone: str | None) -> datetime:
    if not zone:
        return moment
    tzinfo = load_zone(zone)
    return moment.astimezone(tzinfo) if moment.tzinfo else moment.replace(tzinfo=tzinfo)
