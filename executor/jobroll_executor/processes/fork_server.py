"""The supervisor, the fork server and the run monitors, which start and end runs."""

import contextlib
import contextvars
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from jobroll_executor.errors import Retry
from jobroll_executor.handlers.command import Command
from jobroll_executor.handlers.execution import NOTICE_SECONDS
from jobroll_executor.handlers.handler import Handler
from jobroll_executor.processes.child import Update, call_handler, redirect_output, send_update
from jobroll_executor.processes.inherited import Inherited, flush
from jobroll_executor.processes.scripts import write_script
from jobroll_executor.run import Run
from jobroll_executor.wire import Assignment

# As a shell exits when it finds no such program.
CANNOT_START = 127
# How long to wait for more output after a run has ended. A daemon that it started may hold the pipe
# open for ever.
LAST_OUTPUT_SECONDS = 1


def fork(work: Callable[[], object]) -> int:
    """Do the work in a child, which never returns into the parent's code or exit hooks."""
    flush([sys.stdout, sys.stderr])
    if pid := os.fork():
        return pid
    code = 1
    try:
        contextvars.Context().run(work)
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        flush([sys.stdout, sys.stderr])
        os._exit(code)


def supervise(requests: socket.socket, handlers: Mapping[str, Handler]) -> None:
    os.setsid()  # Out of reach of Ctrl-C, which asks the worker to finish its runs.
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # A service manager may signal every process. The worker decides when its runs end.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while True:
        server = fork(lambda: _serve_forks(requests, handlers))
        if not os.WIFSIGNALED(os.waitpid(server, 0)[1]):
            return


def _serve_forks(requests: socket.socket, handlers: Mapping[str, Handler]) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps the run monitors.
    inherited = Inherited()
    # A worker may itself be a daemon of `multiprocessing`, which forbids those to have children.
    multiprocessing.current_process().daemon = False

    def monitor() -> None:
        requests.close()
        with socket.socket(fileno=descriptors[0]) as channel:
            _monitor_run(channel, descriptors[1], handlers, inherited)

    while descriptors := socket.recv_fds(requests, 1, 2)[1]:
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        with contextlib.suppress(OSError):  # The worker sees the channel close, and fails the run.
            fork(monitor)
        for descriptor in descriptors:
            os.close(descriptor)


def _monitor_run(
    channel: socket.socket, output: int, handlers: Mapping[str, Handler], inherited: Inherited
) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    channel.setblocking(True)
    with channel.makefile("rb") as lines:
        assignment = msgspec.json.decode(lines.readline(), type=Assignment)
        command = json.loads(lines.readline())
    if command:
        _monitor_command(channel, output, Command(**command), Run(assignment))
        return

    def execute() -> None:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        redirect_output(output)
        if assignment.script:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            _exec(write_script(assignment, Path(folder)))
        else:
            call_handler(handlers[assignment.handler], Run(assignment), channel, inherited)

    def end_when_told(pid: int) -> None:
        with contextlib.suppress(OSError):
            channel.recv(1)
        _end_group(pid)

    with (
        tempfile.TemporaryDirectory() if assignment.script else contextlib.nullcontext("") as folder
    ):
        # Unlike a bare fork, this resets the queues of `multiprocessing` in the child, and flushes
        # them and waits for the child's own processes at its end.
        process = multiprocessing.get_context("fork").Process(target=execute)
        process.start()
        pid = process.pid
        assert pid
        with contextlib.suppress(OSError):  # The child does this too, as either may run first.
            os.setpgid(pid, pid)
        stopper = threading.Thread(target=end_when_told, args=[pid])
        stopper.start()
        process.join()
        with contextlib.suppress(OSError):  # Wakes `stopper`, which ends any processes left.
            channel.shutdown(socket.SHUT_RD)
        stopper.join()
    send_update(channel, Update(exit_code=process.exitcode))


def _monitor_command(channel: socket.socket, output: int, command: Command, run: Run) -> None:
    """As under cron, what a command leaves in the background lives on, unless it is stopped."""
    # The command would inherit an ignored signal, but not a handled one.
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    try:
        process = command.start(run, own_group=True)
    except Retry as error:
        os.write(output, f"{error}\n".encode())
        send_update(channel, Update(exit_code=CANNOT_START))
        return

    def copy_output() -> None:
        with contextlib.suppress(OSError), os.fdopen(output, "wb") as log:
            for chunk in command.read_output(process):
                log.write(chunk)
                log.flush()
            output_ended.set()

    def end_when_told() -> None:
        with contextlib.suppress(OSError):
            channel.recv(1)
        if process.returncode is None:
            _end_group(process.pid)

    output_ended = threading.Event()
    threading.Thread(target=copy_output).start()
    stopper = threading.Thread(target=end_when_told)
    stopper.start()
    process.wait()
    with contextlib.suppress(OSError):  # Wakes `stopper`.
        channel.shutdown(socket.SHUT_RD)
    stopper.join()
    send_update(channel, Update(exit_code=process.returncode))
    if not output_ended.wait(LAST_OUTPUT_SECONDS):
        # With no reader, a background process would get SIGPIPE. This one cannot stay to read,
        # since it holds the application's memory and open files.
        discard = subprocess.DEVNULL
        subprocess.Popen(["/bin/cat"], stdin=process.stdout, stdout=discard, stderr=discard)


def _end_group(group: int) -> None:
    deadline = time.monotonic() + NOTICE_SECONDS
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGTERM)
        while time.monotonic() < deadline:
            time.sleep(0.02)
            os.killpg(group, 0)
        os.killpg(group, signal.SIGKILL)


def _exec(command: list[str]) -> None:
    try:
        os.execvp(command[0], command)
    except (OSError, ValueError) as error:
        os.write(2, f"Cannot start {command[0]}: {error}\n".encode())
        os._exit(CANNOT_START)
