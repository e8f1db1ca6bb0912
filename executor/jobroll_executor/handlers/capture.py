"""Copies what a handler prints or logs into its run's log.

A context variable names the log, so concurrent runs never mix. The application's own streams and
log handlers get what they got before.

Printing is intercepted at the binary buffer under `sys.stdout` and `sys.stderr`, because libraries
such as loguru keep the stream that they found at import. Logging is intercepted inside `Logger`,
because a handler on the root would disable `basicConfig`, vanish at the next `dictConfig`, and
miss loggers that do not propagate.
"""

import contextlib
import functools
import io
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TextIO

from jobroll_executor.handlers.masking import Observed, format_record
from jobroll_executor.handlers.runlog import Write

_current: ContextVar[Write | None] = ContextVar("jobroll_log")
_whole_process: Write | None = None
_intercepted: tuple[object, ...] = ()

if hasattr(os, "register_at_fork"):
    # A process that a handler forks must not write to its copy of the run's log: nothing reads that
    # copy, and another thread may have held its lock at the fork.
    os.register_at_fork(after_in_child=lambda: _current.set(_whole_process))


def capture(write: Write) -> None:
    """Copy the output of the current context, which the caller made for one run."""
    _intercept_logging()
    # Checked for each run, since test runners and servers replace the streams.
    if _intercepted != (sys.stdout, sys.stderr):
        _intercept_standard_streams()
    _current.set(write)


def capture_every_thread(write: Write) -> None:
    """For a process that executes nothing but one run."""
    global _whole_process
    _whole_process = write


def is_in_run() -> bool:
    return _current.get(None) is not None


@contextlib.contextmanager
def uncaptured() -> Iterator[None]:
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)


def intercept_stream(stream: io.TextIOWrapper, forward: Callable[[Any], int] | None = None) -> None:
    """Copy what runs write to the stream. With `forward`, its bytes go there instead of onward."""
    with contextlib.suppress(ValueError, OSError):  # It is closed or detached.
        buffer: Any = stream.buffer
        if not stream.write_through:
            # Otherwise text would reach the buffer later, perhaps from another run's thread.
            stream.reconfigure(write_through=True)
        if forward or not isinstance(buffer.write, _CopyingWrite):
            buffer.write = _CopyingWrite(forward or buffer.write, stream.encoding)


def is_wrapper(stream: object) -> bool:
    """Whether a standard stream passes its text on, to a logger or to the real stream.

    Such a wrapper may mask the text, so the copy is made where the text arrives.
    """
    is_notebook = type(stream).__module__.startswith("ipykernel.")
    is_plain = isinstance(stream, io.TextIOWrapper | None) or type(stream) is io.StringIO
    return not (is_plain or is_notebook)


def _intercept_standard_streams() -> None:
    global _intercepted
    for name in "stdout", "stderr", "__stdout__", "__stderr__":
        stream = getattr(sys, name)
        if isinstance(stream, io.TextIOWrapper):
            intercept_stream(stream)
        elif stream and not is_wrapper(stream):
            setattr(sys, name, _CopyingStream(stream))
    _intercepted = sys.stdout, sys.stderr


class _CopyingWrite:
    """Stands in for the `write` of a stream, which is binary if there is an encoding."""

    def __init__(self, forward: Callable[[Any], int], encoding: str | None = None) -> None:
        self._forward = forward
        self._encoding = encoding

    def __call__(self, data: Any) -> int:
        write = _current.get(_whole_process)
        # Libraries write the wrong type to find out what a stream takes, and it will refuse them.
        if write is None or isinstance(data, str) == bool(self._encoding):
            return self._forward(data)
        write(str(data, self._encoding, "replace") if self._encoding else data)
        with uncaptured():  # The stream may lead back here, or into logging.
            return self._forward(data)


class _CopyingStream:
    """Replaces a stream that has no binary buffer, such as a notebook's."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.write = _CopyingWrite(stream.write)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@functools.cache
def _intercept_logging() -> None:
    app_wants, app_handles = logging.Logger.isEnabledFor, logging.Logger.callHandlers
    filter_and_emit = logging.Handler.handle

    def is_enabled_for(self: logging.Logger, level: int) -> bool:
        return app_wants(self, level) or (
            level >= logging.INFO
            and _run_log() is not None
            and level > self.manager.disable
            and _takes_level_from_root(self)
        )

    def call_handlers(self: logging.Logger, record: logging.LogRecord) -> None:
        if _current.get(_whole_process) is None:
            app_handles(self, record)
            return
        write, observed = _run_log(), Observed(record)
        # What a log handler prints goes to `observed`, or the run's log would get it twice.
        token = _current.set(observed)
        try:
            if write is None or app_wants(self, record.levelno):
                app_handles(self, record)
            if write:
                write(format_record(self, observed))
        finally:
            _current.reset(token)

    def handle(self: logging.Handler, record: logging.LogRecord) -> Any:
        answer = filter_and_emit(self, record)
        if isinstance(observed := _current.get(None), Observed) and observed.record is record:
            observed.filtered[self] = answer
        return answer

    logging.Logger.isEnabledFor = is_enabled_for  # type: ignore[method-assign]
    logging.Logger.callHandlers = call_handlers  # type: ignore[method-assign]
    logging.Handler.handle = handle  # type: ignore[method-assign]


def _run_log() -> Write | None:
    """None outside a run, and also while one of the application's log handlers is at work."""
    write = _current.get(_whole_process)
    return None if isinstance(write, Observed) else write


def _takes_level_from_root(logger: logging.Logger) -> bool:
    """A run's log takes INFO although the root is at WARNING, unless a logger has its own level."""
    while logger.parent and not logger.level:
        logger = logger.parent
    return logger.parent is None
