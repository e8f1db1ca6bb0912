"""How a node's processes wake and stop each other. No data travels between them."""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from urllib.parse import urlsplit

from jobroll_admin.config import Settings
from jobroll_admin.logs import configure_logging

# How long a process may take to finish what is in flight, once told to stop.
STOP_SECONDS = 15


@dataclass(frozen=True)
class Links:
    """What a child process is given: the settings, and its ends of the pipe and socket."""

    settings: Settings
    stop_pipe: Connection
    """Closes when the supervisor stops or dies, so that no child outlives it."""
    wake_socket: socket.socket | None = None
    """A byte sent here wakes the other of the web and engine processes."""

    def attach(self, on_stop: Callable[[], None]) -> None:
        """Call first, before any thread starts."""
        # Ctrl-C reaches the whole process group, but the supervisor decides who stops when.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        configure_logging(self.settings)
        wake_main_thread_on_signals()
        self.when_stopping(on_stop)
        self.when_stopping(_exit_if_slow)

    def when_stopping(self, action: Callable[[], None]) -> None:
        def follow() -> None:
            self.stop_pipe.poll(None)
            action()

        threading.Thread(target=follow, name="stop_pipe", daemon=True).start()

    def wake_other(self) -> None:
        assert self.wake_socket
        # A full buffer means that the other process will wake anyway.
        with suppress(OSError):
            self.wake_socket.send(b"!", socket.MSG_DONTWAIT)

    def listen(self, on_wake: Callable[[], None]) -> None:
        def keep_listening(wake_socket: socket.socket) -> None:
            while wake_socket.recv(4096):
                on_wake()

        threading.Thread(
            target=keep_listening, args=(self.wake_socket,), name="wake", daemon=True
        ).start()


def wake_main_thread_on_signals() -> None:
    """Make Python's signal handlers run even if the main thread sleeps without a timeout.

    Handlers run only in the main thread, but the kernel may deliver a signal to any thread, and
    the main one then sleeps on. Granian's main threads sleep that way, and so does the engine's.
    """
    received, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    # Nothing else uses this signal. With a handler, it interrupts a sleep.
    signal.signal(signal.SIGURG, lambda *_: None)
    main_thread = threading.get_ident()

    def relay() -> None:
        while number := os.read(received, 1):
            if number[0] != signal.SIGURG:
                signal.pthread_kill(main_thread, signal.SIGURG)

    threading.Thread(target=relay, name="signals", daemon=True).start()


def _exit_if_slow() -> None:
    time.sleep(STOP_SECONDS)
    logging.getLogger(__name__).error("Still not done after %d s; exiting.", STOP_SECONDS)
    os._exit(1)


def wait_until_serving(settings: Settings, stopping: threading.Event) -> bool:
    """Wait until the node's port takes connections. False if the node is stopped first."""
    local = urlsplit(settings.local_url)
    while not stopping.wait(0.01):
        with suppress(OSError), socket.create_connection((local.hostname, local.port or 0), 1):
            return True
    return False


def terminate_self() -> None:
    os.kill(os.getpid(), signal.SIGTERM)
