"""Tells the worker's own log, Sentry and OpenTelemetry about runs.

Neither library is a dependency. Each is used only if the application has imported it.
"""

import functools
import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from jobroll_executor.background import log
from jobroll_executor.errors import JobrollError
from jobroll_executor.handlers.capture import uncaptured
from jobroll_executor.run import Run
from jobroll_executor.wire import Result

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer
    from sentry_sdk import Scope

_application_scope: "Scope | None" = None


class RunFailed(JobrollError):
    """Stands for a failure that raised nothing, such as a timeout or the crash of a process."""


def describe(run: Run) -> str:
    return f"run {run.id} of job {run.job_name!r}"


def is_in_use() -> bool:
    """A quick check that spares each run the rest, in an application with neither library."""
    return "sentry_sdk" in sys.modules or "opentelemetry.trace" in sys.modules


def remember_sentry_scope() -> None:
    """Give later runs the tags that the calling thread has set, such as those set at import."""
    global _application_scope
    if _uses_sentry():
        import sentry_sdk

        _application_scope = sentry_sdk.get_isolation_scope().fork()


def sentry_scope(run: Run) -> AbstractContextManager[object]:
    """Tag the Sentry events of the block with the run, and keep its breadcrumbs apart."""
    if not _uses_sentry():
        return nullcontext()
    import sentry_sdk.scope

    scope = (_application_scope or sentry_sdk.get_isolation_scope()).fork()
    scope.clear_breadcrumbs()
    scope.set_new_propagation_context()
    scope.set_transaction_name(run.job_name, source="task")
    scope.set_tags({"job": run.job_name, "run": str(run.id), "attempt": str(run.attempt)})
    return sentry_sdk.scope.use_isolation_scope(scope)


def report_exception(run: Run, error: BaseException, masked: str | None = None) -> None:
    """Call this inside `sentry_scope`. The log shows `masked` in place of the traceback."""
    with uncaptured():
        if _uses_sentry():
            import sentry_sdk

            # If Sentry also makes an event of the log record, it drops that one as a duplicate.
            sentry_sdk.capture_exception(error)
        if log.isEnabledFor(logging.ERROR):
            message, arguments = "Run %d of job %r failed.", (run.id, run.job_name)
            exc_info = type(error), error, error.__traceback__
            record = log.makeRecord(
                log.name, logging.ERROR, __file__, 0, message, arguments, exc_info
            )
            record.exc_text = masked
            log.handle(record)


def report_failure(run: Run, message: str) -> None:
    with sentry_scope(run):
        report_exception(run, RunFailed(message))


@contextmanager
def span(run: Run) -> Iterator["Span | None"]:
    """An OpenTelemetry span for the run, in the trace of whoever triggered it."""
    if "opentelemetry.trace" not in sys.modules:
        yield None
        return
    from opentelemetry.trace import SpanKind
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    parent = TraceContextTextMapPropagator().extract({"traceparent": run.assignment.trace})
    attributes: dict[str, str | int] = {
        "jobroll.job.name": run.job_name,
        "jobroll.job.id": run.job_id,
        "jobroll.run.id": run.id,
        "jobroll.run.attempt": run.attempt,
        "jobroll.run.shard": run.shard_index,
    }
    with _tracer().start_as_current_span(
        run.job_name, parent, SpanKind.CONSUMER, attributes
    ) as current:
        yield current


def describe_outcome(span: "Span", run: Run, result: Result, error: BaseException | None) -> None:
    from opentelemetry.trace import StatusCode

    has_failed = result.outcome == "failed" and not result.snoozed
    if error and has_failed:
        span.record_exception(error)
    if run.saw_stop:
        span.set_status(StatusCode.ERROR, "The run was stopped.")
    elif has_failed:
        span.set_status(StatusCode.ERROR, result.message)


def reconnect_after_fork() -> None:
    """Sentry's transport holds the parent's connection and queue, and a thread that is gone."""
    if _uses_sentry():
        import sentry_sdk.transport

        client = sentry_sdk.get_client()
        client.transport = sentry_sdk.transport.make_transport(client.options)


def flush() -> None:
    """Send the events and spans that are still buffered, before this process exits."""
    if _uses_sentry():
        import sentry_sdk

        sentry_sdk.flush()
    if "opentelemetry.sdk.trace" in sys.modules:
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.trace import get_tracer_provider

        if isinstance(provider := get_tracer_provider(), TracerProvider):
            provider.force_flush()


def _uses_sentry() -> bool:
    # Releases before 2.0 lack this function, and the scopes that are used here.
    is_initialized = getattr(sys.modules.get("sentry_sdk"), "is_initialized", None)
    return bool(is_initialized and is_initialized())


@functools.cache
def _tracer() -> "Tracer":
    from opentelemetry.trace import get_tracer

    return get_tracer("jobroll")
