"""The transport of enqueues reads any reply that a proxy may give, and refuses the rest."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from jobroll_executor.calls.connections import Connections
from jobroll_executor.calls.policy import Node, Request
from jobroll_executor.errors import AdminError

OK = b"HTTP/1.1 200 OK\r\nRETRY-AFTER:  3\r\n"


def exchange(*replies):
    """One request for each reply, all on one connection. Returns the requests and responses."""

    def serve():
        requests = []
        with server.accept()[0] as client, client.makefile("rb") as file:
            for reply in replies:
                requests.append(b"".join(iter(file.readline, b"\r\n")) + file.read(2))
                client.sendall(reply)
        return requests

    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        ThreadPoolExecutor() as threads,
        closing(Connections()) as connections,
    ):
        served = threads.submit(serve)
        node = Node(f"http://user:secret@127.0.0.1:{server.getsockname()[1]}/a b", "TOKEN")
        request = Request("POST", "/path", {"Name": "value"}, b"{}")
        responses = [connections.send(node, request, 60) for _ in replies]
        return served.result(), responses


def test_each_way_of_ending_a_reply_is_read_whole_on_one_connection():
    requests, responses = exchange(
        OK + b"content-length: 5\r\n\r\nhello",
        OK + b"Transfer-Encoding: Chunked\r\n\r\n2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nA: b\r\n\r\n",
        b"HTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n" + OK + b"Content-Length: 5\r\n\r\nhello",
        OK + b"\r\nhello",
    )
    seen = {(each.status, each.headers.get("Retry-After"), each.content) for each in responses}
    assert seen == {(200, "3", b"hello")}
    assert requests[0].startswith(b"POST /a%20b/path HTTP/1.1\r\nHost: 127.0.0.1:")
    assert requests[0].endswith(b"\r\nContent-Length: 2\r\nName: value\r\n{}")


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        b"SSH-2.0-OpenSSH\r\n",
        b"HTTP/1.1 fine\r\n\r\n",
        OK,
        OK + b"Content-Length: 9\r\n\r\nhello",
        OK + b"Content-Length: -1\r\n\r\nhello",
        OK + b"Transfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n",
        OK + b"A: b\r\n" * 200 + b"\r\n",
    ],
    ids=range(8),
)
def test_a_broken_reply_counts_as_no_answer(reply):
    with pytest.raises(AdminError, match="does not answer") as caught:
        exchange(reply)
    assert caught.value.status is None
