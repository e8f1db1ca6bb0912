"""The worker's side of a run in a process of its own."""

import asyncio
import codecs
import contextlib
import json
import os
import socket
from collections.abc import Callable, Mapping

import msgspec

from jobroll_executor.background import wait_for
from jobroll_executor.errors import JobrollError
from jobroll_executor.handlers.command import Command, describe_exit
from jobroll_executor.handlers.handler import Handler
from jobroll_executor.handlers.monitoring import report_failure
from jobroll_executor.handlers.results import as_message
from jobroll_executor.handlers.runlog import RunLog
from jobroll_executor.processes.child import Update
from jobroll_executor.processes.fork_server import LAST_OUTPUT_SECONDS, fork, supervise
from jobroll_executor.processes.inherited import buffered_files, flush
from jobroll_executor.run import Run
from jobroll_executor.wire import REPORT_LIMIT, Result


class Processes:
    def __init__(self, handlers: Mapping[str, Handler]) -> None:
        """Start the fork server. Call this before the executor starts threads or opens its port."""
        if not hasattr(os, "fork"):
            raise JobrollError("Commands, scripts and process=True need Linux or another Unix.")
        self._handlers = handlers
        self._requests, theirs = socket.socketpair()
        self._tasks: set[asyncio.Task[None]] = set()

        def supervisor() -> None:
            self._requests.close()
            supervise(theirs, handlers)

        flush(buffered_files())  # Or each run would write its copy of their buffers again.
        with theirs:
            self._supervisor = fork(supervisor)

    def launch(self, run: Run, log: RunLog, done: Callable[[Result], None]) -> Callable[[], None]:
        stop = asyncio.Event()

        async def execute() -> None:
            try:
                result = await self._execute(run, log, stop)
            except OSError as error:
                message = f"Cannot reach its process ({error}). Restart the worker if this lasts."
                result = _failure(run, message)
            done(result)

        task = asyncio.create_task(execute())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return stop.set

    def close(self) -> None:
        with self._requests, contextlib.suppress(OSError):
            # Closing alone would go unnoticed if a later fork holds a copy of the socket.
            self._requests.shutdown(socket.SHUT_RDWR)
            os.waitpid(self._supervisor, 0)

    async def _execute(self, run: Run, log: RunLog, stop: asyncio.Event) -> Result:
        command = self._command_of(run)
        async with contextlib.AsyncExitStack() as stack:
            channel, theirs = socket.socketpair()
            with theirs:
                updates, writer = await asyncio.open_connection(sock=channel, limit=REPORT_LIMIT)
                stack.callback(writer.close)
                reading, writing = os.pipe()
                with os.fdopen(writing, "wb"):
                    pipe, output = await asyncio.get_running_loop().connect_read_pipe(
                        lambda: _Output(log), os.fdopen(reading, "rb")
                    )
                    stack.callback(pipe.close)
                    socket.send_fds(self._requests, [b"+"], [theirs.fileno(), writing])
            writer.write(msgspec.json.encode(run.assignment) + b"\n")
            # A command may be newer than the fork server, and may hold bytes that are not UTF-8,
            # which msgspec refuses.
            writer.write(json.dumps(command and vars(command)).encode() + b"\n")

            async def close_to_stop() -> None:
                await stop.wait()
                writer.write_eof()

            stack.callback(asyncio.create_task(close_to_stop()).cancel)
            last, exit_code = await _read_updates(updates, run)
            await wait_for(output.closed, LAST_OUTPUT_SECONDS)
        program = "The command" if command else "The script" if run.assignment.script else None
        return _result_of(run, last, exit_code, program)

    def _command_of(self, run: Run) -> Command | None:
        function = (
            None if run.assignment.script else self._handlers[run.assignment.handler].function
        )
        return function if isinstance(function, Command) else None


def _result_of(run: Run, last: Update, exit_code: int | None, program: str | None) -> Result:
    """`program` says what ran in place of a Python handler, if anything did."""
    if last.result:
        run.saw_stop = last.stopped_early
        if last.stopped_early and not run.stop_requested:  # Someone else sent the signal.
            return _failure(run, f"It got SIGTERM. {last.result.message}".rstrip())
        return last.result
    # A program that exits with 0 after SIGTERM may have left work undone.
    run.saw_stop = run.stop_requested
    if program and exit_code == 0:
        return Result(run.id, "succeeded")
    subject = program or "The handler's process"
    return _failure(run, f"{subject} {describe_exit(exit_code)}.")


def _failure(run: Run, message: str) -> Result:
    if not run.stop_requested:
        report_failure(run, message)
    return Result(run.id, "failed", as_message(message))


class _Output(asyncio.Protocol):
    def __init__(self, log: RunLog) -> None:
        self._log = log
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.closed = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self._log.write(self._decoder.decode(data))

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


async def _read_updates(lines: asyncio.StreamReader, run: Run) -> tuple[Update, int | None]:
    """Returns the update that has the result, if one came, and the exit code."""
    last = Update()
    async for line in lines:
        with contextlib.suppress(ValueError):  # Blank, or cut short by a kill.
            update = msgspec.json.decode(line, type=Update)
            run.last_progress = update.progress or run.last_progress
            last = update if update.result else last
            if update.exit_code is not None:
                return last, update.exit_code
    return last, None
