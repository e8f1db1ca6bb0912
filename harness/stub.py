"""A small executor that speaks only XXL-JOB's protocol, and writes down what it is sent."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OK = {"code": 200, "msg": None}


class Stub:
    """With `auto` it reports success for each run at once; otherwise the test calls `finish`.

    `replies` maps a path to a function of the request body, which replaces the usual behaviour.
    It returns what to send as JSON, or bytes, or None to hang up.
    """

    def __init__(self, admin, app="billing", *, auto=True, port=0):
        self.admin, self.app, self.auto = admin, app, auto
        self.calls, self.replies, self.open = [], {}, {}
        self.connections = []
        self.server = _Server(("127.0.0.1", port), _Handler)
        self.server.stub = self
        self.port = self.server.server_address[1]
        self.address = f"http://127.0.0.1:{self.port}/"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def runs(self):
        return self.bodies("/run")

    def bodies(self, path):
        return [body for called, body in self.calls if called == path]

    def register(self, call="registry"):
        body = {"registryGroup": "EXECUTOR", "registryKey": self.app, "registryValue": self.address}
        assert self.admin.xxl(call, body)["code"] == 200
        return self

    def deregister(self):
        self.register("registryRemove")

    def finish(self, run_id, code=200, message="done"):
        result = {"logId": run_id, "logDateTim": 0, "handleCode": code, "handleMsg": message}
        assert self.admin.xxl("callback", [result])["code"] == 200
        self.open.pop(run_id, None)

    def close(self):
        self.server.shutdown()
        self.server.server_close()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def answer(self, path, body):
        if path in self.replies:
            return self.replies[path](body)
        if path == "/run":
            self.open[body["logId"]] = body["jobId"]
            if self.auto:
                threading.Thread(target=self._finish_quietly, args=(body["logId"],)).start()
        elif path == "/idleBeat" and body["jobId"] in self.open.values():
            return {"code": 500, "msg": "busy"}
        elif path == "/kill":
            self.open = {run: job for run, job in self.open.items() if job != body["jobId"]}
        return OK

    def _finish_quietly(self, run_id):
        # The test may be over, and its admin gone.
        with suppress(OSError, AssertionError):
            self.finish(run_id)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """The admin hangs up on stubs that are slow on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.stub.connections.append(self.connection)

    def do_POST(self):
        stub = self.server.stub
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        stub.headers = self.headers
        stub.calls.append((self.path, body))
        reply = stub.answer(self.path, body)
        if reply is None:
            self.close_connection = True
            return
        payload = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass
