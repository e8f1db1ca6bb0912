"""Runs a handler in a test, with no admin and no server."""

import asyncio
import contextvars
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from jobroll_executor.handlers.arguments import as_params
from jobroll_executor.handlers.handler import Context, Handler
from jobroll_executor.handlers.runlog import RunLog
from jobroll_executor.run import Run
from jobroll_executor.wire import Assignment


@dataclass(frozen=True)
class Outcome:
    state: str
    """`succeeded` or `failed`."""
    message: str
    log: str
    progress: tuple[int, int] | None
    retry: bool
    """Whether a job with retries left would try again."""
    retry_after: float | None


def run_handler(
    function: Callable[..., Any],
    params: object = "",
    *,
    scheduled_at: datetime | None = None,
    attempt: int = 1,
    shard_index: int = 0,
    shard_total: int = 1,
    cancelled: bool = False,
    context: Context | None = None,
) -> Outcome:
    """Call a handler, sync or async, as an executor would, but in this thread.

    `params` is text, or a value to send as JSON. `cancelled` sets `run.cancelled` from the start.
    """
    text = as_params(params)
    handler = Handler(getattr(function, "__name__", "handler"), function, context)
    run = Run(
        Assignment(id=1, claim=1, job_id=1, handler=handler.name, scheduled_at=0, params=text)
    )
    run.scheduled_at = scheduled_at or datetime.now(UTC)
    run.attempt, run.shard_index, run.shard_total = attempt, shard_index, shard_total
    run.cancelled = cancelled
    log = RunLog(run.id)
    if handler.is_async:
        result = asyncio.run(handler.call_async(run, log.write))
    else:
        result = contextvars.copy_context().run(handler.call, run, log.write)
    progress = (last.done, last.total) if (last := run.last_progress) else None
    retry = result.outcome == "failed" and result.retry
    return Outcome(result.outcome, result.message, log.text(), progress, retry, result.retry_after)
