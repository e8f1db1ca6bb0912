"""What a run does in a process of its own: redirect output, call the handler, report back."""

import contextlib
import faulthandler
import io
import os
import signal
import socket
import sys
import threading
import time

import msgspec

from jobroll_executor.handlers.call import call_in_lifespan, call_on_own_loop
from jobroll_executor.handlers.capture import capture_every_thread, intercept_stream, is_wrapper
from jobroll_executor.handlers.execution import Execution
from jobroll_executor.handlers.handler import Handler
from jobroll_executor.processes import signals
from jobroll_executor.processes.inherited import Inherited
from jobroll_executor.run import Run
from jobroll_executor.wire import Progress, Result

PROGRESS_SECONDS = 0.25


class Update(msgspec.Struct, omit_defaults=True):
    """One line from the run, or from its monitor, to the worker."""

    progress: Progress | None = None
    result: Result | None = None
    stopped_early: bool = False
    """SIGTERM came, and the handler may not have done all of its work."""
    exit_code: int | None = None


def send_update(channel: socket.socket, update: Update) -> None:
    # The first newline ends whatever a killed run left half written.
    with contextlib.suppress(OSError):
        channel.sendall(b"\n" + msgspec.json.encode(update) + b"\n")


def redirect_output(output: int) -> None:
    """Point descriptors 1 and 2 at the run's log, for subprocesses and C code.

    Python's own streams go on writing to the worker's console, and `capture` copies them.
    """
    for number, name in (1, "stdout"), (2, "stderr"):
        stream = getattr(sys, f"__{name}__")
        if isinstance(stream, io.TextIOWrapper):
            intercept_stream(stream, os.fdopen(os.dup(number), "wb", buffering=0).write)
            if not is_wrapper(getattr(sys, name)):
                setattr(sys, name, stream)
        os.dup2(output, number)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def call_handler(handler: Handler, run: Run, channel: socket.socket, inherited: Inherited) -> None:
    sending = threading.Lock()

    def send_progress() -> None:
        while True:
            time.sleep(PROGRESS_SECONDS)
            if run.last_progress:
                with sending:
                    send_update(channel, Update(run.last_progress))

    # What the worker's lifespan has opened cannot cross a fork, so the run opens its own.
    call = call_in_lifespan if handler.hooks.lifespan else call_on_own_loop
    execution = Execution(run, _write_to_log)
    capture_every_thread(_write_to_log)
    faulthandler.enable(2)  # A crash leaves a traceback in the log.
    inherited.begin_run()
    threading.Thread(target=send_progress, daemon=True).start()
    with signals.handling([signal.SIGTERM], lambda number: execution.cancel()):
        result = call(handler, execution)
        # The whole process group gets the signal, so it may have ended a subprocess halfway.
        stopped_early = run.stop_requested and (
            run.saw_stop or result.outcome == "failed" or _has_had_children()
        )
        inherited.end_run()
        with sending:
            send_update(channel, Update(run.last_progress, result, stopped_early))


def _write_to_log(text: str) -> None:
    data = text.encode(errors="replace")
    while data:
        data = data[os.write(1, data) :]


def _has_had_children() -> bool:
    import resource  # Windows lacks it, and imports this module all the same.

    with contextlib.suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
        return True
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss > 0
