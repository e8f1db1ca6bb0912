"""A TCP relay between two loopback ports, which can cut or stall what passes through it."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.port = self._listener.getsockname()[1]
        self._sockets = set()
        self._is_cut = False
        self._trigger = None
        self.tripped = 0
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Break every connection, and each new one."""
        self._is_cut = True
        _hang_up(*self._sockets.copy())

    def stall(self):
        """Keep connections open, and hold back what they carry."""
        self._flowing.clear()

    def cut_after(self, first, then):
        """Once a client has sent `first`, deliver its next `then`, but hang up on the answer."""
        self._trigger = first, then

    def mend(self):
        self._is_cut, self._trigger = False, None
        self._flowing.set()

    def close(self):
        self.mend()
        self.cut()
        _hang_up(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._connect, args=(client,), daemon=True).start()

    def _connect(self, client):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets |= {client, server}
            if not self._is_cut:
                answers = threading.Thread(target=self._carry, args=(server, client), daemon=True)
                answers.start()
                self._carry(client, server, from_client=True)
                answers.join()
            self._sockets -= {client, server}

    def _carry(self, source, sink, from_client=False):
        armed = False
        with suppress(OSError):
            while data := source.recv(65536):
                self._flowing.wait()
                if from_client and (trigger := self._trigger):
                    armed = armed or trigger[0] in data
                    if armed and trigger[1] in data:
                        self.tripped += 1
                        _hang_up(source)
                sink.sendall(data)
        self._flowing.wait()
        _hang_up(source, sink)


def _hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
