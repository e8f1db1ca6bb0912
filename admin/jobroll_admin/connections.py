"""Limiting how many connections the web process holds.

Granian has no such limit, and shows us a connection only once a request's headers have come. Left
alone, clients that say nothing would use up the open files, and no heartbeat would get in.
"""

import json
import logging
import os
import resource
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

CONNECTION_LIMIT = 15_000
# What a node raises its limit of open files to.
OPEN_FILES = 65_536
LOOK_SECONDS = 0.25
# Past the limit, a connection is closed if no request has come on it for this long.
QUIET_SECONDS = 1
INTERNET = socket.AF_INET, socket.AF_INET6

log = logging.getLogger(__name__)


class ConnectionLimit:
    def __init__(self, port: int) -> None:
        self._busy: set[str] = set()
        """The clients that have a request in progress, each as a host and a port."""
        self._heard: set[str] = set()
        """Those whose request has ended since the last look."""
        self._port = port
        self._most_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        # The other files are for the database, for executors and for large bodies.
        self._limit = min(CONNECTION_LIMIT, self._most_files * 3 // 4)
        self._null = os.open(os.devnull, os.O_RDONLY)

    def start(self) -> None:
        threading.Thread(target=self._keep_looking, name="connections", daemon=True).start()

    def begin_request(self, client: str) -> None:
        self._busy.add(client)

    def end_request(self, client: str) -> None:
        self._busy.discard(client)
        self._heard.add(client)

    def enforce(self) -> None:
        self._heard = set()
        if self._may_be_over():
            self._close_quiet()

    def close(self) -> None:
        os.close(self._null)

    def _keep_looking(self) -> None:
        while True:
            time.sleep(LOOK_SECONDS)
            self.enforce()

    def _may_be_over(self) -> bool:
        """A new file gets the lowest number that is free, so that many are open."""
        try:
            lowest_free = os.dup(self._null)
        except OSError:
            return True
        os.close(lowest_free)
        return lowest_free > self._limit

    def _close_quiet(self) -> None:
        clients = {client for client, _ in self._connections()}
        time.sleep(QUIET_SECONDS)
        if len(clients) <= self._limit:
            return
        message = f"This node is over its limit of {self._limit:,} connections."
        log.warning("%s It closes those that have no request.", message)
        reply = _timeout_reply(message)
        for client, connection in self._connections():
            if client in clients and client not in self._busy and client not in self._heard:
                with suppress(OSError):
                    connection.send(reply, socket.MSG_DONTWAIT)
                    connection.shutdown(socket.SHUT_RDWR)

    def _connections(self) -> Iterator[tuple[str, socket.socket]]:
        """Granian's own. Closing a copy of some other file would release SQLite's locks on it."""
        for number in range(min(self._most_files, OPEN_FILES)):
            with suppress(OSError):
                found = socket.socket(fileno=number)
                try:
                    if found.family in INTERNET and found.getsockname()[1] == self._port:
                        host, port, *_ = found.getpeername()
                        yield f"[{host}]:{port}" if ":" in host else f"{host}:{port}", found
                finally:
                    found.detach()


def _timeout_reply(message: str) -> bytes:
    body = json.dumps({"error": {"message": message}})
    headers = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close"
    return f"HTTP/1.1 408 Request Timeout\r\n{headers}\r\n\r\n{body}".encode()
