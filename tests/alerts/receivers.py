"""Real servers on loopback that write down the alerts they get."""

import json
import threading
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from harness.waiting import free_port

SECRET = "s3cret-path"


class Webhook:
    """Answers with each of `statuses` in turn and then with 200, but only while `gate` is set."""

    def __init__(self, *statuses, tls=None):
        self.statuses = list(statuses)
        self.calls, self.accepted = [], []
        self.gate = threading.Event()
        self.gate.set()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), _Hook)
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.server.webhook = self
        self.server.handle_error = lambda *_: None
        self.host = f"127.0.0.1:{self.server.server_port}"
        self.url = f"{'jsons' if tls else 'json'}://{self.host}/{SECRET}?format=text"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    @property
    def titles(self):
        return [message["title"] for message in self.accepted]

    def close(self):
        self.gate.set()
        self.server.shutdown()
        self.server.server_close()


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        webhook = self.server.webhook
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = webhook.statuses.pop(0) if webhook.statuses else 200
        webhook.calls.append(self.path)
        webhook.gate.wait()
        if status == 200:
            webhook.accepted.append(message)
        reply = f"No room for {self.path}".encode()
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


class MailServer:
    """`options` are aiosmtpd's."""

    def __init__(self, **options):
        self.messages = []
        self.port = port = free_port()
        self.url = f"mailto://127.0.0.1:{port}?from=jobroll@example.com"
        self._controller = Controller(
            self, "127.0.0.1", port, server_hostname="localhost", ready_timeout=60, **options
        )
        self._controller.start()

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if address.startswith("nobody@"):
            return "550 No such mailbox"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        message = message_from_bytes(envelope.content, policy=policy.default)
        self.messages.append((envelope.rcpt_tos, message))
        return "250 OK"

    def close(self):
        self._controller.stop()
