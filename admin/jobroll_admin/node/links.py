"""The two wires between a node's processes. Neither carries data that could be lost."""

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
    lifeline: Connection
    """Closes when the supervisor stops or dies, so that no child outlives it."""
    bell: socket.socket | None = None
    """Rings in the other of the web and engine processes."""

    def attach(self, on_stop: Callable[[], None]) -> None:
        """Call first, before any thread starts."""
        # Ctrl-C reaches the whole process group, but the supervisor decides who stops when.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        configure_logging(self.settings)
        self.when_stopping(on_stop)
        self.when_stopping(_exit_if_slow)

    def when_stopping(self, action: Callable[[], None]) -> None:
        def follow() -> None:
            self.lifeline.poll(None)
            action()

        threading.Thread(target=follow, name="lifeline", daemon=True).start()

    def ring(self) -> None:
        assert self.bell
        # A full buffer means that it is ringing already.
        with suppress(OSError):
            self.bell.send(b"!", socket.MSG_DONTWAIT)

    def listen(self, on_ring: Callable[[], None]) -> None:
        def keep_listening(bell: socket.socket) -> None:
            while bell.recv(4096):
                on_ring()

        threading.Thread(target=keep_listening, args=(self.bell,), name="bell", daemon=True).start()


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
