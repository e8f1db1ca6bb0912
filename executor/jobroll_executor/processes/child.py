"""What a run does in a process of its own: redirect output, call the handler, report back."""

import asyncio
import contextlib
import faulthandler
import io
import logging
import os
import signal
import socket
import sys
import threading
import time
from typing import BinaryIO

import msgspec

from jobroll_executor.handlers.capture import Write, capture_every_thread
from jobroll_executor.handlers.handler import Handler, as_message
from jobroll_executor.run import Run
from jobroll_executor.wire import Progress, Result

PROGRESS_SECONDS = 0.25


class Update(msgspec.Struct, omit_defaults=True):
    progress: Progress | None = None
    result: Result | None = None
    exit_code: int | None = None


def send_update(channel: socket.socket, update: Update) -> None:
    # The first newline ends whatever a killed run left half written.
    with contextlib.suppress(OSError):
        channel.sendall(b"\n" + msgspec.json.encode(update) + b"\n")


class _Console(io.TextIOWrapper):
    """Text goes to the worker's console, and `capture` copies it to the log.

    What would slip past that, through `buffer` or `fileno`, goes straight to the log.
    """

    def __init__(self, number: int) -> None:
        super().__init__(os.fdopen(os.dup(number), "wb"), errors="replace", line_buffering=True)
        self._log = os.fdopen(number, "wb", buffering=0, closefd=False)

    @property
    def buffer(self) -> BinaryIO:
        return self._log

    def fileno(self) -> int:
        return self._log.fileno()


def redirect_output(output: int) -> None:
    """Point descriptors 1 and 2 at the run's log."""
    sys.stdout, sys.stderr = _Console(1), _Console(2)
    # Or a record would reach the log twice: as captured, and through the application's handler.
    for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
        for handler in getattr(logger, "handlers", []):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                if (number := handler.stream.fileno()) in (1, 2):
                    handler.setStream(sys.stdout if number == 1 else sys.stderr)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)


def call_handler(handler: Handler, run: Run, channel: socket.socket) -> None:
    sending = threading.Lock()

    def write(text: str) -> None:
        data = text.encode(errors="replace")
        while data:
            data = data[os.write(1, data) :]

    def send_progress() -> None:
        while True:
            time.sleep(PROGRESS_SECONDS)
            if run.last_progress:
                with sending:
                    send_update(channel, Update(run.last_progress))

    capture_every_thread(write)
    faulthandler.enable(2)  # A crash leaves a traceback in the log.
    threading.Thread(target=send_progress, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: setattr(run, "cancelled", True))
    if handler.is_async:
        result = asyncio.run(_call_async(handler, run, write))
    else:
        result = handler.call(run, write)
    if run.cancelled and (result.outcome == "succeeded" or not result.message):
        # The signal may not be the worker's, and a handler that heeds it has not done its work.
        result = Result(run.id, "failed", as_message(f"It got SIGTERM. {result.message}".rstrip()))
    with sending:
        send_update(channel, Update(run.last_progress, result))


async def _call_async(handler: Handler, run: Run, write: Write) -> Result:
    def cancel() -> None:
        run.cancelled = True
        task.cancel()

    task = asyncio.create_task(handler.call_async(run, write))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, cancel)
    return await task
