"""The follower against a scripted admin, for the replies that a real one gives only in trouble."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

from jobroll_executor.credentials import AdminAccess
from jobroll_executor.discovery.follower import Follower
from jobroll_executor.discovery.replica import Replica
from jobroll_executor.wire import PROTOCOL, PROTOCOL_HEADER

EMPTY = {"hash": "0" * 64, "apps": {}, "events": []}


def test_it_waits_as_long_as_asked_and_fetches_everything_after_a_410():
    story = []
    # Each is a status, a revision and a Retry-After.
    replies = [(200, 5, 0), (200, 6, 7), (503, None, 9), (410, None, 0), (200, 2, 0), (200, 2, 0)]

    class ScriptedAdmin(BaseHTTPRequestHandler):
        def do_GET(self):
            story.extend(parse_qs(urlsplit(self.path).query).get("since", ["everything"]))
            status, revision, retry_after = replies.pop(0)
            self.send_response_only(status)
            self.send_header(PROTOCOL_HEADER, PROTOCOL)
            self.send_header("Retry-After", retry_after)
            self.end_headers()
            self.wfile.write(json.dumps(EMPTY | {"revision": revision}).encode())

    class NotedPauses(threading.Event):
        def wait(self, seconds):
            story.extend([f"wait {seconds}"] if seconds else [])
            if not replies:
                self.set()

    with HTTPServer(("127.0.0.1", 0), ScriptedAdmin) as admin:
        access = AdminAccess((f"http://127.0.0.1:{admin.server_port}",), "token")
        follower = Follower(access, Replica(), None, None)
        follower._stopped = NotedPauses()
        threading.Thread(target=follower.start).start()
        while replies:
            admin.handle_request()
    assert story == ["everything", "5", "wait 7", "6", "wait 9", "6", "everything", "2"]
