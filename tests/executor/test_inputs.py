"""Reading a parent's results page by page, from a server that fails now and then."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from jobroll_executor import JobrollError, Run
from jobroll_executor.calls.inputs import fetch_inputs
from jobroll_executor.credentials import AdminAccess
from jobroll_executor.wire import PROTOCOL_HEADER, Assignment

VALUES = list(range(100, 125))
PAGE = 10
PARENTS = [
    {"name": "parse", "fire": 1, "count": len(VALUES)},
    {"name": "single", "fire": 1, "count": None},
    {"name": "large", "fire": 2, "count": None},
]


class Pages(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        status, body = 200, {"parents": PARENTS, "root_params": "root"}
        if server.failures:
            status = server.failures.pop()
        elif url.path.endswith("/2"):
            status, body = 409, {"error": {"message": "It was not kept."}}
        elif url.path.endswith("/1"):
            server.starts.append(start := int(parse_qs(url.query)["start"][0]))
            body = {"values": VALUES[start : start + PAGE]}
        self.send_response(status)
        self.send_header(PROTOCOL_HEADER, "1")
        self.send_header("Content-Length", str(len(data := json.dumps(body).encode())))
        self.end_headers()
        self.wfile.write(data)
        # Without saying so, as when an idle connection times out.
        self.close_connection = True


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        server.starts, server.failures = [], []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(server):
    access = AdminAccess((f"http://127.0.0.1:{server.server_port}",), "token")
    run = Run(Assignment(1, 1, 1, "total", 0))
    run.fetch_inputs = lambda run: fetch_inputs(access, run)
    return run


def test_a_list_is_fetched_as_it_is_read_and_through_an_outage(server, run):
    results = run.results["parse"]
    assert (len(results), "large" in run.results, server.starts) == (25, True, [])
    server.failures += [503, 429]
    assert (list(results), server.starts) == (VALUES, [0, 10, 20])
    assert results == VALUES
    assert (results[-1], results[3:20:7], results[::-1]) == (124, VALUES[3:20:7], VALUES[::-1])
    assert (run.results["single"], run.root_params) == (100, "root")


def test_what_cannot_be_read_says_why(server, run):
    with pytest.raises(JobrollError, match="It was not kept"):
        run.results["large"]
    with pytest.raises(KeyError, match="which are: parse, single, large"):
        run.results["prase"]
    run.stop_requested = True
    with pytest.raises(JobrollError, match="was stopped"):
        run.results["single"]
