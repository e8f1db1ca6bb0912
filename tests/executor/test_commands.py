"""`executor.command`, `executor.http` and `jobroll worker --crontab`."""

import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest

from harness.waiting import wait_for
from jobroll_executor import Executor, JobrollError
from jobroll_executor.testing import run_handler

SECRET = "hunter2-secret"
# 30 February never comes, so only triggers start such a job.
NEVER = "0 0 30 2 *"
# The `jobroll` command, but it notices an edit sooner.
QUICK_JOBROLL = """
from jobroll_executor import cli
from jobroll_executor.crontab import executor

executor.POLL_SECONDS = 0.02
cli.main()
"""


def call(executor, name):
    return run_handler(executor.handlers[name].function)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_command_in_a_worker(on, make_executor, tmp_path, monkeypatch):
    monkeypatch.setenv("JOBROLL_ACCESS_TOKEN", "withheld")
    executor = make_executor()
    show = 'echo "$JOBROLL_RUN_PARAMS" ${#KEY} $JOBROLL_ACCESS_TOKEN; pwd >&2; exit 3'
    executor.command("show", show, env={"KEY": SECRET}, cwd=tmp_path)
    executor.command("list", ["echo", "$HOME", tmp_path])
    executor.command("missing", [f"/{SECRET}"])
    executor.command("syntax", ["bash", "-c", f"echo {SECRET} ("])
    executor.command("tree", "sleep 600 & echo $!; wait")
    # It prints once the run is over, which would end it with SIGPIPE if nothing were reading.
    daemon = "timeout 100 sh -c 'until [ -e go ]; do sleep 0.05; done; seq 99999 && >lived' &"
    executor.command("daemon", daemon, cwd=tmp_path)
    executor.start()
    wait_for(on.jobs)
    runs = {name: on.trigger(name, "$(touch pwned); `id`") for name in executor.jobs}

    assert on.ending(runs["show"]) == ("failed", "The command exited with code 3.")
    assert on.log(runs["show"]) == f"$(touch pwned); `id` {len(SECRET)}\n{tmp_path}\n"
    assert not (tmp_path / "pwned").exists()
    assert on.ending(runs["list"]) == ("succeeded", "")
    assert on.log(runs["list"]) == f"$HOME {tmp_path}\n"
    assert on.ending(runs["missing"])[0] == on.ending(runs["syntax"])[0] == "failed"
    assert "No such file" in on.log(runs["missing"])
    assert "syntax error" in on.log(runs["syntax"])

    grandchild = int(on.wait_for_log(runs["tree"], "\n"))
    on.kill(runs["tree"])
    assert on.ending(runs["tree"])[0] == "killed"
    wait_for(lambda: not is_alive(grandchild))

    assert on.ending(runs["daemon"])[0] == "succeeded"
    (tmp_path / "go").touch()
    wait_for((tmp_path / "lived").exists)

    stored = [on.jobs(), on.executors(), [(on.run(run), on.log(run)) for run in runs.values()]]
    assert SECRET not in json.dumps(stored)


def test_a_command_can_be_tried_with_no_admin():
    executor = Executor("shop")
    executor.command("greet", "echo Grüezi; exit 2")
    outcome = call(executor, "greet")
    assert (outcome.message, outcome.retry) == ("The command exited with code 2.", True)
    assert outcome.log.startswith("Grüezi\n")
    assert "NUL" in run_handler(executor.handlers["greet"].function, "a\0").message


def test_a_crontab_is_served_and_its_edits_are_followed(admin, on, start_worker, tmp_path):
    def write(*lines):
        (tmp_path / "new").write_bytes("\n".join([f"HOME={tmp_path}", *lines]).encode("latin-1"))
        (tmp_path / "new").replace(tmp_path / "tab")

    def output_of(name):
        run = on.trigger(name)
        assert on.ending(run) == ("succeeded", "")
        return on.log(run)

    write()
    command = [sys.executable, "-c", QUICK_JOBROLL, "worker", "--crontab", "tab", "--app", on.name]
    worker = start_worker(admin, command, env={"TZ": "Asia/Tokyo"}).ready()

    waits = "echo waiting; until [ -e go ]; do sleep 0.05; done"
    write("# Wait", f"{NEVER} {waits}", "", f"{NEVER} wc -c; echo $JOBROLL_ACCESS_TOKEN.%é")
    worker.wait_for_output("Applied the edit")
    [unnamed] = on.jobs().keys() - {"wait"}
    before = on.jobs()[unnamed]
    assert (before["cron"], before["timezone"]) == (NEVER, "Asia/Tokyo")
    assert output_of(unnamed) == "2\n.\n"
    waiting = on.trigger("wait")
    on.wait_for_log(waiting, "waiting")

    write("# Wait", "61 * * * * echo broken")
    worker.wait_for_output("the old crontab is in force. tab, line 3: The minute")
    # Only the admin knows the limit on channels.
    write(f"MAILTO={','.join(map(str, range(21)))}", "# Wait", f"{NEVER} echo refused")
    worker.wait_for_output("the old crontab is in force", 2)
    assert output_of(unnamed) == "2\n.\n"

    write("# Count", "0 0 31 2 * wc -c; echo $JOBROLL_ACCESS_TOKEN.%é")
    worker.wait_for_output("Applied the edit", 2)
    assert (on.jobs()["count"]["id"], on.jobs()["count"]["cron"]) == (before["id"], "0 0 31 2 *")
    assert output_of("count") == "2\n.\n"
    wait_for(lambda: on.jobs()["wait"]["left_code"])
    (tmp_path / "go").touch()
    assert on.ending(waiting) == ("succeeded", "")

    write("# Count bytes", "0 0 31 2 * wc -c; echo $JOBROLL_ACCESS_TOKEN.%é")
    worker.wait_for_output("Applied the edit", 3)
    assert on.jobs()["count-bytes"]["id"] == before["id"]
    assert worker.stop() == 0


class Echo(BaseHTTPRequestHandler):
    """Answers /STATUS with the request, and redirects to whatever follows `to=`."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.seen.append((self.command, self.headers, body))
        if self.path == "/hang":
            self.rfile.read()
            return
        self.send_response(int(self.path[1:4]))
        self.send_header("Location", self.path.partition("to=")[2])
        self.end_headers()
        if self.path.endswith("/send"):
            self.wfile.write("No hook {3} for {2}".format(*self.path.split("/")).encode())
        self.wfile.write(f"{self.path} {self.headers['X-Key']} {'.' * 100_000}".encode())

    do_POST = do_GET  # noqa: N815

    def log_message(self, *arguments):
        pass


@pytest.fixture
def start_server():
    servers = []

    def start():
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Echo))
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_an_http_job_logs_the_start_of_the_reply_and_no_secret(start_server, request):
    server, other, executor = start_server(), start_server(), Executor("shop")
    deaf = socket.socket()
    request.addfinalizer(deaf.close)
    deaf.bind(("127.0.0.1", 0))
    cases = {
        f"{server.url}/200?key={SECRET}": ("succeeded", "HTTP 200 OK"),
        f"{server.url}/400?key={SECRET}": ("failed", "HTTP 400 Bad Request"),
        f"{server.url}/301?to=/200": ("failed", "The URL has moved"),
        f"{server.url}/303?to=/200": ("succeeded", "HTTP 200 OK"),
        f"{server.url}/307?to=/500": ("failed", "HTTP 500 Internal Server Error"),
        f"{server.url}/307?to={other.url}/200": ("failed", "It was redirected to another server"),
        f"{server.url.replace('http', 'https')}/{SECRET}": ("failed", "TLS failed"),
        f"http://127.0.0.1:{deaf.getsockname()[1]}/{SECRET}": (
            "failed",
            "The request failed: Connection",
        ),
    }
    logs = []
    for number, (url, (state, message)) in enumerate(cases.items()):
        executor.http(f"j{number}", url, method="post", headers={"X-Key": SECRET}, body={"n": 1})
        outcome = call(executor, f"j{number}")
        assert (outcome.state, outcome.message[: len(message)]) == (state, message)
        assert SECRET not in repr(outcome)
        assert "127.0.0.1" not in repr(outcome)
        logs.append(outcome.log)
    assert logs[0].startswith("HTTP 200 OK\n/200?**** **** ...")
    assert len(logs[0]) < 5000
    method, headers, body = server.seen[0]
    assert (method, headers["Content-Type"], body) == ("POST", "application/json", '{"n":1}')
    assert other.seen == []


def test_a_token_in_the_path_is_masked(start_server):
    executor = Executor("shop")
    executor.http("hook", f"{start_server().url}/404/health/T0123456789abcdef/send")
    assert "No hook **** for health" in call(executor, "hook").log


def test_an_http_job_times_out(on, make_executor, start_server):
    executor, url = make_executor(), f"{start_server().url}/hang"
    executor.http("default", url)
    executor.http("hang", url, timeout=1)
    executor.start()
    assert wait_for(on.jobs)["default"]["timeout"] == 30
    assert on.ending(on.trigger("hang")) == ("timed_out", "Timed out after 1 s.")


@pytest.mark.parametrize(
    ("kind", "target", "options", "cause"),
    [
        ("command", " ", {}, "a line for the shell"),
        ("command", ["curl", SECRET, 5], {}, "a line for the shell"),
        ("command", "true", {"env": {f"KEY={SECRET}": ""}}, "a name in env"),
        ("command", "true", {"env": {"KEY": None}}, "KEY in env"),
        ("http", f"example.com/{SECRET}", {}, "must look like https://"),
        ("http", "http://a", {"headers": {"Key": f"{SECRET}\nB: 1"}}, "one line"),
        ("http", "http://a", {"headers": {f"Key: {SECRET}": ""}}, "header's name"),
        ("http", f"http://u:{SECRET}@a", {"headers": {"Authorization": "x"}}, "not both"),
        ("http", "http://a", {"body": object()}, "text or JSON"),
    ],
)
def test_a_mistake_is_named_and_not_quoted(kind, target, options, cause):
    with pytest.raises(JobrollError, match=cause) as raised:
        getattr(Executor("shop"), kind)("job", target, **options)
    assert SECRET not in str(raised.value)
