"""Stops a handler on demand: first by asking, and then by raising an exception in its thread."""

import asyncio
import contextlib
import ctypes
import itertools
import sys
import threading
import traceback
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from jobroll_executor.errors import Interrupted
from jobroll_executor.handlers.runlog import Write
from jobroll_executor.run import Run

T = TypeVar("T")

# How long a handler gets to stop by itself, before its thread is interrupted or its process killed.
NOTICE_SECONDS = 5
STACK_DEPTH = 20

_owners: "weakref.WeakKeyDictionary[asyncio.Task[Any], Execution]" = weakref.WeakKeyDictionary()


class Execution:
    """Where a run's code is now. `cancel` and `interrupt` may be called from any thread."""

    def __init__(self, run: Run, write: Write) -> None:
        self.run = run
        self.write = write
        self.has_blocked_loop = False
        self.was_interrupted = False
        # Held while the thread is interrupted, so that it cannot move on to other work meanwhile.
        self._lock = threading.Lock()
        self._thread_id: int | None = None
        self._task: asyncio.Task[Any] | None = None
        self._loop_thread_id: int | None = None
        self._cancel_pending = False

    def interruptible(self, function: Callable[..., T], *arguments: object) -> T:
        """Call the function, and let `interrupt` raise in the current thread meanwhile."""
        try:
            self._thread_id = threading.get_ident()
            return function(*arguments)
        finally:
            with self._lock:
                self._thread_id = None

    async def cancellable(self, awaitable: Awaitable[T]) -> T:
        """Await it, and let `cancel` cancel the current task meanwhile."""
        task = asyncio.current_task()
        assert task
        _owners[task] = self
        self._loop_thread_id, self._task = threading.get_ident(), task
        try:
            if self.run.stop_requested:
                if asyncio.iscoroutine(awaitable):
                    awaitable.close()
                self.run.saw_stop = True
                raise asyncio.CancelledError
            return await awaitable
        finally:
            with self._lock:
                self._task = None

    def cancel(self) -> None:
        """Set `run.cancelled`, and cancel the handler's task if it has one."""
        self.run.stop_requested = True
        if task := self._task:
            self._cancel_pending = True
            with contextlib.suppress(RuntimeError):  # The run has just ended, and closed its loop.
                task.get_loop().call_soon_threadsafe(self._cancel_task)

    def interrupt(self) -> None:
        """Raise `Interrupted` in the handler. A thread in a system call gets it on its return."""
        with self._lock:
            if task := self._task:
                # A loop that has not acted on the cancellation is blocked. The run that blocks it
                # may be another one, which must be left alone.
                if self._cancel_pending and running_on(task.get_loop()) is self:
                    self._raise_in(self._loop_thread_id)
                self.cancel()
            elif self._thread_id:
                self._raise_in(self._thread_id)

    def stack(self) -> str:
        """The calls that the handler's thread is in, from the handler on, as in a traceback."""
        thread_id = self._loop_thread_id if self._task else self._thread_id
        innermost = sys._current_frames().get(thread_id or 0)
        calls = itertools.takewhile(
            lambda call: call[0].f_globals.get("__package__") != __package__,
            traceback.walk_stack(innermost) if innermost else (),
        )
        return "".join(reversed(traceback.StackSummary.extract(calls, limit=STACK_DEPTH).format()))

    def is_blocked(self) -> bool:
        """Whether its thread is busy in the handler, as opposed to awaiting something."""
        task = self._task
        return running_on(task.get_loop()) is self if task else self._thread_id is not None

    def _cancel_task(self) -> None:
        self._cancel_pending = False
        if self._task:
            self.run.saw_stop = True
            self._task.cancel()

    def _raise_in(self, thread_id: int | None) -> None:
        self.was_interrupted = self.run.saw_stop = True
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread_id or 0), ctypes.py_object(Interrupted)
        )


def running_on(loop: asyncio.AbstractEventLoop) -> Execution | None:
    """The run whose task the loop is executing at this instant, if any."""
    task = asyncio.current_task(loop)
    return _owners.get(task) if task else None


def create_owned_task(
    loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any
) -> "asyncio.Task[Any]":
    """A task factory under which `running_on` also knows the tasks that a handler creates."""
    task = asyncio.Task(coroutine, loop=loop, **options)
    if owner := running_on(loop):
        _owners[task] = owner
    return task
