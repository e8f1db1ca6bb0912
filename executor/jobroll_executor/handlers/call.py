"""Calls a handler inside its middleware, and turns whatever happens into a result.

These functions do not raise what the handler does. Each expects a `contextvars` context of its own.
"""

import asyncio
import contextlib
import contextvars
import inspect
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack
from typing import Any

from jobroll_executor.errors import Fail, Snooze
from jobroll_executor.handlers import monitoring
from jobroll_executor.handlers.capture import capture
from jobroll_executor.handlers.execution import Execution
from jobroll_executor.handlers.handler import Handler, Middleware
from jobroll_executor.handlers.loop import HandlerLoop
from jobroll_executor.handlers.results import failure, snoozed, success
from jobroll_executor.wire import Result

RunCoroutine = Callable[[Coroutine[Any, Any, object]], object]


def call_plain(handler: Handler, execution: Execution, run_coroutine: RunCoroutine) -> Result:
    """Call a plain function in this thread. `run_coroutine` runs any coroutine that it returns."""
    with _Call(handler, execution) as call:
        execution.interruptible(call.in_thread, handler.middleware, run_coroutine)
    return call.result


async def call_async(handler: Handler, execution: Execution) -> Result:
    with _Call(handler, execution) as call:
        await execution.cancellable(call.on_loop(handler.middleware))
    return call.result


def call_on_own_loop(handler: Handler, execution: Execution) -> Result:
    """Call a function of either kind in this thread, with a new event loop if it needs one."""
    if not handler.is_async:
        return call_plain(handler, execution, asyncio.run)
    results = []

    async def main() -> None:
        results.append(await call_async(handler, execution))

    # A task's SystemExit escapes from the loop, which cancels the handler as it closes.
    with contextlib.suppress(SystemExit, KeyboardInterrupt):
        asyncio.run(main())
    return results[0]


def call_in_lifespan(handler: Handler, execution: Execution) -> Result:
    """For a run with no executor around it: open the lifespan, call the handler, and close it."""
    loop, lifespan = HandlerLoop(), handler.hooks.lifespan
    with loop.lifespan(lifespan) if lifespan else contextlib.nullcontext():
        # The copy keeps what the lifespan prints at its end out of the run's log.
        context = contextvars.copy_context()
        if handler.own_loop:
            return context.run(call_on_own_loop, handler, execution)
        if handler.is_async:
            return context.run(loop.run, call_async(handler, execution))
        return context.run(call_plain, handler, execution, loop.run)


class _Call:
    """As a context manager, it captures and monitors, and turns an exception into `result`."""

    def __init__(self, handler: Handler, execution: Execution) -> None:
        self._handler = handler
        self._execution = execution
        self._run = execution.run
        if self._run.assignment.has_parents:
            self._run.fetch_inputs = handler.hooks.fetch_inputs
        self._monitors: ExitStack | None = None
        # This stands if middleware suppresses the handler's exception.
        self.result = Result(execution.run.id, "succeeded")

    def __enter__(self) -> "_Call":
        capture(self._execution.write)
        if monitoring.is_in_use():
            self._monitors = ExitStack()
            self._monitors.enter_context(monitoring.sentry_scope(self._run))
            self._span = self._monitors.enter_context(monitoring.span(self._run))
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> bool:
        run = self._run
        if isinstance(error, Snooze):
            self.result = snoozed(run, error)
        elif error is not None and not (isinstance(error, SystemExit) and not error.code):
            self.result = failure(run, error, self._execution.write, self._handler)
        if self._monitors:
            if self._span:
                monitoring.describe_outcome(self._span, run, self.result, error)
            self._monitors.close()
        return True

    def in_thread(self, middleware: Sequence[Middleware], run_coroutine: RunCoroutine) -> None:
        if not middleware:
            value = self._handler.arguments.call(self._run)
            if value is not None and inspect.isawaitable(value):
                value = run_coroutine(self._execution.cancellable(self._await_fully(value)))
            self.result = success(self._run, value)
        elif isinstance(manager := middleware[0](self._run), AbstractContextManager):
            with manager:
                self.in_thread(middleware[1:], run_coroutine)
        else:
            raise self._unfit_middleware(manager, "a plain `with`, as the handler is not async")

    async def on_loop(self, middleware: Sequence[Middleware]) -> None:
        if not middleware:
            value = await self._await_fully(self._handler.arguments.call(self._run))
            self.result = success(self._run, value)
        elif isinstance(manager := middleware[0](self._run), AbstractAsyncContextManager):
            async with manager:
                await self.on_loop(middleware[1:])
        elif isinstance(manager, AbstractContextManager):
            with manager:
                await self.on_loop(middleware[1:])
        else:
            raise self._unfit_middleware(manager, "`with` or `async with`")

    async def _await_fully(self, value: object) -> object:
        """An async decorator that forgets to await returns a coroutine that has not yet run."""
        try:
            while value is not None and inspect.isawaitable(value):
                value = await value
        except TypeError as error:
            self._handler.arguments.raise_if_params_omitted(error)
            raise
        return value

    def _unfit_middleware(self, returned: object, usage: str) -> Fail:
        return Fail(
            f"Middleware for handler {self._handler.name!r} must return a context manager that "
            f"works in {usage}; got a {type(returned).__name__}."
        )
