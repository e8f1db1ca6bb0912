"""A node under stalled clients and oversized bodies. `python -m bench.limits` has the memory."""

import json
import resource
import selectors
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from io import BytesIO

import pytest
import requests

from harness.admin import API_TOKEN
from jobroll_admin import connections
from jobroll_admin.bodies import MIB, SMALL_BODY, VALUE_LIMIT, read_body
from jobroll_admin.connections import ConnectionLimit
from jobroll_admin.errors import TooLarge
from jobroll_admin.server import SLOW_CLIENTS
from jobroll_executor.wire import BODY_LIMIT

BEAT = {"registryGroup": "EXECUTOR", "registryKey": "a", "registryValue": "http://127.0.0.1:9/"}


@pytest.fixture
def send(admin):
    """Starts a POST on a connection of its own, and returns that connection."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    host, port = admin.settings["listen"].split(":")
    with ExitStack() as stack:

        def send(path, header, body=b""):
            client = stack.enter_context(socket.create_connection((host, port), 30))
            client.sendall(f"POST {path} HTTP/1.1\r\nHost: n\r\n{header}\r\n\r\n".encode() + body)
            return client

        yield send


def has_reply(client):
    with selectors.DefaultSelector() as replies:
        replies.register(client, selectors.EVENT_READ)
        return bool(replies.select(0))


def test_stalled_clients_starve_nobody_and_time_out(admin, send):
    signed = f"Authorization: Bearer {API_TOKEN}\r\nContent-Length: {MIB}"
    uploader = send("/api/v1/apply", signed, b" " * 2 * SMALL_BODY)
    stalled = [send("/sign-in", "Content-Length: 100", b"x") for _ in range(SLOW_CLIENTS + 100)]
    assert admin.xxl("registry", BEAT)["code"] == 200
    assert admin.is_healthy()
    assert admin.api("POST", "/apply", data=b"[]".ljust(MIB)).status_code == 200
    assert not has_reply(stalled[-1])
    for client in (uploader, *stalled):
        assert client.recv(4096).startswith(b"HTTP/1.1 408")


def test_past_the_limit_of_connections_those_with_no_request_are_closed(monkeypatch):
    monkeypatch.setattr(connections, "CONNECTION_LIMIT", 3)
    monkeypatch.setattr(connections, "QUIET_SECONDS", 0)
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        limit = stack.enter_context(closing(ConnectionLimit(listener.getsockname()[1])))

        def connect():
            client = stack.enter_context(socket.create_connection(listener.getsockname(), 30))
            stack.enter_context(listener.accept()[0])
            return client

        busy, *silent = (connect() for _ in range(3))
        limit.begin_request("{}:{}".format(*busy.getsockname()))
        limit.enforce()
        assert not any(map(has_reply, silent))
        silent.append(connect())
        limit.enforce()
        assert all(b"over its limit of 3 connections" in each.recv(4096) for each in silent)
        assert not has_reply(busy)


@pytest.mark.parametrize(
    "path", ["/sign-in", "/login", "/jobs/new", "/api/v1/apply", "/api/callback", "/api/addJob"]
)
def test_a_stranger_with_a_large_body_is_answered_before_it_has_come(send, path):
    start = b"x" * 2 * SMALL_BODY
    form = "Content-Type: application/x-www-form-urlencoded\r\n"
    for client in (
        send(path, f"{form}Content-Length: {MIB}", start),
        send(path, f"{form}Transfer-Encoding: chunked", b"%x\r\n%b" % (MIB, start)),
    ):
        assert int(client.recv(12)[-3:]) in (200, 303, 401, 413)


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_is_taken_up_to_its_limit_and_refused_by_name_past_it(admin, chunked):
    def apply(size):
        body = b"[]".ljust(size)
        return admin.api("POST", "/apply", data=iter([body]) if chunked else body)

    assert apply(BODY_LIMIT).status_code == 200
    refusal = apply(BODY_LIMIT + 1)
    assert (refusal.status_code, "limit of 16 MiB" in refusal.text) == (413, True)


def test_large_bodies_sent_together_are_all_served(admin):
    url, headers = f"{admin.url}/api/v1/apply", {"Authorization": f"Bearer {API_TOKEN}"}
    with ThreadPoolExecutor(20) as pool:
        replies = pool.map(
            lambda size: requests.post(url, b"[]".ljust(size), headers=headers, timeout=60),
            [MIB, 9 * MIB, SMALL_BODY + 1, 3 * MIB] * 5,
        )
    assert {reply.status_code for reply in replies} == {200}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ([{}] * VALUE_LIMIT, "limit of 500,000 JSON values"),
        ([dict.fromkeys(range(10_001))], "limit of 10,000 keys"),
        (
            [{"app": "a", "name": "n", "handler": "h", **dict.fromkeys(range(6000), 0)}],
            "too many to list",
        ),
        ([{}] * 20_001, "limit of 20,000 jobs"),
    ],
    ids=["values", "keys", "mistakes", "jobs"],
)
def test_what_would_be_far_larger_in_memory_is_refused_by_name(admin, body, words):
    assert words in admin.api("POST", "/apply", json=body).text


def test_a_malformed_body_is_refused(send):
    assert send("/sign-in", "Transfer-Encoding: chunked", b"zz\r\n").recv(12) == b"HTTP/1.1 400"


def test_headers_are_limited(admin):
    def status(size):
        return requests.get(f"{admin.url}/healthz", headers={"X-Pad": "x" * size}).status_code

    assert (status(60_000), status(140_000)) == (200, 431)


def test_signs_inside_strings_are_not_values():
    def read(value, encoding="utf-8"):
        body = json.dumps(value, ensure_ascii=False).encode(encoding)
        return read_body({"wsgi.input": BytesIO(body)}, BODY_LIMIT)

    assert read({"params": '{"a":[1,2]}\\' * VALUE_LIMIT, "rest": [0] * (VALUE_LIMIT - 2)})
    with pytest.raises(TooLarge):
        read(["\\", *[0] * VALUE_LIMIT])
    with pytest.raises(TooLarge):
        read(["\u0122", *[0] * VALUE_LIMIT], "utf-16")


def test_a_callback_over_the_ordinary_limit_is_stored_whole(admin, make_stub, app):
    stub = make_stub(admin, app, auto=False).register()
    job = admin.post("/jobs", {"app": app, "name": "n", "handler": "h"})
    run = admin.post(f"/jobs/{job['id']}/trigger")["runs"][0]
    admin.wait_for_run(run, "running")
    strays = [{"logId": 10**9, "handleCode": 200, "handleMsg": "x" * 50_000}] * 400
    last = {"logId": stub.runs[0]["logId"], "handleCode": 200, "handleMsg": "done"}
    reply = admin.xxl("callback", {"callbackList": [*strays, {}, last]})
    assert "Result 401 needs a logId" in reply["msg"]
    assert admin.wait_for_run(run)["message"] == "done"
