"""Starts a run where it belongs: in a thread, on the handlers' event loop, or in a process."""

import asyncio
import contextlib
import contextvars
import functools
import queue
import threading
from collections.abc import Callable, Mapping

from jobroll_executor.background import BatchedCalls, log
from jobroll_executor.errors import Interrupted
from jobroll_executor.handlers.call import call_async, call_on_own_loop, call_plain
from jobroll_executor.handlers.execution import NOTICE_SECONDS, Execution
from jobroll_executor.handlers.handler import Handler
from jobroll_executor.handlers.loop import HandlerLoop
from jobroll_executor.handlers.monitoring import describe
from jobroll_executor.handlers.results import as_message
from jobroll_executor.handlers.runlog import RunLog
from jobroll_executor.processes.parent import Processes
from jobroll_executor.processes.scripts import INTERPRETERS
from jobroll_executor.run import Run
from jobroll_executor.wire import Assignment, Result

Done = Callable[[Result], None]
StopRun = Callable[[], object]

# A thread that has not ended this long after it was interrupted is reported as stuck.
STUCK_SECONDS = 1


class Launcher:
    """Lives on the service's loop, where no handler ever runs, and calls `done` there."""

    def __init__(
        self,
        handlers: Mapping[str, Handler],
        scripts: bool,
        processes: Processes | None,
        handler_loop: HandlerLoop,
    ) -> None:
        self._handlers = handlers
        self._scripts = scripts
        self._processes = processes
        self._handler_loop = handler_loop
        self._to_service = BatchedCalls(asyncio.get_running_loop())
        # Not a ThreadPoolExecutor: the interpreter waits at exit for its threads, even stuck ones.
        self._calls: queue.SimpleQueue[tuple[Handler, Execution, Done] | None] = queue.SimpleQueue()
        self._threads = 0
        self._busy_threads = 0
        # An event loop holds its tasks only weakly.
        self._handler_tasks: set[asyncio.Task[Result]] = set()
        self._stopping: dict[Execution, asyncio.Task[None]] = {}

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

    def launch(self, run: Run, run_log: RunLog, done: Done) -> StopRun:
        """Start the run, and return the function that stops it."""
        handler = None if run.assignment.script else self._handlers[run.assignment.handler]
        if handler is None or handler.process:
            assert self._processes
            return self._processes.launch(run, run_log, done)
        execution = Execution(run, run_log.write)
        finish = functools.partial(self._finish, execution, done)
        if handler.is_async and not handler.own_loop:
            self._to_handlers.call_soon(self._start_task, handler, execution, finish)
        else:
            self._start_in_thread(handler, execution, finish)
        return functools.partial(self._stop, execution)

    def close(self) -> None:
        for _ in range(self._threads):
            self._calls.put(None)

    @functools.cached_property
    def _to_handlers(self) -> BatchedCalls:
        """Made on first use, so that a worker with only plain handlers starts no second loop."""
        return BatchedCalls(self._handler_loop.loop)

    def _finish(self, execution: Execution, done: Done, result: Result) -> None:
        if stopping := self._stopping.pop(execution, None):
            stopping.cancel()
        done(result)

    def _stop(self, execution: Execution) -> None:
        execution.cancel()
        self._stopping[execution] = asyncio.create_task(_interrupt_until_ended(execution))

    def _start_task(self, handler: Handler, execution: Execution, done: Done) -> None:
        """Runs on the handlers' loop."""

        def on_end(task: asyncio.Task[Result]) -> None:
            self._handler_tasks.discard(task)
            if task.cancelled() or task.exception():
                self._call_soon(done, _without_result(execution, task))
            else:
                self._call_soon(done, task.result())

        task = asyncio.create_task(call_async(handler, execution), context=contextvars.Context())
        self._handler_tasks.add(task)
        task.add_done_callback(on_end)

    def _start_in_thread(self, handler: Handler, execution: Execution, done: Done) -> None:
        if self._busy_threads == self._threads:
            threading.Thread(target=self._work, name="jobroll-handler", daemon=True).start()
            self._threads += 1
        self._busy_threads += 1
        self._calls.put((handler, execution, done))

    def _work(self) -> None:
        while queued := self._calls.get():
            handler, execution, done = queued
            try:
                result = contextvars.Context().run(self._call, handler, execution)
            except (Exception, Interrupted) as error:
                result = _without_result(execution, error)
            # An interrupted handler may have left the thread's database connections in any state,
            # so that thread is not used again.
            self._call_soon(self._thread_done, execution.was_interrupted, done, result)
            if execution.was_interrupted:
                return

    def _call(self, handler: Handler, execution: Execution) -> Result:
        if handler.own_loop:
            return call_on_own_loop(handler, execution)
        return call_plain(handler, execution, self._handler_loop.run)

    def _thread_done(self, has_exited: bool, done: Done, result: Result) -> None:
        self._busy_threads -= 1
        self._threads -= has_exited
        done(result)

    def _call_soon(self, call: Callable[..., object], *args: object) -> None:
        with contextlib.suppress(RuntimeError):  # The service has stopped, and wants no result.
            self._to_service.call_soon(call, *args)


async def _interrupt_until_ended(execution: Execution) -> None:
    await asyncio.sleep(NOTICE_SECONDS)
    execution.interrupt()
    await asyncio.sleep(STUCK_SECONDS)
    where = f" It is at:\n{execution.stack()}" if execution.is_blocked() else "\n"
    warning = (
        f"The handler of {describe(execution.run)} was interrupted, but is stuck in a system call "
        f"or has caught the exception. It keeps its slot until it returns. With process=True, it "
        f"could be killed.{where}"
    )
    execution.write(warning)
    log.warning("%s", warning.rstrip())
    while True:
        await asyncio.sleep(NOTICE_SECONDS)
        execution.interrupt()


def _without_result(execution: Execution, cause: object) -> Result:
    """For a call that ended outside the handler's own code, as when its loop is shut down."""
    message = "" if execution.run.stop_requested else f"The call ended with no result: {cause!r}"
    return Result(execution.run.id, "failed", as_message(message))
