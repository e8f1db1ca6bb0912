"""Calls a user's function inside its middleware, and turns whatever happens into a result."""

import asyncio
import contextlib
import functools
import inspect
import itertools
import weakref
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack
from dataclasses import dataclass, field
from typing import Any

from jobroll_executor.errors import Fail, JobrollError
from jobroll_executor.handlers import monitoring
from jobroll_executor.handlers.arguments import Arguments
from jobroll_executor.handlers.capture import capture
from jobroll_executor.handlers.execution import Execution
from jobroll_executor.handlers.loop import AnyContextManager, enter
from jobroll_executor.handlers.results import failure, success
from jobroll_executor.run import Run
from jobroll_executor.wire import Result

Context = Callable[[], AbstractContextManager[object]]
Middleware = Callable[[Run], AnyContextManager]
Lifespan = Callable[[], AnyContextManager]
RunCoroutine = Callable[[Coroutine[Any, Any, object]], object]

_registered: "weakref.WeakValueDictionary[int, Handler]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


@dataclass(frozen=True)
class Hooks:
    """What an executor puts around its handlers."""

    context: Context | None = None
    middleware: Sequence[Middleware] = ()
    lifespan: Lifespan | None = None

    def around_run(self) -> list[Middleware]:
        """Outermost first. Middleware comes inside the context, so that it can use it."""
        context = self.context
        return [lambda run: context(), *self.middleware] if context else list(self.middleware)


@dataclass(eq=False)
class Handler:
    """The `call` methods never raise, and expect a `contextvars` context of their own."""

    name: str
    function: Callable[..., Any]
    hooks: Hooks = field(default_factory=Hooks)
    process: bool = False
    own_loop: bool = False
    jobs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The jobs that its decorators declare, by name, as in the REST API."""

    def __post_init__(self) -> None:
        function = self.function
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise JobrollError(
                f"Handler {self.name!r} is a generator, so a call would run none of it."
            )
        # A plain function may still return a coroutine. `call` sees to that when it happens.
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self._middleware = self.hooks.around_run()

    @functools.cached_property
    def arguments(self) -> Arguments:
        """Worked out late, as an annotation may name a class from further down its module."""
        return Arguments(self.name, self.function)

    def check(self) -> None:
        """Raise unless its arguments can be filled, from the params of each job that has some."""
        arguments = self.arguments
        for name, job in self.jobs.items():
            try:
                if job.get("params"):
                    arguments.decode(job["params"])
            except Fail as error:
                raise JobrollError(f"Job {name!r} could never run. {error}") from None

    def call(self, execution: Execution, run_coroutine: RunCoroutine) -> Result:
        """Call a plain function in this thread. `run_coroutine` runs any that it returns."""
        run = execution.run
        with _Call(self, execution) as call, execution.interruptible(), ExitStack() as stack:
            for middleware in self._middleware:
                stack.enter_context(self._require_plain(middleware(run)))
            value = self.arguments.call(run)
            if inspect.isawaitable(value):
                value = run_coroutine(execution.cancellable(self._resolve(value)))
            call.result = success(run, value)
        return call.result

    async def call_async(self, execution: Execution) -> Result:
        run = execution.run

        async def inside_middleware() -> None:
            async with AsyncExitStack() as stack:
                for middleware in self._middleware:
                    await enter(stack, middleware(run))
                call.result = success(run, await self._resolve(self.arguments.call(run)))

        with _Call(self, execution) as call:
            await execution.cancellable(inside_middleware())
        return call.result

    def call_on_own_loop(self, execution: Execution) -> Result:
        """Call a function of either kind in this thread, with a new event loop if it needs one."""
        if not self.is_async:
            return self.call(execution, asyncio.run)
        results = []

        async def main() -> None:
            results.append(await self.call_async(execution))

        # A task's SystemExit escapes from the loop, which cancels the handler as it closes.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            asyncio.run(main())
        return results[0]

    async def _resolve(self, value: object) -> object:
        """An async decorator that forgets to await returns a coroutine that has not yet run."""
        with self.arguments.explaining_omissions():
            while inspect.isawaitable(value):
                value = await value
        return value

    def _require_plain(self, manager: AnyContextManager) -> AbstractContextManager[object]:
        if isinstance(manager, AbstractContextManager):
            return manager
        raise Fail(
            f"Handler {self.name!r} is a plain function, so its middleware must return a context "
            f"manager that works in a plain `with`; got a {type(manager).__name__}."
        )


class _Call:
    """Captures and monitors the block, and turns an exception from it into `result`."""

    def __init__(self, handler: Handler, execution: Execution) -> None:
        self._handler = handler
        self._execution = execution
        self._monitors = ExitStack()
        # This stands if middleware suppresses the handler's exception.
        self.result = Result(execution.run.id, "succeeded")

    def __enter__(self) -> "_Call":
        run = self._execution.run
        capture(self._execution.write)
        self._monitors.enter_context(monitoring.sentry_scope(run))
        self._span = self._monitors.enter_context(monitoring.span(run))
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> bool:
        run = self._execution.run
        with self._monitors:
            if error is not None and not (isinstance(error, SystemExit) and not error.code):
                module = getattr(self._handler.function, "__module__", None) or ""
                self.result = failure(run, error, self._execution.write, module)
                # Only the worker knows whether a stop was a kill, which is no failure to report.
                if not run.stop_requested:
                    monitoring.report_exception(run, error)
            if self._span:
                monitoring.describe_outcome(self._span, run, self.result, error)
        return True


def register(handler: Handler) -> None:
    """Let `find_registered` find it, for as long as its executor exists."""
    _registered[next(_numbers)] = handler


def find_registered(function: Callable[..., Any]) -> list[Handler]:
    """The handlers that executors have made of this function, newest first."""
    return [each for each in reversed(list(_registered.values())) if each.function == function]
