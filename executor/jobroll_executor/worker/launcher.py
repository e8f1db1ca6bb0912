"""Starts a run where it belongs: in a thread, on the application's event loop, or in a process."""

import asyncio
import contextlib
import contextvars
import functools
import queue
import re
import threading
from collections.abc import Callable, Mapping

from jobroll_executor.handlers.handler import Handler, as_message
from jobroll_executor.handlers.runlog import RunLog
from jobroll_executor.processes.parent import Processes
from jobroll_executor.processes.scripts import INTERPRETERS
from jobroll_executor.run import Run
from jobroll_executor.wire import Assignment, Result

Done = Callable[[Result], None]
Interrupt = Callable[[], object]

# What asyncio says of a connection, lock or future that an earlier run's loop has used.
WRONG_LOOP = re.compile("Event loop is closed|a different (event )?loop")
SHARING_HINT = (
    "Each async run has an event loop of its own. To share a client, pool or lock between runs, "
    "start the worker with `await executor.serve_async()`.\n"
)


class Launcher:
    """Lives on the service's loop, where no handler ever runs, and calls `done` there."""

    def __init__(
        self,
        handlers: Mapping[str, Handler],
        scripts: bool,
        processes: Processes | None,
        shared_loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self._handlers = handlers
        self._scripts = scripts
        self._processes = processes
        self._shared_loop = shared_loop
        self._loop = asyncio.get_running_loop()
        # Not a ThreadPoolExecutor: the interpreter waits at exit for its threads, even stuck ones.
        self._calls: queue.SimpleQueue[tuple[Callable[[], Result], Done] | None]
        self._calls = queue.SimpleQueue()
        self._threads = 0
        self._busy_threads = 0

    def why_unsupported(self, assignment: Assignment) -> str | None:
        """Why this executor can never execute the assignment, if so."""
        if assignment.script is None:
            if assignment.handler in self._handlers:
                return None
            known = ", ".join(sorted(self._handlers)) or "none"
            return as_message(
                f"This executor has no handler {assignment.handler!r}. It has: {known}."
            )
        if not self._scripts:
            return "This executor does not run scripts. Create it with scripts=True to allow them."
        if assignment.script.language not in INTERPRETERS:
            language = assignment.script.language
            return as_message(f"This executor runs {' and '.join(INTERPRETERS)}, not {language}.")
        return None

    def launch(self, assignment: Assignment, run: Run, log: RunLog, done: Done) -> Interrupt | None:
        """Start the run. Returns what interrupts it, unless that is impossible."""
        handler = None if assignment.script else self._handlers[assignment.handler]
        if handler is None or handler.process:
            assert self._processes
            return self._processes.launch(assignment, run, log, done)
        if not handler.is_async:
            self._in_thread(functools.partial(handler.call, run, log.write), done)
            return None
        if self._shared_loop:
            return self._on_shared_loop(self._shared_loop, handler, run, log, done)
        return self._on_own_loop(handler, run, log, done)

    def close(self) -> None:
        for _ in range(self._threads):
            self._calls.put(None)

    def _in_thread(self, call: Callable[[], Result], done: Done) -> None:
        if self._busy_threads == self._threads:
            threading.Thread(target=self._work, name="jobroll-handler", daemon=True).start()
            self._threads += 1
        self._busy_threads += 1
        self._calls.put((call, done))

    def _work(self) -> None:
        while queued := self._calls.get():
            call, done = queued
            _call_on(self._loop, self._thread_done, done, contextvars.Context().run(call))

    def _thread_done(self, done: Done, result: Result) -> None:
        self._busy_threads -= 1
        done(result)

    def _on_own_loop(self, handler: Handler, run: Run, log: RunLog, done: Done) -> Interrupt:
        """As under `asyncio.run`, so that a blocking call in the handler delays no other run."""
        loop = asyncio.new_event_loop()
        task = loop.create_task(handler.call_async(run, log.write), context=contextvars.Context())

        def drive() -> Result:
            # A task's SystemExit escapes its loop. Closing the runner then cancels the handler.
            with contextlib.suppress(BaseException), asyncio.Runner(loop_factory=lambda: loop):
                loop.run_until_complete(task)
            result = _result_of(task, run)
            if result.outcome == "failed" and WRONG_LOOP.search(result.message):
                log.write(SHARING_HINT)
            return result

        self._in_thread(drive, done)
        return lambda: _call_on(loop, task.cancel)

    def _on_shared_loop(
        self, loop: asyncio.AbstractEventLoop, handler: Handler, run: Run, log: RunLog, done: Done
    ) -> Interrupt:
        task: asyncio.Task[Result]

        def begin() -> None:
            nonlocal task
            call = handler.call_async(run, log.write)
            task = loop.create_task(call, context=contextvars.Context())
            task.add_done_callback(lambda _: _call_on(self._loop, done, _result_of(task, run)))

        loop.call_soon_threadsafe(begin)
        return lambda: _call_on(loop, lambda: task.cancel())


def _result_of(task: asyncio.Task[Result], run: Run) -> Result:
    """A task that was cancelled before its first step has no result of its own."""
    return task.result() if task.done() and not task.cancelled() else Result(run.id, "failed")


def _call_on(loop: asyncio.AbstractEventLoop, call: Callable[..., object], *args: object) -> None:
    with contextlib.suppress(RuntimeError):  # The loop has closed, and nobody waits there.
        loop.call_soon_threadsafe(call, *args)
