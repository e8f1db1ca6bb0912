"""The object that a worker creates, registers its handlers with, and starts."""

import dataclasses
import functools
import inspect
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from jobroll_executor.credentials import AdminAccess, find_admin
from jobroll_executor.discovery.replica import as_labels
from jobroll_executor.errors import JobrollError
from jobroll_executor.handlers.handler import (
    AnyContextManager,
    Context,
    Handler,
    Hooks,
    Middleware,
    register,
)
from jobroll_executor.run import Run, RunInputs
from jobroll_executor.tasks import TASK_DEFAULTS, Producer, Task, TaskDecorator
from jobroll_executor.wire import PoolLimits
from jobroll_executor.worker.declaration import JobOptions, Pool, declare_job
from jobroll_executor.worker.options import Options, checked_name
from jobroll_executor.worker.program import NOT_STARTED, Creator

# The methods import asyncio and the worker's parts only when they need them. Those take several
# times as long to load as the rest of the package, and many programs never start their executor.
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from jobroll_executor.worker.lifecycle import ServiceThread

F = TypeVar("F", bound=Callable[..., object])

WATCH_SECONDS = 0.1


class Executor:
    """A worker for one app. Creating it starts nothing.

    Args:
        app: The group of executors that this one joins.
        admin: The admin's URL, or one for each node. Default: JOBROLL_ADMIN_URL.
        token: Default: JOBROLL_ACCESS_TOKEN.
        host: The interface to listen on. Default: the one that routes to the admin.
        port: Default: the port of `address`, or else a free one.
        address: The URL at which the admin reaches this executor, if not its host and port.
        metadata: Labels for the console and for discovery.
        concurrency: The most runs at once.
        grace: Seconds that runs get to finish at shutdown.
        context: Gives a context manager to enter around each run, as `app.app_context` does.
        middleware: Functions that are given the run, and return a context manager to enter around
            it. The first is the outermost.
        lifespan: Gives a context manager, plain or async, that is open on the async handlers' loop
            while the executor runs. It may take the executor as its argument.
        pull: Open no port, and fetch work from the admin instead.
        scripts: Run the shell and Python scripts that the admin sends.
        program: Tells it apart from other programs that serve the app with other jobs. By default,
            it is known by the module that creates it, or that `jobroll worker` is given.
    """

    def __init__(
        self,
        app: str,
        *,
        admin: str | Sequence[str] | None = None,
        token: str | None = None,
        host: str | None = None,
        port: int | None = None,
        address: str | None = None,
        metadata: Mapping[str, object] | None = None,
        concurrency: int = 32,
        grace: float = 300,
        context: Context | None = None,
        middleware: Sequence[Middleware] = (),
        lifespan: Callable[..., AnyContextManager] | None = None,
        pull: bool = False,
        scripts: bool = False,
        program: str | None = None,
    ) -> None:
        if not (context is None or callable(context)):
            raise JobrollError("context must be a function, as app.app_context is before its ().")
        if not (isinstance(middleware, list | tuple) and all(map(callable, middleware))):
            raise JobrollError(f"middleware must be a list of functions; got {middleware!r}.")
        if lifespan is not None:
            lifespan = self._bind_lifespan(lifespan)
        self.app = checked_name("app", app)
        labels = as_labels(metadata or {})
        address = address and address.strip()
        self._creator = Creator.of_caller()
        program = "" if program is None else checked_name("program", program)
        self.options = Options(
            self.app, host, port, address, labels, concurrency, grace, pull, scripts, program
        )
        self._admin, self._token = admin, token
        self._hooks = Hooks(context, tuple(middleware), lifespan, self._fetch_inputs)
        self.handlers: dict[str, Handler] = {}
        self.jobs: dict[str, dict[str, Any]] = {}
        self.pools: dict[str, PoolLimits] = {}
        self.producer = Producer(self.app, admin, token, self._creator, self.pools)
        self._access: AdminAccess | None = None
        self._service: ServiceThread | None = None

    @property
    def address(self) -> str | None:
        """The address under which it is registered, while it runs."""
        return service.address if (service := self._running_service()) else None

    @overload
    def handler(self, function: F, /) -> F: ...

    @overload
    def handler(
        self,
        handler: str | None = None,
        /,
        *,
        process: bool = False,
        own_loop: bool = False,
        **job: Unpack[JobOptions],
    ) -> Callable[[F], F]: ...

    def handler(
        self,
        handler: str | F | None = None,
        /,
        *,
        process: bool = False,
        own_loop: bool = False,
        **job: Unpack[JobOptions],
    ) -> F | Callable[[F], F]:
        """Register a function, under its own name unless given one, and leave it unchanged.

        Any job field, such as `cron=`, also declares a job, which takes the handler's name unless
        `name=` gives another. An unnamed handler takes `name=` too. With `process=True`, each run
        gets a process that a kill can end. With `own_loop=True`, each run of an async handler gets
        a thread and an event loop of its own, where a blocking call delays no other run.
        """

        def add(function: F) -> F:
            name = handler if isinstance(handler, str) else None
            self._add(function, name, process, own_loop, job)
            return function

        return add(handler) if callable(handler) else add

    @property
    def task(self) -> TaskDecorator:
        """A decorator that makes a function a `Task`, which code can enqueue.

        It takes what `handler` does, and always declares a job. By default the job's runs overlap,
        and one that is lost with its worker is tried again up to three times.
        """
        return TaskDecorator(self._add_task)

    def command(
        self,
        name: str,
        command: str | Sequence[str | os.PathLike[str]],
        /,
        *,
        env: Mapping[str, object] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        **job: Unpack[JobOptions],
    ) -> None:
        """Declare a job that runs a line in /bin/sh, or a list of arguments with no shell."""
        from jobroll_executor.handlers.command import Command

        function = Command.checked(name, command, env, cwd)
        self._add(function, name, True, False, {"name": name, **job})

    def http(
        self,
        name: str,
        url: str,
        /,
        *,
        method: str = "GET",
        headers: Mapping[str, object] | None = None,
        body: object = None,
        **job: Unpack[JobOptions],
    ) -> None:
        """Declare a job that calls a URL. A body is text, bytes, or a value to send as JSON."""
        from jobroll_executor.handlers.http import DEFAULT_TIMEOUT_SECONDS, HttpRequest

        function = HttpRequest.checked(name, url, method, headers, body)
        self._add(function, name, False, False, {"timeout": DEFAULT_TIMEOUT_SECONDS, **job})

    def configure(self, **changes: Any) -> None:
        """Replace some of the options that it was created with, before it starts."""
        self.options = dataclasses.replace(self.options, **changes)

    def prepare(self) -> None:
        """Do the part of a start that needs no admin, and raise if a handler could never run."""
        for handler in self.handlers.values():
            handler.check()

    def serve(self) -> None:
        """Work until SIGTERM or Ctrl-C. Raises if the admin refuses the token or jobs."""
        from jobroll_executor.worker.lifecycle import as_main_program

        with as_main_program(self._running_service) as signalled:
            service = self._start(None)
            try:
                service.raise_if_refused()
                while not (signalled.is_set() or service.stopped.wait(WATCH_SECONDS)):
                    pass
            finally:
                service.stop(exiting=threading.current_thread() is threading.main_thread())

    async def serve_async(self) -> None:
        """As `serve`, but async handlers and the lifespan run on the caller's loop."""
        import asyncio

        from jobroll_executor.worker.lifecycle import as_main_program

        with as_main_program(self._running_service) as signalled:
            service = await asyncio.to_thread(self._start, asyncio.get_running_loop())
            try:
                service.raise_if_refused()
                while not (signalled.is_set() or service.stopped.is_set()):
                    await asyncio.sleep(WATCH_SECONDS)
            finally:
                await asyncio.to_thread(service.stop, exiting=signalled.is_set())

    def start(self) -> None:
        """Work in background threads. Trouble with the admin is logged and retried, not raised."""
        if self._may_start():
            self._start(None)

    def stop(self) -> None:
        """Deregister, and wait up to `grace` seconds for the runs that have started."""
        if service := self._running_service():
            service.stop(exiting=False)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        """As `with`, but async handlers and the lifespan run on the caller's loop."""
        import asyncio

        if self._may_start():
            await asyncio.to_thread(self._start, asyncio.get_running_loop())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        import asyncio

        await asyncio.to_thread(self.stop)

    def _add(
        self,
        function: Callable[..., object],
        name: str | None,
        process: bool,
        own_loop: bool,
        fields: JobOptions,
    ) -> tuple[Handler, dict[str, Any]]:
        """Returns the handler, and the job that the fields declare, if there are any."""
        if isinstance(function, Task):  # A further decorator gives a task another job.
            function = function.handler.function
        if name is None:
            name = fields.pop("name", getattr(function, "__name__", ""))
        name = checked_name("A handler's name", name)
        if self._running_service():
            raise JobrollError(f"Register handler {name!r} before the executor starts.")
        if not (handler := self.handlers.get(name)):
            handler = self.handlers[name] = Handler(name, function, self._hooks)
            register(handler)
        if handler.function != function:
            raise JobrollError(f"Two functions are registered as handler {name!r}.")
        handler.process |= process
        handler.own_loop |= own_loop
        if not fields:
            return handler, {}
        job = declare_job(name, fields)
        if self.jobs.setdefault(job["name"], job) != job:
            raise JobrollError(f"Two jobs are named {job['name']!r}. Give one another name=.")
        if isinstance(pool := fields.get("pool"), Pool):
            self._add_pool(pool.limits())
        handler.jobs[job["name"]] = job
        return handler, job

    def _add_task(
        self,
        function: Callable[..., object],
        handler_name: str | None = None,
        process: bool = False,
        own_loop: bool = False,
        **fields: Unpack[JobOptions],
    ) -> Task[..., Any]:
        handler, job = self._add(function, handler_name, process, own_loop, TASK_DEFAULTS | fields)
        handler.is_task = True
        return self.producer.tasks.setdefault(job["name"], Task(handler, job, self.producer))

    def _add_pool(self, limits: PoolLimits) -> None:
        if (known := self.pools.setdefault(limits.name, limits)) != limits:
            raise JobrollError(
                f"The pool {known.name!r} is given two different limits. Share one Pool object, "
                f"or write pool={known.name!r} in all but one place."
            )

    def _fetch_inputs(self, run: Run) -> RunInputs:
        from jobroll_executor.calls.inputs import fetch_inputs

        assert self._access
        return fetch_inputs(self._access, run)

    def _add_outermost_middleware(self, middleware: Middleware) -> None:
        """For a subclass, before any handler is registered."""
        hooks = self._hooks
        self._hooks = dataclasses.replace(hooks, middleware=(middleware, *hooks.middleware))

    def _may_start(self) -> bool:
        """An application that embeds an executor goes on without it in its own tests."""
        from jobroll_executor.background import log

        if under_test := self._creator.is_under_test:
            log.warning(NOT_STARTED)
        return not under_test

    def _bind_lifespan(
        self, lifespan: Callable[..., AnyContextManager]
    ) -> Callable[[], AnyContextManager]:
        if (
            not callable(lifespan)
            or inspect.isasyncgenfunction(lifespan)
            or inspect.isgeneratorfunction(lifespan)
        ):
            raise JobrollError(
                "lifespan must be a function that returns a context manager, such as one "
                f"decorated with @contextlib.asynccontextmanager; got {lifespan!r}."
            )
        try:
            inspect.signature(lifespan).bind()
        except TypeError:
            return functools.partial(lifespan, self)
        return lifespan

    def _running_service(self) -> "ServiceThread | None":
        service = self._service
        # A forked child inherits the object, but none of its threads.
        return (
            service
            if service and service.pid == os.getpid() and not service.stopped.is_set()
            else None
        )

    def _start(self, loop: "AbstractEventLoop | None") -> "ServiceThread":
        from jobroll_executor.handlers.loop import HandlerLoop
        from jobroll_executor.worker.lifecycle import ServiceThread, refuse_monkey_patching
        from jobroll_executor.worker.service import Setup

        if service := self._running_service():
            return service
        if self._creator.is_under_test:
            raise JobrollError(NOT_STARTED)
        refuse_monkey_patching()
        self.prepare()
        self.configure(program=self.options.program or self._creator.program)
        access = self._access = find_admin("access_token", self._admin, self._token)
        jobs, pools = list(self.jobs.values()), list(self.pools.values())
        lifespan = self._hooks.lifespan
        self._service = ServiceThread(
            Setup(self.options, access, self.handlers, jobs, pools, HandlerLoop(loop), lifespan)
        )
        return self._service
