"""An executor in the test's own process, under a real admin."""

import asyncio
import logging
import queue
import socket
import threading
import time
from contextlib import ExitStack, suppress
from datetime import timedelta
from urllib.parse import urlsplit

import psutil
import pytest
import requests

from harness.admin import ACCESS_TOKEN
from harness.waiting import free_port, wait_for
from jobroll_executor import Fail, JobrollError, Retry
from jobroll_executor.wire import LOG_HEAD, LOG_TAIL, TOKEN_HEADER
from jobroll_executor.worker import server

push_and_pull = pytest.mark.parametrize("pull", [False, True], ids=["pushed", "pulled"])


def listening():
    return {c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"}


@pytest.mark.parametrize("app", ["billing", "账单 服务"])
def test_it_is_registered_from_start_to_stop(make_executor, on):
    executor = make_executor(metadata={"zone": "eu"})
    executor.handler("invoice")(lambda: None)
    with executor:
        (listed,) = on.executors()
        assert (listed["address"], listed["handlers"]) == (executor.address, ["invoice"])
        assert listed["metadata"].keys() == {"version", "host", "zone"}
        assert on.ending(on.trigger("invoice"))[0] == "succeeded"
    assert on.executors() == []


@push_and_pull
def test_results_and_logs_reach_the_admin(make_executor, on, pull):
    executor, before = make_executor(pull=pull), listening()

    @executor.handler
    def invoice(run):
        print("printed \0\ud7ff 中")
        return f"{run.params} {run.scheduled_at.tzinfo} {run.attempt}"

    @executor.handler
    async def convert():
        logging.getLogger("rates").info("looking up")
        return {}["CHF"]

    executor.start()
    good, bad = on.trigger("invoice", "x", timezone="Asia/Shanghai"), on.trigger("convert")
    assert on.ending(good) == ("succeeded", "x Asia/Shanghai 1")
    assert on.ending(bad) == ("failed", "KeyError: 'CHF'")
    assert len(listening() - before) == (0 if pull else 1)
    executor.stop()
    assert on.log(good) == "printed ?\ud7ff 中\n"
    assert "INFO rates: looking up\nTraceback" in on.log(bad)


def test_a_large_result_is_stored_whole_and_the_run_knows_its_jobs_name(make_executor, on):
    executor, rows = make_executor(), ['中 \0 "quoted"'] * 40_000
    executor.handler("export", name="export-eu")(lambda run: {run.job_name: rows})
    executor.start()
    wait_for(on.jobs)
    on.ending(run := on.trigger("export-eu"))
    is_whole = on.run(run)["result"] == {"export-eu": rows}
    assert is_whole  # Kept out of the assertion, which would otherwise print a megabyte.


def test_a_flood_of_output_keeps_its_start_and_its_end(make_executor, on):
    executor = make_executor()

    @executor.handler
    def flood():
        for number in range(3000):
            print(number, "x" * 1000)
        print("the end")

    executor.start()
    on.ending(run := on.trigger("flood"))
    log = on.log(run)
    assert (log[:3], log[-8:], log.count("characters cut")) == ("0 x", "the end\n", 1)
    assert len(log) < LOG_HEAD + LOG_TAIL + 100


def test_a_log_past_its_cap_is_still_live_and_ends_at_its_exact_length(make_executor, on):
    executor, lines = make_executor(), queue.SimpleQueue()

    @executor.handler
    def flood():
        while line := lines.get():
            print(line)

    executor.start()
    run = on.trigger("flood")
    for line in "x" * (LOG_HEAD + LOG_TAIL) + "first", "second", "third":
        lines.put(line)
        log = on.wait_for_log(run, line[-5:])
    lines.put(None)
    assert log.endswith("first\nsecond\nthird\n")
    on.ending(run)
    tail = on.log(run).partition("cut ...]\n")[2]
    assert (len(tail), tail[-20:]) == (LOG_TAIL, "xfirst\nsecond\nthird\n")


def test_progress_shows_while_the_run_goes_on(make_executor, on):
    executor, release = make_executor(), threading.Event()
    executor.handler("count")(lambda run: (run.progress(3, 10), release.wait(60)))
    executor.start()
    run = on.trigger("count")
    assert wait_for(lambda: on.run(run)["progress"]) == {"done": 3, "total": 10}
    release.set()


@push_and_pull
def test_a_full_executor_passes_work_to_another(make_executor, on, pull):
    full, free = make_executor(concurrency=1, pull=pull), make_executor()
    release = threading.Event()
    full.handler("work")(lambda: (print("holding"), release.wait(60)))
    free.handler("work")(lambda: "free")
    full.start()
    on.wait_for_log(on.trigger("work"), "holding")
    free.start()
    runs = [on.trigger("work") for _ in range(4)]
    assert [on.ending(run) for run in runs] == [("succeeded", "free")] * 4
    release.set()


@push_and_pull
def test_a_burst_runs_each_once_within_the_concurrency(make_executor, on, pull):
    executor, slots, ran = make_executor(concurrency=2, pull=pull), threading.Semaphore(2), []

    @executor.handler
    def shard(run):
        ran.append((run.shard_index, slots.acquire(blocking=False)))
        time.sleep(0.02)
        slots.release()

    executor.start()
    on.trigger("shard", shards=50)
    wait_for(lambda: len(on.admin.get("/runs", app=on.name, state="succeeded")["items"]) == 50)
    assert sorted(ran) == [(index, True) for index in range(50)]


def test_retry_sets_the_delay_and_fail_ends_the_attempts(make_executor, on):
    executor = make_executor()

    @executor.handler
    def charge(run):
        raise Retry("busy", after=0) if run.attempt == 1 else Fail("card refused")

    executor.start()
    on.trigger("charge", retries=5, retry_delay=3600)

    def messages():
        return [run["message"] for run in on.admin.get("/runs", app=on.name)["items"]]

    wait_for(lambda: "card refused" in messages())
    assert messages() == ["card refused", "busy"]


def test_workers_starting_together_declare_each_job_once(make_executor, on):
    executors = [make_executor() for _ in range(3)]
    for executor in executors:
        executor.handler("extract", every=timedelta(hours=1), params={"zone": "eu"})(lambda: None)
        executor.handler("load", name="load-eu", after="extract")(lambda: None)
        executor.handler("no-job")(lambda: None)
        threading.Thread(target=executor.start).start()
    wait_for(lambda: all(executor.address for executor in executors) and on.jobs())
    jobs = on.jobs()
    assert len(on.admin.get("/jobs", app=on.name)["items"]) == 2
    assert (jobs["extract"]["every"], jobs["extract"]["params"]) == (3600, '{"zone":"eu"}')
    assert (jobs["load-eu"]["handler"], jobs["load-eu"]["after"]) == (
        "load",
        [jobs["extract"]["id"]],
    )


@pytest.mark.parametrize(
    ("job", "cause"), [({"cron": "61 * * * *"}, "cron"), ({"evrey": 5}, "evrey")]
)
def test_serve_ends_with_the_reason_when_a_job_is_refused(make_executor, on, job, cause):
    executor = make_executor()
    executor.handler("nightly", **job)(lambda: None)
    with pytest.raises(JobrollError, match=f"were not saved.*nightly.*{cause}"):
        executor.serve()
    assert on.executors() == []


def test_serve_ends_with_the_fix_when_the_token_is_refused(make_executor, caplog):
    with pytest.raises(JobrollError, match=r"refused the token.*JOBROLL_ACCESS_TOKEN"):
        make_executor(token="hunter2").serve()
    with pytest.raises(JobrollError, match="refused the token"):
        asyncio.run(make_executor(token="hunter2").serve_async())
    assert "hunter2" not in caplog.text


def test_a_refusal_names_the_apps_own_token_and_where_it_is(make_executor, admin, app):
    assert admin.api("PUT", f"/apps/{app}", json={}).ok
    old, current = (admin.post(f"/apps/{app}/token")["token"] for _ in range(2))
    for token in ACCESS_TOKEN, old:
        with pytest.raises(JobrollError, match=f"of its own: `jobroll token --app {app}`.*page"):
            make_executor(token=token).serve()
    with make_executor(token=current) as executor:
        assert admin.get("/executors", app=app)["items"][0]["address"] == executor.address


def test_a_wrong_url_or_address_is_named_with_its_fix(make_executor, admin, caplog):
    nowhere = f"http://127.0.0.1:{free_port()}"
    for options, message in [
        ({"admin": nowhere}, f"The admin at {nowhere} does not answer (connection refused)"),
        ({"admin": f"{admin.url}/api"}, f"{admin.url}/api does not answer like an admin"),
        ({"address": nowhere, "port": 0}, f"The admin cannot reach this executor at {nowhere}"),
    ]:
        with make_executor(**options):
            wait_for(lambda: message in caplog.text, message)  # noqa: B023


def test_every_path_needs_the_token_and_bad_work_is_refused(make_executor):
    with make_executor() as executor, requests.Session() as http:
        http.trust_env = False

        def post(path, token=ACCESS_TOKEN, **body):
            return http.post(executor.address + path, headers={TOKEN_HEADER: token}, **body)

        for path in "jobroll/work", "run", "trigger", "beat", "idleBeat", "kill", "log":
            for token in None, "", "wröng":
                assert post(path, token).json()["msg"] == "The access token is wrong."
        assert post("jobroll/work", "wrong").status_code == 401
        assert post("jobroll/work", json={"boot": "an earlier one"}).status_code == 409
        assert post("jobroll/work", data=b"\xff{").status_code == 400
        assert post("jobroll/work", data=bytes(17 * 2**20)).status_code == 413


def test_silent_connections_are_closed_and_runs_still_arrive(
    make_executor, on, monkeypatch, caplog
):
    monkeypatch.setattr(server, "AUTHENTICATE_SECONDS", 0.5)
    executor = make_executor()
    executor.handler("work")(lambda: "done")
    executor.start()
    url = urlsplit(executor.address)
    with ExitStack() as stack:
        connections = [
            stack.enter_context(socket.create_connection((url.hostname, url.port), 30))
            for _ in range(3 * server.MAX_UNAUTHENTICATED)
        ]
        connections[-1].sendall(b"POST /jobroll/work HTTP/1.1\r\nHost: half a requ")
        connections[-2].sendall(b"not HTTP\r\n\r\n")
        assert on.ending(on.trigger("work")) == ("succeeded", "done")
        for connection in connections:
            with suppress(ConnectionResetError):
                while connection.recv(1000):  # It would time out on one that stays open.
                    pass
    assert [record.message for record in caplog.records if record.levelno > logging.INFO] == []


def test_only_so_many_silent_connections_stay_open_at_once(make_executor):
    with make_executor() as executor, ExitStack() as stack:
        url = urlsplit(executor.address)
        oldest, *_ = (
            stack.enter_context(socket.create_connection((url.hostname, url.port)))
            for _ in range(server.MAX_UNAUTHENTICATED + 1)
        )
        oldest.settimeout(server.AUTHENTICATE_SECONDS / 2)
        assert oldest.recv(1) == b""
