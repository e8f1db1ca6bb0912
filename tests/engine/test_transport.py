"""The HTTP client, against servers that answer in every way HTTP allows, and in others."""

import socket
import ssl
import threading
from contextlib import suppress

import pytest
import trustme

from jobroll_admin.delivery import transport
from jobroll_admin.delivery.transport import REPLY_LIMIT, NoAnswer, NotSent, with_transport
from jobroll_admin.registry.members import Member

PLAIN = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"


class Server:
    """Sends `reply` to each request; then hangs up, unless `keep`."""

    def __init__(self, reply, keep=False, tls=None):
        self.listener, self.requests = socket.create_server(("127.0.0.1", 0)), []
        self.port, self.connections = self.listener.getsockname()[1], 0
        threading.Thread(target=self._serve, args=(reply, keep, tls), daemon=True).start()

    def _serve(self, reply, keep, tls):
        with suppress(OSError), self.listener:
            for _ in range(2):
                connection, _ = self.listener.accept()
                self.connections += 1
                with tls.wrap_socket(connection, True) if tls else connection as peer:
                    while request := peer.recv(65536):
                        self.requests.append(request)
                        peer.sendall(reply)
                        if not keep:
                            break


@pytest.fixture
def post(make_ctx):
    ctx = make_ctx()

    def post(address, times=1):
        async def call(client):
            return [await client.post(Member("账", address, 0), "/run", {}) for _ in range(times)]

        return with_transport(ctx.tokens, ctx.settings.executor_networks, call)

    return post


@pytest.mark.parametrize(
    ("reply", "connections"),
    [
        (PLAIN, 1),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1\r\ni\r\n0\r\n\r\n", 1),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + PLAIN, 1),
        (PLAIN.replace(b"OK", b"OK\r\nConnection: close"), 2),
        (b"HTTP/1.0 200 OK\r\n\r\nhi", 2),
    ],
)
def test_every_framing_is_read_and_a_connection_is_reused_where_allowed(post, reply, connections):
    server = Server(reply, keep=connections == 1)
    assert post(f"http://localhost:{server.port}", times=2) == [(200, b"hi")] * 2
    assert server.connections == connections


def test_the_request_joins_the_path_with_one_slash_and_follows_no_redirect(post):
    server = Server(b"HTTP/1.1 307 Go\r\nLocation: /else\r\nContent-Length: 0\r\n\r\n")
    assert post(f"http://127.0.0.1:{server.port}/é/") == [(307, b"")]
    [request] = server.requests
    assert request.startswith(
        f"POST /%C3%A9/run HTTP/1.1\r\nHost: 127.0.0.1:{server.port}\r\n".encode()
    )
    assert request.endswith("XXL-JOB-APPNAME: 账\r\nContent-Length: 2\r\n\r\n{}".encode())


@pytest.mark.parametrize(
    "reply",
    [b"", b"nonsense\r\n\r\n", PLAIN[:-1], b"HTTP/1.0 200 OK\r\n\r\n" + b"x" * REPLY_LIMIT],
    ids=["nothing", "nonsense", "cut short", "endless"],
)
def test_a_broken_reply_leaves_the_request_in_doubt(post, reply):
    with pytest.raises(NoAnswer, match="broke off"):
        post(f"http://127.0.0.1:{Server(reply).port}")


def test_silence_leaves_the_request_in_doubt(post, monkeypatch):
    monkeypatch.setattr(transport, "ANSWER_SECONDS", 1)
    with pytest.raises(NoAnswer, match="did not answer"):
        post(f"http://127.0.0.1:{Server(b'', keep=True).port}")


def test_tls_needs_a_trusted_certificate_before_anything_is_sent(post, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(tls)
    with pytest.raises(NotSent, match="certificate"):
        post(f"https://localhost:{Server(PLAIN, tls=tls).port}")
    trusting = ssl.create_default_context()
    authority.configure_trust(trusting)
    monkeypatch.setattr(transport, "_tls_context", lambda: trusting)
    assert post(f"https://localhost:{Server(PLAIN, tls=tls).port}") == [(200, b"hi")]
