"""Tasks: functions that code enqueues for a worker, and the handles of their calls."""

import functools
import itertools
import os
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    Unpack,
    overload,
)

import msgspec

from jobroll_executor.credentials import find_admin
from jobroll_executor.errors import BadArguments, JobrollError, TaskFailed, as_seconds
from jobroll_executor.handlers.handler import Handler
from jobroll_executor.replies import Call
from jobroll_executor.run import Run
from jobroll_executor.wire import BODY_LIMIT, Enqueue, NewCall, PoolLimits
from jobroll_executor.worker.declaration import JobOptions
from jobroll_executor.worker.program import CONNECT_VARIABLE, Creator

C = ParamSpec("C")
P = ParamSpec("P")
R = TypeVar("R")
V = TypeVar("V")

BATCH_SIZE = 1000
PARAMS_LIMIT = 65_536
KEY_LIMIT = 255
PRIORITY_LIMIT = 100
TASK_DEFAULTS: JobOptions = {"task": True, "overlap": "allow", "retry_lost": 3}

NOT_ENQUEUED = (
    "Tasks do not reach an admin in a test run, where real workers would carry them out. Use "
    "jobroll_executor.testing.capture_tasks(), or if the admin is one for tests, set "
    f"{CONNECT_VARIABLE}=1."
)


class Queue(Protocol):
    """Where calls go: to the admin, or in a test to `testing.capture_tasks`."""

    def enqueue(self, batch: Enqueue, body: bytes) -> Sequence[int]:
        """`body` is the batch as JSON. Returns an id for each call."""

    def cancel(self, call_id: int) -> int: ...

    def cancel_key(self, app: str, name: str, key: str) -> int: ...

    def get(self, call_id: int) -> Call: ...

    def wait(self, call_id: int, timeout: float | None) -> Call | None:
        """The call once it is done, or None after the timeout."""

    async def wait_async(self, call_id: int, timeout: float | None) -> Call | None: ...


class Producer:
    """The side of an executor that enqueues. It works whether or not the executor has started."""

    replacement: ClassVar[Callable[["Producer"], Queue] | None] = None
    """While a test sets this, it gives every producer's queue."""

    def __init__(
        self,
        app: str,
        admin: str | Sequence[str] | None,
        token: str | None,
        creator: Creator,
        pools: Mapping[str, PoolLimits],
    ) -> None:
        self.app, self.pools = app, pools
        self.tasks: dict[str, Task[..., Any]] = {}
        self._admin, self._token, self._creator = admin, token, creator
        self._queues: dict[object, Queue] = {}

    @property
    def queue(self) -> Queue:
        if Producer.replacement:
            return Producer.replacement(self)
        # A forked child must not share its parent's sockets, and one test's permission to connect
        # must not extend to the next. The parent's queue is kept, since freeing it takes a lock
        # that another thread may have held at the fork.
        situation = os.getpid(), os.environ.get(CONNECT_VARIABLE)
        if situation not in self._queues:
            self._queues[situation] = self._connect()
        return self._queues[situation]

    def _connect(self) -> Queue:
        from jobroll_executor.calls.queue import AdminQueue  # Loads ssl, which is slow.

        if self._creator.is_under_test:
            raise JobrollError(NOT_ENQUEUED)
        access_token = self._token or os.environ.get("JOBROLL_ACCESS_TOKEN", "").strip()
        if not access_token and os.environ.get("JOBROLL_API_TOKEN", "").strip():
            return AdminQueue(find_admin("api_token", self._admin))
        return AdminQueue(find_admin("access_token", self._admin, self._token))


class Task(Generic[P, R]):
    """What `@executor.task` makes of a function. Calling it still calls the function.

    `P` is what a caller enqueues it with, and `R` is its result.
    """

    def __init__(self, handler: Handler, job: dict[str, Any], producer: Producer) -> None:
        functools.update_wrapper(self, handler.function, updated=())
        self.handler = handler
        self.job = job
        self.app = producer.app
        self.name: str = job["name"]
        self._producer = producer
        self._options: dict[str, Any] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.handler.function(*args, **kwargs)

    def using(
        self,
        *,
        delay: float | timedelta | None = None,
        run_at: datetime | None = None,
        priority: int | None = None,
        expires: float | timedelta | None = None,
        key: str | None = None,
    ) -> Self:
        """A copy of the task that enqueues with these options. Durations are in seconds.

        Args:
            delay: How long after the enqueue the call is due.
            run_at: When it is due, with a time zone.
            priority: From -100 to 100, in place of the job's.
            expires: How long after it is due the call is given up, if it has not started.
            key: While a call with this key has not started, another enqueue returns that one.
        """
        options = dict(self._options)
        if delay is not None and run_at is not None:
            raise BadArguments("Give delay or run_at, not both.")
        if delay is not None:
            options |= {"delay": as_seconds("delay", delay, BadArguments), "run_at": None}
        if run_at is not None:
            if not isinstance(run_at, datetime) or run_at.utcoffset() is None:
                raise BadArguments(f"run_at must be a datetime with a time zone; got {run_at!r}.")
            options |= {"run_at": run_at.isoformat(), "delay": None}
        if priority is not None:
            if not isinstance(priority, int) or abs(priority) > PRIORITY_LIMIT:
                raise BadArguments(
                    f"priority must be a whole number from -100 to 100; got {priority!r}."
                )
            options["priority"] = int(priority)
        if expires is not None:
            options["expires"] = as_seconds("expires", expires, BadArguments)
            if not options["expires"]:
                raise BadArguments("expires must be more than 0 seconds.")
        if key is not None:
            options["key"] = _checked_key(key)
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), _options=options)
        return changed

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Handle[R]":
        """Have a worker call the function. The call is stored when this returns."""
        call = self._new_call(self.handler.arguments.by_name(args, kwargs))
        [handle] = self._store([call])
        return handle

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> "Handle[R]":
        """As `enqueue`, without blocking the event loop."""
        import asyncio

        # The arguments are encoded here, before any other coroutine can change them.
        call = self._new_call(self.handler.arguments.by_name(args, kwargs))
        [handle] = await asyncio.to_thread(list, self._store([call]))
        return handle

    def enqueue_many(self, calls: Iterable[Mapping[str, Any]]) -> "list[Handle[R]]":
        """Enqueue a call for each mapping of keyword arguments, a thousand at a time.

        Each thousand is stored whole or not at all. An error has the `handles` stored before it.
        """
        if "key" in self._options:
            raise BadArguments("With a key, enqueue_many would store only its first call.")
        handles: list[Handle[Any]] = []
        try:
            remaining = map(self._new_call, calls)
            while batch := list(itertools.islice(remaining, BATCH_SIZE)):
                handles += self._store(batch)
        except BaseException as error:
            vars(error)["handles"] = handles
            error.add_note(f"{len(handles):,} calls were stored before this: see its `handles`.")
            raise
        return handles

    def handle(self, call_id: int) -> "Handle[R]":
        """The handle with this `id`, as for a call that another process enqueued."""
        return Handle(self, int(call_id), check_task=True)

    def cancel(self, *, key: str) -> int:
        """Cancel this key's calls, and kill any that is running. Returns how many runs that was."""
        return self.queue.cancel_key(self.app, self.name, _checked_key(key))

    @property
    def queue(self) -> Queue:
        return self._producer.queue

    def __repr__(self) -> str:
        return f"<Task {self.app}/{self.name}>"

    def __reduce__(self) -> str:
        """Pickled by name, as a function is."""
        return self.handler.function.__qualname__

    def _new_call(self, arguments: Mapping[str, Any]) -> NewCall:
        params = self.handler.arguments.encode(arguments)
        if len(params) > PARAMS_LIMIT:
            raise BadArguments(
                f"The arguments of task {self.name!r} are {len(params):,} characters of JSON, over "
                f"the limit of {PARAMS_LIMIT:,}. Pass an id or a path in place of the data."
            )
        return NewCall(params, **self._options)

    def _store(self, calls: list[NewCall]) -> Iterator["Handle[Any]"]:
        pool = self._producer.pools.get(self.job.get("pool", ""))
        batch = Enqueue(self.app, self.job, calls, [pool] if pool else [])
        body = msgspec.json.encode(batch)
        if len(body) > BODY_LIMIT and len(calls) > 1:
            yield from self._store(calls[: len(calls) // 2])
            yield from self._store(calls[len(calls) // 2 :])
        else:
            yield from [Handle(self, call_id) for call_id in self.queue.enqueue(batch, body)]


class Handle(Generic[R]):
    """One call of a task, through all its retries. `id` is that of its first run."""

    __slots__ = ("_check_task", "_task", "id")

    def __init__(self, task: Task[..., Any], call_id: int, check_task: bool = False) -> None:
        self._task = task
        self._check_task = check_task
        self.id = call_id

    def result(self, timeout: float | timedelta | None = None) -> R:
        """Wait for what the function returns, as the type that it is annotated with.

        Raises TaskFailed if the call ends in any other way. After the timeout it raises
        TimeoutError, and the call goes on.
        """
        seconds = None if timeout is None else as_seconds("timeout", timeout, BadArguments)
        return self._value_of(self._task.queue.wait(self.id, seconds), seconds)

    async def aresult(self, timeout: float | timedelta | None = None) -> R:
        """As `result`, without blocking the event loop."""
        seconds = None if timeout is None else as_seconds("timeout", timeout, BadArguments)
        return self._value_of(await self._task.queue.wait_async(self.id, seconds), seconds)

    def status(self) -> Call:
        """How the call stands now: whether it is `done`, its `state` and its `attempts`."""
        return self._checked(self._task.queue.get(self.id))

    def cancel(self) -> bool:
        """Cancel the call, or kill it if it is running. False if it had already ended."""
        if self._check_task:
            self.status()
        return self._task.queue.cancel(self.id) > 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Handle of call {self.id} of {self._task.name}>"

    def _checked(self, call: Call) -> Call:
        """An id from outside, as from a URL, must not give away the result of another task."""
        names = self._task.name, *self._task.job.get("renamed_from", ())
        if self._check_task and (call.app != self._task.app or call.job_name not in names):
            raise JobrollError(f"Call {self.id} is not a call of {self._task.name}.")
        return call

    def _value_of(self, call: Call | None, timeout: float | None) -> R:
        if call is None:
            after = "yet" if timeout is None else f"after {timeout:g} s"
            raise TimeoutError(
                f"Call {self.id} of {self._task.name} has no result {after}. It goes on."
            )
        if self._checked(call).state != "succeeded":
            raise TaskFailed(call.id, call.job_name, call.state, call.message)
        job = self._task.job
        is_list = job.get("shards", 1) != 1 or job.get("route") == "broadcast"
        value: R = self._task.handler.arguments.as_returned(call.result, is_list)
        return value


if TYPE_CHECKING:

    class _Typed(Task[P, R], Generic[P, R, C, V]):
        """Called directly, a task may also take the run, and may return a coroutine."""

        def __call__(self, /, *args: C.args, **kwargs: C.kwargs) -> V: ...

    class _Unrelated:
        """Only a parameter that takes any object takes this. It takes a `Run`, but gets none."""


_Async = Coroutine[Any, Any, R]


class TaskDecorator:
    """`executor.task`, with the options that it has been given so far."""

    def __init__(self, add: Callable[..., Task[..., Any]]) -> None:
        self._add = add

    @overload
    def __call__(
        self, function: "Callable[Concatenate[_Unrelated, P], _Async[R]]", /
    ) -> "_Typed[..., R, ..., _Async[R]]": ...

    @overload
    def __call__(
        self, function: "Callable[Concatenate[_Unrelated, P], R]", /
    ) -> "_Typed[..., R, ..., R]": ...

    @overload
    def __call__(
        self, function: Callable[Concatenate[Run, P], _Async[R]], /
    ) -> "_Typed[P, R, Concatenate[Run, P], _Async[R]]": ...

    @overload
    def __call__(
        self, function: Callable[Concatenate[Run, P], R], /
    ) -> "_Typed[P, R, Concatenate[Run, P], R]": ...

    @overload
    def __call__(self, function: Callable[P, _Async[R]], /) -> "_Typed[P, R, P, _Async[R]]": ...

    @overload
    def __call__(self, function: Callable[P, R], /) -> "_Typed[P, R, P, R]": ...

    @overload
    def __call__(
        self,
        handler: str | None = None,
        /,
        *,
        process: bool = False,
        own_loop: bool = False,
        **job: Unpack[JobOptions],
    ) -> "TaskDecorator": ...

    def __call__(self, given: Any = None, /, **options: Any) -> Any:
        if callable(given):
            return self._add(given, **options)
        named = {} if given is None else {"handler_name": given}
        return TaskDecorator(functools.partial(self._add, **named, **options))


def _checked_key(key: object) -> str:
    if not (isinstance(key, str) and key.strip() and len(key) <= KEY_LIMIT and key.isprintable()):
        raise BadArguments(f"key must be 1 to {KEY_LIMIT} printable characters; got {key!r}.")
    return key.strip()
