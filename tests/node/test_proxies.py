"""An XXL-JOB executor that is dead behind a proxy which still answers."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.waiting import wait_for


@pytest.fixture
def bad_gateway():
    """Its address, and the paths that it has been asked for."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            paths.append(self.path)
            self.send_error(502)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", paths
        server.shutdown()


def test_a_proxys_502_is_no_recovery_so_runs_go_elsewhere(admin, app, make_stub, bad_gateway):
    address, paths = bad_gateway
    dead = {"registryGroup": "EXECUTOR", "registryKey": app, "registryValue": address}
    assert admin.xxl("registry", dead)["code"] == 200
    first, later = (
        admin.post("/jobs", {"app": app, "name": name, "handler": "work"})["id"] for name in "ab"
    )
    admin.post(f"/jobs/{first}/trigger")
    wait_for(lambda: paths.count("/beat") >= 3, "the admin to keep probing")
    make_stub(admin, app).register()
    for _ in range(6):
        [run] = admin.post(f"/jobs/{later}/trigger")["runs"]
        assert admin.wait_for_run(run)["state"] == "succeeded"
    assert paths.count("/run") == 1
