"""An executor for a Django project. Django is not a dependency: only this module imports it."""

import os
import shlex
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from contextvars import ContextVar
from typing import Any, Unpack

import django
import msgspec
from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE
from django.conf import settings as django_settings
from django.core.management import call_command, get_commands
from django.db import Error, connections, reset_queries
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.utils.module_loading import autodiscover_modules

from jobroll_executor.background import log
from jobroll_executor.errors import Fail, JobrollError
from jobroll_executor.executor import Executor
from jobroll_executor.run import Run
from jobroll_executor.worker.declaration import JobOptions

_in_run = ContextVar("jobroll_django_in_run", default=False)


class DjangoExecutor(Executor):
    """Sets Django up, imports each app's `jobs.py`, and closes a run's database connections.

    Creating it loads nothing of the project, so any module may import it, even `models.py`.

    Args:
        settings: The settings module, unless DJANGO_SETTINGS_MODULE names one.
        options: As for `Executor`.
    """

    def __init__(self, app: str, *, settings: str | None = None, **options: Any) -> None:
        super().__init__(app, **options)
        if settings:
            os.environ.setdefault(ENVIRONMENT_VARIABLE, settings)
        self._add_outermost_middleware(_RunConnections)
        self._commands: set[str] = set()
        # Under `python -m mysite.jobs`, an app that imports mysite.jobs would otherwise run the
        # module again, and register its handlers with a second executor that never starts.
        main = sys.modules["__main__"]
        if getattr(main.__spec__, "name", None) == self._creator.module:
            sys.modules.setdefault(self._creator.module, main)

    def management_command(
        self, command: str, /, *arguments: str, process: bool = False, **job: Unpack[JobOptions]
    ) -> None:
        """Register `manage.py COMMAND ARGUMENTS` as a handler. Job fields also declare a job.

        A run's params add to the arguments: text as on a command line, or a JSON object of options.
        """
        # The arguments may also come in one string with the command, as they do in a crontab.
        command, *leading = shlex.split(command) or [""]

        def call(run: Run) -> None:
            more, options = _parse_params(run.params)
            call_command(command, *leading, *arguments, *more, **options)

        self.handler(job.pop("name", command), process=process, **job)(call)
        self._commands.add(command)

    def prepare(self) -> None:
        if not apps.ready:
            _set_up_django()
        # Unless it says otherwise, a LOGGING setting disables the loggers that exist by then.
        log.disabled = False
        autodiscover_modules("jobs")
        # Only for Jobroll's backend: an app's tasks.py is more often Celery's.
        backends = getattr(django_settings, "TASKS", {}).values()
        if any("executor" in backend.get("OPTIONS", {}) for backend in backends):
            autodiscover_modules("tasks")
        if unknown := self._commands - get_commands().keys():
            raise JobrollError(
                f"There is no management command {min(unknown)!r}. `manage.py help` lists them."
            )
        connection_created.connect(_on_connection_created)
        if any(handler.process for handler in self.handlers.values()):
            _close_before_fork()
        super().prepare()


class _RunConnections:
    """Middleware that gives each run fresh database connections, and closes them after it.

    Django keeps a connection for each thread. Left open, one that the server has dropped would
    fail the next run in that thread.
    """

    def __init__(self, run: Run) -> None:
        self._exit_stack = AsyncExitStack()

    def __enter__(self) -> None:
        _in_run.set(True)

    def __exit__(self, *exc_info: object) -> None:
        _close_connections()

    async def __aenter__(self) -> None:
        _in_run.set(True)
        # The async ORM works in a thread. Without this, all runs would queue for the same one.
        await self._exit_stack.enter_async_context(ThreadSensitiveContext())
        self._exit_stack.push_async_callback(sync_to_async(_close_connections))

    async def __aexit__(self, *exc_info: object) -> None:
        await self._exit_stack.aclose()


def _set_up_django() -> None:
    if apps.loading:
        raise JobrollError(
            "Django is still loading its apps. Start the executor in wsgi.py or asgi.py: in "
            "AppConfig.ready() it would also start with every manage.py command."
        )
    if not (django_settings.configured or os.environ.get(ENVIRONMENT_VARIABLE)):
        raise JobrollError(
            f'Give DjangoExecutor settings="mysite.settings", or set {ENVIRONMENT_VARIABLE}.'
        )
    django.setup()


def _close_connections() -> None:
    reset_queries()
    for connection in connections.all(initialized_only=True):
        # A transaction that outlasts the handler is that of a TestCase, which must go on.
        if connection.connection is not None and not connection.in_atomic_block:
            connection.close()


def _close_before_fork() -> None:
    """Runs in processes of their own would otherwise share the sockets that imports opened."""
    _close_connections()
    for connection in connections.all(initialized_only=True):
        if hasattr(connection, "close_pool"):
            connection.close_pool()


def _on_connection_created(connection: BaseDatabaseWrapper, **_: object) -> None:
    if _in_run.get() and _close_if_broken not in connection.execute_wrappers:
        # At the front, because Django's `execute_wrapper()` removes the last one when it ends.
        connection.execute_wrappers.insert(0, _close_if_broken)


def _close_if_broken(
    execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]
) -> Any:
    """Lets a thread reconnect that outlives its run, as those of `asyncio.to_thread` do."""
    try:
        return execute(sql, params, many, context)
    except Error:
        connection = context["connection"]
        # Django sees to this itself at the end of a transaction.
        if connection.autocommit and not connection.is_usable():
            connection.close()
        raise


def _parse_params(params: str) -> tuple[list[str], dict[str, Any]]:
    """A management command's further arguments, and its options."""
    try:
        if params.lstrip().startswith("{"):
            return [], msgspec.json.decode(params)
        return shlex.split(params), {}
    except ValueError as error:
        raise Fail(f"The params must be command-line arguments or a JSON object: {error}") from None
