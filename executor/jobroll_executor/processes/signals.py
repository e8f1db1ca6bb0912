"""Gives the processes that a handler forks the signal handling of an ordinary Python program.

A forked child inherits its parent's signal handlers. A worker's handler for SIGTERM, like a web
server's, only asks for an orderly shutdown. In a child it would do nothing, and the `terminate()`
with which `multiprocessing.Pool` ends its processes would wait for ever.
"""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from jobroll_executor.handlers.capture import is_in_run

_ORDINARY: dict[int, Any] = {
    signal.SIGTERM: signal.SIG_DFL,
    signal.SIGINT: signal.default_int_handler,
}

_our_handlers: list[object] = []
_serving: set[object] = set()
_forking = threading.local()


@contextlib.contextmanager
def handling(numbers: list[signal.Signals], handler: Callable[[int], None]) -> Iterator[None]:
    """Handle these signals in this process alone. It must be called on the main thread."""

    def on_signal(number: int, frame: object) -> None:
        handler(number)

    with contextlib.ExitStack() as restore:
        _our_handlers.append(on_signal)
        restore.callback(_our_handlers.remove, on_signal)
        for number in numbers:
            restore.callback(signal.signal, number, signal.signal(number, on_signal))
        yield


@contextlib.contextmanager
def serving() -> Iterator[None]:
    """Meanwhile, a child that a handler forks does not inherit the application's handlers."""
    _serving.add(token := object())
    try:
        yield
    finally:
        _serving.discard(token)


def _before_fork() -> None:
    # A pool also forks from a thread of its own, to replace a process that has ended.
    is_main = threading.current_thread() is threading.main_thread()
    by_handler = _serving and (is_in_run() or not is_main)
    handlers = {number: signal.getsignal(number) for number in _ORDINARY}
    _forking.numbers = [
        number
        for number, handler in handlers.items()
        if handler in _our_handlers or (by_handler and callable(handler))
    ]
    # Until the child has its new handlers, a signal must wait, or it would be lost.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _forking.numbers)


def _after_fork_in_parent() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _after_fork_in_child() -> None:
    _serving.clear()
    if _forking.numbers:
        signal.set_wakeup_fd(-1)  # Or the parent's event loop would take this child's signals.
    for number in _forking.numbers:
        signal.signal(number, _ORDINARY[number])
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
