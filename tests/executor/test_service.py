"""A service with async SQLAlchemy, loguru, Sentry and OpenTelemetry, as a worker and embedded."""

import gzip
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from sentry_sdk.envelope import Envelope

from harness.admin import JOBROLL
from harness.waiting import free_port, wait_for
from tests.executor.harness import App, Worker


class SentryHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
        if event := Envelope.deserialize(body).get_event():
            self.server.events.append(event)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


class Service(App):
    def __init__(self, admin, mode, folder, sentry):
        super().__init__(admin, mode)
        self.folder, self.events, self.port = folder, sentry.events, free_port()
        env = admin.env | {
            "APP": mode,
            "PYTHONPATH": str(Path(__file__).parent),
            "SENTRY_DSN": f"http://key@127.0.0.1:{sentry.server_port}/1",
            "no_proxy": "127.0.0.1",
        }
        command = [*JOBROLL, "worker", "sample_service"]
        if mode == "embedded":
            command = [sys.executable, "-m", "uvicorn", f"--port={self.port}", "sample_service:app"]
        self.worker = Worker(command, env, folder, folder / "output")

    def events_of(self, run):
        """Ends with one more failure, so that every earlier event from the worker has arrived."""
        marker = self.trigger("fail")
        wait_for(lambda: any(each["tags"].get("run") == str(marker) for each in self.events))
        assert all("run" in each["tags"] for each in self.events)
        return [each for each in self.events if each["tags"]["run"] == str(run)]

    def spans(self):
        lines = (self.folder / "spans").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def span_of(self, run):
        def found():
            return [
                each for each in self.spans() if each["attributes"].get("jobroll.run.id") == run
            ]

        (span,) = wait_for(found)
        return span


@pytest.fixture(scope="module", params=["worker", "embedded"])
def service(request, admin, tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), SentryHandler) as sentry:
        sentry.events = []
        threading.Thread(target=sentry.serve_forever, args=[0.02], daemon=True).start()
        service = Service(admin, request.param, tmp_path_factory.mktemp("service"), sentry)
        try:
            wait_for(lambda: service.executors() or service.worker.process.poll())
            yield service
        finally:
            service.worker.stop()
            sentry.shutdown()
            print(service.worker.output)


def test_runs_and_requests_share_the_engine_and_loguru_reaches_the_log(service):
    runs = [service.trigger("count_orders") for _ in range(4)]
    if service.name == "embedded":
        assert service.admin.http.get(f"http://127.0.0.1:{service.port}/orders").json() == 42
    assert [service.ending(run) for run in runs] == [("succeeded", "42")] * 4
    assert [service.log(run).count("counting") for run in runs] == [1] * 4


@pytest.mark.parametrize("job", ["fail", "fail_async", "fail_in_process"])
def test_a_failure_reaches_sentry_the_trace_and_both_logs_once(service, job):
    run = service.trigger(job)
    assert service.ending(run) == ("failed", "KeyError: 'CHF'")
    (event,) = service.events_of(run)
    assert event["tags"] == {"team": "shop", "job": job, "run": str(run), "attempt": "1"}
    assert event["exception"]["values"][-1]["type"] == "KeyError"
    (breadcrumb,) = event["breadcrumbs"]["values"]
    assert f"about to fail in run {run}" in breadcrumb["message"]

    span = service.span_of(run)
    assert (span["name"], span["status"]["status_code"]) == (job, "ERROR")
    assert service.worker.output.count(f"Run {run} of job '{job}' failed.\nTraceback") == 1
    assert (service.log(run).count("about to fail"), service.log(run).count("Traceback")) == (1, 1)


def test_sentry_gets_a_crash_and_a_timeout_but_not_a_kill(service):
    crashed, timed_out = service.trigger("crash"), service.trigger("poll", timeout=1)
    for run, cause in (crashed, "exited with code 3"), (timed_out, "Timed out after 1 s"):
        assert cause in service.ending(run)[1]
        (event,) = service.events_of(run)
        assert cause in event["exception"]["values"][-1]["value"]

    assert service.admin.api(
        "PATCH", f"/jobs/{service.jobs()['poll']['id']}", json={"timeout": 0}
    ).ok
    service.wait_for_log(killed := service.trigger("poll"), "started")
    service.kill(killed)
    assert service.ending(killed)[0] == "killed"
    assert service.events_of(killed) == []


def test_a_run_is_a_span_in_its_triggers_trace_around_the_handlers_own(service):
    service.ending(service.trigger("count_orders"))
    trace_id, caller_id = "4b" * 16, "a7" * 8
    path = f"/jobs/{service.jobs()['count_orders']['id']}/trigger"
    headers = {"traceparent": f"00-{trace_id}-{caller_id}-01"}
    (run,) = service.admin.api("POST", path, headers=headers, json={}).json()["runs"]
    span = service.span_of(run)
    assert (span["context"]["trace_id"], span["parent_id"]) == (f"0x{trace_id}", f"0x{caller_id}")
    children = [each for each in service.spans() if each["parent_id"] == span["context"]["span_id"]]
    assert (span["kind"], [each["name"] for each in children]) == ("SpanKind.CONSUMER", ["query"])


@pytest.mark.parametrize("job", ["use_pool", "use_pool_in_process"])
def test_a_multiprocessing_pool_ends_its_processes_and_leaves_the_worker_running(service, job):
    for _ in range(2):
        assert service.ending(service.trigger(job)) == ("succeeded", "3")


def test_a_run_in_its_own_process_opens_the_lifespan_and_ends_as_a_program_does(service):
    assert service.ending(service.trigger("leave_work_behind")) == ("succeeded", "True")
    files = {path.name for path in service.folder.iterdir()}
    assert files >= {"run-exited", "thread-finished"}
    assert "worker-exited" not in files
    for name in "queued", "journal":
        assert (service.folder / name).read_text() == "imported\nfrom the run\n"
    assert (service.folder / "buffered").read_text() == "from the run\n"


def test_each_run_in_its_own_process_draws_other_random_numbers(service):
    first, second = (json.loads(service.ending(service.trigger("draw"))[1]) for _ in range(2))
    assert len({*first, *second}) == 8
