"""Calls a user's function and turns whatever happens into a result."""

import asyncio
import functools
import inspect
import json
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from jobroll_executor.errors import Fail, JobrollError, Retry
from jobroll_executor.handlers.arguments import Arguments
from jobroll_executor.handlers.capture import Write, capture
from jobroll_executor.handlers.runlog import storable
from jobroll_executor.run import Run
from jobroll_executor.wire import MESSAGE_LIMIT, Result

Context = Callable[[], AbstractContextManager[object]]


class Handler:
    """`call` and `call_async` never raise, and expect a `contextvars` context of their own."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        context: Context | None = None,
        process: bool = False,
    ) -> None:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise JobrollError(f"Handler {name!r} is a generator, so a call would run none of it.")
        self.name = name
        self.function = function
        self.process = process
        self.is_async = inspect.iscoroutinefunction(function)
        self._context = context or nullcontext

    @functools.cached_property
    def arguments(self) -> Arguments:
        """Worked out late, as an annotation may name a class from further down its module."""
        return Arguments(self.name, self.function)

    def call(self, run: Run, write: Write) -> Result:
        capture(write)
        try:
            with self._context():
                bound = self.arguments.bind(run)
                value = self.function(*bound.args, **bound.kwargs)
                if inspect.iscoroutine(value):  # An async function behind a plain decorator.
                    value = asyncio.run(value)
                return _success(run, value)
        except BaseException as error:
            return _failure(run, error, write)

    async def call_async(self, run: Run, write: Write) -> Result:
        capture(write)
        try:
            with self._context():
                bound = self.arguments.bind(run)
                return _success(run, await self.function(*bound.args, **bound.kwargs))
        except BaseException as error:
            return _failure(run, error, write)


def as_message(text: str) -> str:
    return storable(text if len(text) <= MESSAGE_LIMIT else text[: MESSAGE_LIMIT - 3] + "...")


def _success(run: Run, value: object) -> Result:
    return Result(run.id, "succeeded", "" if value is None else as_message(_describe(value)))


def _describe(value: object) -> str:
    if isinstance(value, dict | list):
        try:
            return json.dumps(value, ensure_ascii=False, default=str)
        except (TypeError, ValueError):  # Odd keys or a cycle must not fail work that is done.
            pass
    return str(value)


def _failure(run: Run, error: BaseException, write: Write) -> Result:
    if isinstance(error, SystemExit) and not error.code:
        return _success(run, None)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    write("".join(traceback.format_exception(type(error), error, frames)))
    result = Result(run.id, "failed", retry=not isinstance(error, Fail))
    if isinstance(error, Retry):
        result.retry_after = None if error.after is None else float(error.after)
    if isinstance(error, Fail | Retry):
        result.message = as_message(str(error) or "The handler gave up.")
    elif not (run.cancelled and isinstance(error, asyncio.CancelledError)):
        result.message = as_message(_summarize(error))
    return result


def _summarize(error: BaseException) -> str:
    try:
        detail = str(error)
    except Exception:
        detail = ""
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__
