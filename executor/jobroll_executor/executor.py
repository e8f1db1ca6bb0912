"""The object that a worker creates, hangs its handlers on, and starts."""

import asyncio
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from jobroll_executor.credentials import find_admin
from jobroll_executor.discovery.replica import as_labels
from jobroll_executor.errors import JobrollError
from jobroll_executor.handlers.handler import Context, Handler
from jobroll_executor.worker.declaration import declare_job
from jobroll_executor.worker.options import Options, checked_name

if TYPE_CHECKING:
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
        pull: Open no port, and fetch work from the admin instead.
        scripts: Run the shell and Python scripts that the admin sends.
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
        pull: bool = False,
        scripts: bool = False,
    ) -> None:
        if not (context is None or callable(context)):
            raise JobrollError("context must be a function, as app.app_context is before its ().")
        self.app = checked_name("app", app)
        labels = as_labels(metadata or {})
        address = address and address.strip()
        self._options = Options(
            self.app, host, port, address, labels, concurrency, grace, pull, scripts
        )
        self._admin, self._token, self._context = admin, token, context
        self._handlers: dict[str, Handler] = {}
        self._jobs: dict[str, dict[str, Any]] = {}
        self._service: ServiceThread | None = None

    @property
    def address(self) -> str | None:
        """The address under which it is registered, while it runs."""
        return service.address if (service := self._running_service()) else None

    @overload
    def handler(self, function: F, /) -> F: ...

    @overload
    def handler(
        self, handler: str | None = None, /, *, process: bool = False, **job: Any
    ) -> Callable[[F], F]: ...

    def handler(
        self, handler: str | F | None = None, /, *, process: bool = False, **job: Any
    ) -> F | Callable[[F], F]:
        """Register a function, under its own name unless given one, and leave it unchanged.

        Any job field, such as `cron=`, also declares a job, which takes the handler's name unless
        `name=` gives another. An unnamed handler takes `name=` too. With `process=True`, each run
        gets a process that a kill can end.
        """

        def register(function: F) -> F:
            given = handler if isinstance(handler, str) else job.pop("name", None)
            name = getattr(function, "__name__", None) if given is None else given
            self._add(
                Handler(checked_name("A handler's name", name), function, self._context, process),
                job,
            )
            return function

        return register(handler) if callable(handler) else register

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
        """As `serve`, but async handlers share the caller's loop, and so must not block."""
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
        """As `with`, but async handlers share the caller's loop, and so must not block."""
        await asyncio.to_thread(self._start, asyncio.get_running_loop())
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await asyncio.to_thread(self.stop)

    def _add(self, handler: Handler, fields: dict[str, Any]) -> None:
        if self._running_service():
            raise JobrollError(f"Register handler {handler.name!r} before the executor starts.")
        known = self._handlers.setdefault(handler.name, handler)
        if known.function != handler.function:
            raise JobrollError(f"Two functions are registered as handler {handler.name!r}.")
        known.process |= handler.process
        if fields:
            job = declare_job(handler.name, fields)
            if self._jobs.setdefault(job["name"], job) != job:
                raise JobrollError(f"Two jobs are named {job['name']!r}. Give one another name=.")

    def _running_service(self) -> "ServiceThread | None":
        service = self._service
        # A forked child inherits the object, but none of its threads.
        return (
            service
            if service and service.pid == os.getpid() and not service.stopped.is_set()
            else None
        )

    def _start(self, shared_loop: asyncio.AbstractEventLoop | None) -> "ServiceThread":
        # Imported late: the HTTP library alone takes longer than the rest of the package.
        from jobroll_executor.worker.lifecycle import ServiceThread
        from jobroll_executor.worker.service import Setup

        if service := self._running_service():
            return service
        for handler in self._handlers.values():
            handler.arguments  # noqa: B018 - a signature that cannot be filled fails the start
        access = find_admin("access_token", self._admin, self._token)
        jobs = list(self._jobs.values())
        self._service = ServiceThread(
            Setup(self._options, access, self._handlers, jobs, shared_loop)
        )
        return self._service
