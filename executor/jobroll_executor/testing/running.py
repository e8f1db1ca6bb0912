"""Runs one handler as its executor would, with what a test gives it in place of an admin."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

import msgspec

from jobroll_executor.errors import JobrollError
from jobroll_executor.handlers.arguments import as_builtin, as_params
from jobroll_executor.handlers.call import call_in_lifespan
from jobroll_executor.handlers.execution import Execution
from jobroll_executor.handlers.handler import Context, Handler, find_registered, is_mapped_over
from jobroll_executor.handlers.runlog import RunLog
from jobroll_executor.run import Run, RunInputs
from jobroll_executor.tasks import Task
from jobroll_executor.wire import MAPPED_RESULT_LIMIT, RESULT_LIMIT, Assignment
from jobroll_executor.zones import load_zone

_in_run = ContextVar("jobroll_in_test_run", default=False)
_after_run: list[Callable[[], None]] = []


@dataclasses.dataclass(frozen=True)
class Outcome:
    state: str
    """`succeeded`, `failed` or `snoozed`."""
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
    previous_scheduled_at: datetime | None = None,
    item: object = None,
    results: Mapping[str, object] | None = None,
    root_params: object = None,
    run_id: int = 1,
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
        previous_scheduled_at: Likewise in the job's zone. Default: None.
        item: For a job with `map_over`. It passes through JSON.
        results: What each parent returned, by its name. These pass through JSON too.
        root_params: Text, or a value to send as JSON. Default: the run's own params.
        cancelled: Sets `run.cancelled` from the start.
        context: Replaces the executor's.
    """
    if isinstance(function, Task):
        handler, fields = function.handler, function.job
        if job not in (None, function.name):
            handler, fields = _find_job(handler.function, job)
    else:
        handler, fields = _find_job(function, job)
    is_mapped = is_mapped_over(handler, fields.get("name", handler.name))
    if context:
        hooks = dataclasses.replace(handler.hooks, context=context)
        handler = dataclasses.replace(handler, hooks=hooks)
    assignment = Assignment(
        id=run_id,
        claim=1,
        job_id=1,
        job_name=fields.get("name", ""),
        handler=handler.name,
        scheduled_at=0,
        params=(fields.get("params") or "") if params is None else as_params(params),
        attempt=attempt,
        shard_index=shard_index,
        shard_total=shard_total,
        item=_as_json(item),
        result_limit=MAPPED_RESULT_LIMIT if is_mapped else RESULT_LIMIT,
    )
    run = Run(assignment)
    run.scheduled_at = _in_zone(scheduled_at or datetime.now(UTC), fields.get("timezone"))
    if previous_scheduled_at:
        run.previous_scheduled_at = _in_zone(previous_scheduled_at, fields.get("timezone"))
    inputs = RunInputs(
        msgspec.json.decode(_as_json(results or {})),
        run.params if root_params is None else as_params(root_params),
    )
    run.fetch_inputs = lambda run: inputs
    run.cancelled = cancelled
    log = RunLog(run.id)
    with as_one_run():
        result = call_in_lifespan(handler, Execution(run, log.write))
    if result.value_dropped and (is_mapped or fields.get("task")):  # As the admin would decide.
        result.outcome, result.retry = "failed", False
    return Outcome(
        "snoozed" if result.snoozed else result.outcome,
        result.message,
        log.text(),
        progress=(last.done, last.total) if (last := run.last_progress) else None,
        retry=result.outcome == "failed" and result.retry,
        retry_after=result.retry_after,
        result=msgspec.json.decode(result.value or "null"),
    )


def is_in_run() -> bool:
    return _in_run.get()


@contextlib.contextmanager
def after_each_run(callback: Callable[[], None]) -> Iterator[None]:
    _after_run.append(callback)
    try:
        yield
    finally:
        _after_run.remove(callback)


@contextlib.contextmanager
def as_one_run(then_notify: bool = True) -> Iterator[None]:
    """Holds back the tasks that are to run at once until the block ends.

    Started from inside an async handler, one would wait for the loop that it is blocking.
    """
    token = _in_run.set(True)
    try:
        yield
    finally:
        _in_run.reset(token)
    if then_notify and _after_run:
        _after_run[-1]()


def _as_json(value: object) -> str:
    try:
        return msgspec.json.encode(value, enc_hook=as_builtin).decode()
    except TypeError as error:
        raise JobrollError(f"An item or a result must be JSON, and {error}.") from None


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
