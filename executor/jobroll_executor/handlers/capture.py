"""Copies what a handler prints or logs into its run's log.

A context variable names the log, so concurrent runs never mix. Logging is tapped inside `Logger`
because a handler on the root would disable `basicConfig`, vanish at the next `dictConfig`, and
miss loggers that do not propagate. The application's own handlers see what they saw before.
"""

import functools
import logging
import os
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, TextIO

Write = Callable[[str], object]

_current: ContextVar[Write | None] = ContextVar("jobroll_log")
_whole_process: Write | None = None
_FORMAT = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")

if hasattr(os, "register_at_fork"):
    # A handler's forked child has only a copy of the log, whose lock may be held for ever.
    os.register_at_fork(after_in_child=lambda: _current.set(_whole_process))


def capture(write: Write) -> None:
    """Copy the output of the current context, which the caller made for one run."""
    _tap_logging()
    # Checked for each run, since test runners and servers replace the streams.
    if sys.stdout and not isinstance(sys.stdout, _Tee):
        sys.stdout = _Tee(sys.stdout)
    if sys.stderr and not isinstance(sys.stderr, _Tee):
        sys.stderr = _Tee(sys.stderr)
    _current.set(write)


def capture_every_thread(write: Write) -> None:
    """For a process that executes nothing but one run."""
    global _whole_process
    _whole_process = write


class _Tee:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        # Libraries write bytes to see whether a stream is binary; the stream will refuse them.
        if isinstance(text, str) and (write := _current.get(_whole_process)):
            write(text)
        token = _current.set(None)  # The stream may lead back here, or into logging.
        try:
            return self._stream.write(text)
        finally:
            _current.reset(token)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@functools.cache
def _tap_logging() -> None:
    app_wants, app_handles = logging.Logger.isEnabledFor, logging.Logger.callHandlers

    def is_enabled_for(self: logging.Logger, level: int) -> bool:
        return app_wants(self, level) or (
            level >= logging.INFO
            and _current.get(_whole_process) is not None
            and level > self.manager.disable
            and _takes_level_from_root(self)
        )

    def call_handlers(self: logging.Logger, record: logging.LogRecord) -> None:
        write = _current.get(_whole_process)
        if write is None:
            app_handles(self, record)
            return
        token = _current.set(None)  # Or a handler that prints the record would copy it again.
        try:
            if app_wants(self, record.levelno):
                app_handles(self, record)
            write(_format(record))
        finally:
            _current.reset(token)

    logging.Logger.isEnabledFor = is_enabled_for  # type: ignore[method-assign]
    logging.Logger.callHandlers = call_handlers  # type: ignore[method-assign]


def _takes_level_from_root(logger: logging.Logger) -> bool:
    """A run's log takes INFO under the root's default of WARNING, but not from a hushed logger."""
    while logger.parent and not logger.level:
        logger = logger.parent
    return logger.parent is None


def _format(record: logging.LogRecord) -> str:
    try:
        return _FORMAT.format(record) + "\n"
    except Exception as error:  # As in logging itself, a bad format never fails the caller.
        return f"Cannot format {record.msg!r} at {record.pathname}:{record.lineno}: {error}\n"
