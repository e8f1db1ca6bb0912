import http.client
import socket
import ssl
import threading
from contextlib import ExitStack
from datetime import UTC, date, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme
from opentelemetry import trace

from harness.admin import API_TOKEN
from harness.waiting import free_port
from jobroll_executor import Executor
from jobroll_executor.client import Client
from jobroll_executor.errors import AdminError


class Relay(BaseHTTPRequestHandler):
    """A node that does as it is asked, but whose next `server.losses` replies are lost."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers))
        upstream = http.client.HTTPConnection(self.server.admin.settings["listen"])
        upstream.request(self.command, self.path, body, dict(self.headers))
        response = upstream.getresponse()
        self.server.losses -= 1
        if self.server.losses < 0:
            self.send_response_only(307 if self.server.redirect else response.status)
            self.send_header("Location", self.server.redirect)
            self.end_headers()
            self.wfile.write(response.read())
        upstream.close()

    def do_POST(self):
        self.do_GET()


@pytest.fixture
def relay(admin):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.admin, server.losses = admin, 0
        server.requests, server.redirect = [], None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda *urls: stack.enter_context(Client(urls, API_TOKEN))


def test_a_job_is_triggered_and_awaited_past_a_dead_node(admin, app, make_job, worker, connect):
    make_job("a/b")
    client = connect(f"http://127.0.0.1:{free_port()}", admin.url)
    night = datetime(2020, 1, 1, tzinfo=UTC)
    outcome = client.wait(
        client.trigger(f"{app}/a/b", {"on": date(2020, 1, 1)}, scheduled_at=night)
    )
    assert (outcome.succeeded, outcome.message) == (True, '{"on":"2020-01-01"}')
    assert client.get_run(outcome.runs[0].id).scheduled_at == night


def test_a_trigger_whose_reply_is_lost_fires_once(admin, make_job, relay, connect):
    job = make_job("once")
    relay.losses = 2
    through_another, asked_again = connect(relay.url, admin.url), connect(relay.url)
    runs = [*through_another.trigger(job), *asked_again.trigger(job)]
    assert relay.losses < 0
    assert [run["id"] for run in admin.get("/runs", job=job)["items"]] == runs[::-1]


def test_a_rerun_whose_reply_is_lost_is_not_sent_again(admin, make_job, relay, connect):
    job = make_job("again")
    dead = f"http://127.0.0.1:{free_port()}"
    client = connect(dead, relay.url, admin.url)
    [run] = connect(admin.url).trigger(job)
    connect(admin.url).kill(run)
    relay.losses = 1
    with pytest.raises(AdminError, match="may have been carried out"):
        client.rerun(run)
    assert len(admin.get("/runs", job=job)["items"]) == 2


def test_the_runs_of_several_triggers_are_all_awaited(admin, make_job, worker, connect):
    client = connect(admin.url)
    quick, failing, slow = make_job("quick"), make_job("failing", "flaky"), make_job("slow", "hold")
    runs = [*client.trigger(quick), *client.trigger(failing, "1"), *client.trigger(slow)]
    client.wait(runs[:2])
    with pytest.raises(TimeoutError, match=f"Run {runs[2]} "):
        client.wait(runs, timeout=0)
    worker.release.set()
    outcome = client.wait(runs)
    assert (outcome.state, outcome.message) == ("failed", "KeyError: 'CHF'")
    assert [run.state for run in outcome.runs] == ["succeeded", "failed", "succeeded"]


def test_waiting_asks_once_for_each_fire_and_not_each_shard(make_job, worker, relay, connect):
    client, job = connect(relay.url), make_job("sharded", shards=5)
    runs = [*client.trigger(job), *client.trigger(job)]
    client.wait(runs)
    relay.requests.clear()
    assert sorted(run.id for run in client.wait(runs).runs) == sorted(runs)
    assert len(relay.requests) == 2


def test_a_trigger_carries_the_active_span(make_job, relay, connect):
    client, job = connect(relay.url), make_job("traced")
    client.trigger(job)
    context = trace.SpanContext(0xAB, 0xCD, False, trace.TraceFlags(trace.TraceFlags.SAMPLED))
    with trace.use_span(trace.NonRecordingSpan(context)):
        client.trigger(job)
    sent = [headers["traceparent"] for _, headers in relay.requests]
    assert sent == [None, f"00-{0xAB:032x}-{0xCD:016x}-01"]


def test_the_token_goes_only_to_the_admin(admin, relay, connect, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password else")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("http_proxy", relay.url)
    monkeypatch.setenv("no_proxy", "")
    for url in admin.url, admin.url.replace("//", "//someone:else@"), f"{admin.url}/api/v1/":
        assert connect(url).rest.get("/nodes", dict)["items"]
    assert relay.requests == []
    relay.redirect = f"{relay.url}/elsewhere"
    with pytest.raises(AdminError, match="HTTP 307"):
        connect(relay.url).rest.get("/nodes", dict)
    assert len(relay.requests) == 1


def test_waiting_outlasts_an_outage(make_job, worker, relay, connect):
    client = connect(relay.url)
    runs = client.trigger(make_job("hold", "hold"))
    with pytest.raises(TimeoutError):
        client.wait(runs, timeout=0.01)
    relay.losses = 3
    worker.release.set()
    assert client.wait(runs).succeeded


def test_waiting_gives_up_on_a_node_that_never_answers(connect):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(TimeoutError):
        connect(f"http://127.0.0.1:{silent.getsockname()[1]}").wait([1], timeout=0)


def test_an_unknown_certificate_is_refused_with_the_fix(app, relay, connect, tmp_path, monkeypatch):
    def enqueue(url):
        return Executor(app, admin=url, token=API_TOKEN).task("secure")(lambda: None).enqueue()

    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    accept = relay.get_request
    relay.get_request = lambda: (tls.wrap_socket(accept()[0], server_side=True), None)
    url = relay.url.replace("http", "https")
    with pytest.raises(AdminError, match="SSL_CERT_FILE"):
        connect(url).get_run(1)
    with pytest.raises(AdminError, match="SSL_CERT_FILE"):
        enqueue(url)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    assert connect(url).rest.get("/nodes", dict)["items"][0]["problem"] is None
    assert enqueue(url).id


def test_a_long_list_is_read_page_by_page(admin, app, make_job, connect, monkeypatch):
    monkeypatch.setattr("jobroll_executor.calls.rest.PAGE_SIZE", 2)
    ids = [make_job(name) for name in "abcde"][::-1]
    rest = connect(admin.url).rest
    assert [job["id"] for job in rest.items("/jobs", dict, app=app)] == ids
    assert [job["id"] for job in rest.items("/jobs", dict, 3, app=app)] == ids[:3]
