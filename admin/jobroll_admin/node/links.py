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
    """A child's ends."""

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


def _exit_if_slow() -> None:
    time.sleep(STOP_SECONDS)
    logging.getLogger(__name__).error("Still not done after %d s; exiting.", STOP_SECONDS)
    os._exit(1)


def wait_until_serving(settings: Settings, stopping: threading.Event) -> bool:
    """False if the node is stopped first."""
    local = urlsplit(settings.local_url)
    while not stopping.wait(0.01):
        with suppress(OSError), socket.create_connection((local.hostname, local.port or 0), 1):
            return True
    return False


def terminate_self() -> None:
    os.kill(os.getpid(), signal.SIGTERM)
