"""A registered function, with its options and what its executor puts around it."""

import functools
import inspect
import itertools
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from jobroll_executor.errors import Fail, JobrollError
from jobroll_executor.handlers.arguments import Arguments
from jobroll_executor.run import Run, RunInputs

AnyContextManager = AbstractContextManager[object] | AbstractAsyncContextManager[object]
Context = Callable[[], AbstractContextManager[object]]
Middleware = Callable[[Run], AnyContextManager]
Lifespan = Callable[[], AnyContextManager]

_registered: "weakref.WeakValueDictionary[int, Handler]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


@dataclass(frozen=True)
class Hooks:
    """What an executor puts around its handlers."""

    context: Context | None = None
    middleware: Sequence[Middleware] = ()
    lifespan: Lifespan | None = None
    fetch_inputs: Callable[[Run], RunInputs] | None = None

    def around_run(self) -> list[Middleware]:
        """Outermost first. Middleware comes inside the context, so that it can use it."""
        context = self.context
        return [lambda run: context(), *self.middleware] if context else list(self.middleware)


@dataclass(eq=False)
class Handler:
    name: str
    function: Callable[..., Any]
    hooks: Hooks = field(default_factory=Hooks)
    process: bool = False
    own_loop: bool = False
    jobs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The jobs that its decorators declare, by name, as in the REST API."""
    is_task: bool = False
    qualifies_errors: bool = False
    """A failure's message names the exception's class with its module, so that code can find it."""

    def __post_init__(self) -> None:
        function = self.function
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise JobrollError(
                f"Handler {self.name!r} is a generator, so a call would run none of it."
            )
        # A plain function may still return a coroutine. Only a call shows that.
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self.middleware = self.hooks.around_run()

    @functools.cached_property
    def arguments(self) -> Arguments:
        """Worked out late, as an annotation may name a class from further down its module."""
        return Arguments(self.name, self.function, self.is_task)

    def check(self) -> None:
        """Raise unless its arguments can be filled, from the params of each job that has some."""
        arguments = self.arguments
        for name, job in self.jobs.items():
            try:
                if job.get("params"):
                    arguments.decode(job["params"])
            except Fail as error:
                raise JobrollError(f"Job {name!r} could never run. {error}") from None


def register(handler: Handler) -> None:
    """Let `find_registered` find it, for as long as its executor exists."""
    _registered[next(_numbers)] = handler


def find_registered(function: Callable[..., Any]) -> list[Handler]:
    """The handlers that executors have made of this function, newest first."""
    return [each for each in reversed(list(_registered.values())) if each.function == function]


def is_mapped_over(handler: Handler, job: str) -> bool:
    """Whether the handler's executor declares a map over this job."""
    siblings = (each for each in list(_registered.values()) if each.hooks is handler.hooks)
    return any(fields.get("map_over") == job for each in siblings for fields in each.jobs.values())
