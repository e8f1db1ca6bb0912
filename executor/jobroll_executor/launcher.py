"""Starts a run where it belongs: in a thread, on the handlers' event loop, or in a process."""

import asyncio
import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable, Mapping

from jobroll_executor.background import LoopThread
from jobroll_executor.handler import Handler, as_message
from jobroll_executor.process import Processes
from jobroll_executor.run import Run
from jobroll_executor.runlog import RunLog
from jobroll_executor.scripts import INTERPRETERS
from jobroll_executor.wire import Assignment, Result

Done = Callable[[Result], None]
Interrupt = Callable[[], object]


class Launcher:
    """Lives on the service's loop, where no handler ever runs, and calls `done` there."""

    def __init__(
        self,
        handlers: Mapping[str, Handler],
        scripts: bool,
        processes: Processes | None,
        handler_loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self._handlers = handlers
        self._scripts = scripts
        self._processes = processes
        self._handler_loop = handler_loop
        self._own_loop: LoopThread | None = None
        self._loop = asyncio.get_running_loop()
        # Not a ThreadPoolExecutor: the interpreter waits at exit for its threads, even stuck ones.
        self._calls: queue.SimpleQueue[tuple[Handler, Run, RunLog, Done] | None]
        self._calls = queue.SimpleQueue()
        self._threads = 0
        self._busy_threads = 0

    def objection(self, assignment: Assignment) -> str | None:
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
        if handler.is_async:
            return self._launch_task(handler, run, log, done)
        if self._busy_threads == self._threads:
            threading.Thread(target=self._work, name="jobroll-handler", daemon=True).start()
            self._threads += 1
        self._busy_threads += 1
        self._calls.put((handler, run, log, done))
        return None

    def close(self) -> None:
        for _ in range(self._threads):
            self._calls.put(None)
        if self._own_loop:
            self._own_loop.close()

    def _work(self) -> None:
        while call := self._calls.get():
            handler, run, log, done = call
            result = contextvars.Context().run(handler.call, run, log.write)
            _call_on(self._loop, self._thread_done, done, result)

    def _thread_done(self, done: Done, result: Result) -> None:
        self._busy_threads -= 1
        done(result)

    def _launch_task(self, handler: Handler, run: Run, log: RunLog, done: Done) -> Interrupt:
        if self._handler_loop is None:
            self._own_loop = LoopThread("jobroll-async")
            self._handler_loop = self._own_loop.loop
        loop = self._handler_loop
        task: asyncio.Task[Result]

        def begin() -> None:
            nonlocal task
            call = handler.call_async(run, log.write)
            task = loop.create_task(call, context=contextvars.Context())
            task.add_done_callback(end)

        def end(_: object) -> None:
            never_began = task.cancelled()
            _call_on(self._loop, done, Result(run.id, "failed") if never_began else task.result())

        loop.call_soon_threadsafe(begin)
        return lambda: _call_on(loop, lambda: task.cancel())


def _call_on(loop: asyncio.AbstractEventLoop, call: Callable[..., object], *args: object) -> None:
    with contextlib.suppress(RuntimeError):  # The loop has closed: the run outlived its grace.
        loop.call_soon_threadsafe(call, *args)
