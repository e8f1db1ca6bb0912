"""A backend for Django's tasks API: `django.tasks`, or before Django 6.0 its backport.

Each Django task becomes a Jobroll task, named by its module and function, on the executor that the
backend's options name. That happens when Django validates the task, as its module is imported.
"""

import builtins
import dataclasses
import inspect
import re
import socket
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import msgspec
from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from django.utils.module_loading import import_string

from jobroll_executor.errors import AdminError, Fail, JobrollError, Snooze
from jobroll_executor.executor import Executor
from jobroll_executor.replies import Attempt, Call
from jobroll_executor.run import Run
from jobroll_executor.tasks import Task

_IS_BUILT_IN = find_spec("django.tasks") is not None
_PACKAGE = "django.tasks" if _IS_BUILT_IN else "django_tasks"
_api: Any = import_module(f"{_PACKAGE}.base")
_backends: Any = import_module(f"{_PACKAGE}.backends.base")
_signals: Any = import_module(f"{_PACKAGE}.signals")
_exceptions: Any = import_module(f"{_PACKAGE}.exceptions")
_normalize_json = _api.normalize_json
_Status = _api.TaskResultStatus

# Django makes a backend for each thread, and they share these.
_tasks: dict[tuple[Executor, object], Task[..., Any]] = {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class JobrollTask(_api.Task):  # type: ignore[misc]
    job: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)
    """From `@task(job={...})`: the options that `@executor.task` takes."""


class _Params(msgspec.Struct, omit_defaults=True):
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    queue_name: str | None = None
    run_after: datetime | None = None


class JobrollBackend(_backends.BaseTaskBackend):  # type: ignore[misc]
    """OPTIONS: `executor` is the dotted path of a DjangoExecutor; `job` has every task's fields."""

    task_class = JobrollTask
    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        path = self.options.get("executor")
        executor = import_string(path) if isinstance(path, str) else None
        if not isinstance(executor, Executor):
            raise ImproperlyConfigured(
                f'TASKS["{alias}"]["OPTIONS"]["executor"] must be the path of a DjangoExecutor, '
                f'such as "mysite.jobs.executor"; got {path!r}.'
            )
        self.executor = executor

    def validate_task(self, task: Any) -> None:
        super().validate_task(task)
        self.jobroll_task(task)

    def jobroll_task(self, task: Any) -> Task[..., Any]:
        """The task that stands for one of Django's, for `cancel`, `testing` and the like."""
        key = self.executor, task.func
        if key not in _tasks:
            fields: dict[str, Any] = {"priority": int(task.priority)} if task.priority else {}
            # A task that was declared for another backend has no `job`.
            fields |= {**self.options.get("job", {}), **getattr(task, "job", {})}
            fields["name"] = task.module_path
            _tasks[key] = self.executor.task(**fields)(self._handler_for(task))
            _tasks[key].handler.qualifies_errors = True
        return _tasks[key]

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        context = [None] if task.takes_context else []
        inspect.signature(task.func).bind(*context, *args, **kwargs)
        params = _Params(
            _normalize_json(args), _normalize_json(kwargs), task.queue_name, task.run_after
        )
        run_at = task.run_after
        if run_at and timezone.is_naive(run_at):
            run_at = timezone.make_aware(run_at, timezone.get_default_timezone())
        jobroll_task = self.jobroll_task(task)
        # Where the priority is the declared one, the job's holds, which an operator can change.
        is_declared = task.priority == jobroll_task.job.get("priority", 0)
        priority = None if is_declared else int(task.priority)
        using = jobroll_task.using(run_at=run_at, priority=priority)
        handle = using.enqueue(**msgspec.to_builtins(params))
        result = self._result(task, handle.id, params, _Status.READY, timezone.now())
        _signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        call = self._get_call(str(result_id))
        try:
            declared = import_string(call.job_name)
        except ImportError:
            declared = None
        if call.app != self.executor.app or not isinstance(declared, _api.Task):
            raise _exceptions.TaskResultDoesNotExist(result_id)
        params = msgspec.json.decode(call.params or "{}", type=_Params)
        started = [attempt for attempt in call.attempts if attempt.started_at]
        ends = [attempt.finished_at for attempt in call.attempts if attempt.finished_at]
        task = self._as_enqueued(declared, params).using(priority=call.priority)
        result = self._result(task, call.id, params, _status(call), _for_django(call.enqueued_at))
        return _update(
            result,
            started_at=_for_django(started[0].started_at) if started else None,
            last_attempted_at=_for_django(started[-1].started_at) if started else None,
            finished_at=_for_django(max(ends)) if call.done and ends else None,
            worker_ids=[attempt.address or "" for attempt in started],
            errors=[_error(attempt) for attempt in call.attempts if _has_failed(attempt)],
            _return_value=call.result,
        )

    def _get_call(self, result_id: str) -> Call:
        if not re.fullmatch(r"[0-9]{1,18}", result_id):
            raise _exceptions.TaskResultDoesNotExist(result_id)
        try:
            return self.executor.producer.queue.get(int(result_id))
        except AdminError as error:
            if error.status in (403, 404):
                raise _exceptions.TaskResultDoesNotExist(result_id) from error
            raise

    def _handler_for(self, task: Any) -> Callable[..., Any]:
        def plain(run: Run, **params: Any) -> Any:
            result = self._start(task, run, params)
            try:
                value = _as_result(task.func(*_arguments(result), **result.kwargs))
            except BaseException as error:
                self._finish(result, error=error)
                raise
            self._finish(result, value)
            return value

        # The signals' receivers may use the ORM, which refuses to work on an event loop.
        async def awaiting(run: Run, **params: Any) -> Any:
            result = await sync_to_async(self._start)(task, run, params)
            try:
                value = _as_result(await task.func(*_arguments(result), **result.kwargs))
            except BaseException as error:
                await sync_to_async(self._finish)(result, error=error)
                raise
            await sync_to_async(self._finish)(result, value)
            return value

        handler = awaiting if inspect.iscoroutinefunction(task.func) else plain
        handler.__module__ = task.func.__module__  # Its loggers mask a failure's traceback.
        return handler

    def _start(self, task: Any, run: Run, given: dict[str, Any]) -> Any:
        params, now = msgspec.convert(given, _Params), timezone.now()
        result = self._result(self._as_enqueued(task, params), run.id, params, _Status.READY, None)
        if run.attempt > 1:
            # Only the admin knows the id of the first attempt, but the task can run without it.
            with suppress(JobrollError, _exceptions.TaskResultDoesNotExist):
                result = self.get_result(str(run.id))
        earlier = (result.worker_ids + [""] * run.attempt)[: run.attempt - 1]
        _update(
            result,
            status=_Status.RUNNING,
            started_at=result.started_at or now,
            last_attempted_at=now,
            worker_ids=[*earlier, self.executor.address or socket.gethostname()],
        )
        _signals.task_started.send(type(self), task_result=result)
        return result

    def _finish(
        self, result: Any, value: object = None, error: BaseException | None = None
    ) -> None:
        if isinstance(error, Snooze):
            return
        if error:
            path = f"{type(error).__module__}.{type(error).__qualname__}"
            text = "".join(traceback.format_exception(error))
            result.errors.append(_api.TaskError(exception_class_path=path, traceback=text))
        status = _Status.FAILED if error else _Status.SUCCESSFUL
        _update(result, status=status, finished_at=timezone.now(), _return_value=value)
        # The work is done, and a receiver's mistake must not have it done again. Django logs it.
        _signals.task_finished.send_robust(type(self), task_result=result)

    def _as_enqueued(self, declared: Any, params: _Params) -> Any:
        return declared.using(
            backend=self.alias, queue_name=params.queue_name, run_after=params.run_after
        )

    def _result(
        self, task: Any, call_id: int, params: _Params, status: Any, enqueued_at: datetime | None
    ) -> Any:
        return _api.TaskResult(
            task=task,
            id=str(call_id),
            status=status,
            enqueued_at=enqueued_at,
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=params.args,
            kwargs=params.kwargs,
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )


def _arguments(result: Any) -> list[Any]:
    context = [_api.TaskContext(task_result=result)] if result.task.takes_context else []
    return [*context, *result.args]


def _as_result(value: object) -> Any:
    try:
        return _normalize_json(value)
    except (TypeError, ValueError) as error:
        # The work is done, and a retry would only do it again.
        raise Fail(f"Its result is not JSON. {error}") from error


def _update(result: Any, **fields: object) -> Any:
    """A TaskResult is frozen against its users. Django's own backends change it in this way."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)
    return result


def _status(call: Call) -> Any:
    if call.done:
        return _Status.SUCCESSFUL if call.state == "succeeded" else _Status.FAILED
    return _Status.RUNNING if call.state in ("running", "stopping") else _Status.READY


def _has_failed(attempt: Attempt) -> bool:
    # An attempt that snoozed ends as skipped.
    return bool(attempt.finished_at) and attempt.state not in ("succeeded", "skipped")


def _error(attempt: Attempt) -> Any:
    """The traceback is in the run's log, which a token that enqueues may not read."""
    path = "jobroll_executor.errors.TaskFailed"
    name = attempt.message.partition(": ")[0]
    if attempt.state == "failed" and re.fullmatch(r"\w+(\.[\w<>]+)+", name):
        path = name
    elif inspect.isclass(kind := vars(builtins).get(name)) and issubclass(kind, BaseException):
        path = f"builtins.{name}"
    text = f"Run {attempt.id} ended as {attempt.state}. Its log has any traceback.\n"
    return _api.TaskError(exception_class_path=path, traceback=f"{text}{attempt.message}\n")


def _for_django(moment: datetime | None) -> datetime | None:
    return timezone.make_naive(moment) if moment and not settings.USE_TZ else moment
