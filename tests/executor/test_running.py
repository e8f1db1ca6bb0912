"""An executor in the test's own process, under a real admin."""

import asyncio
import logging
import threading
import time
from datetime import timedelta

import psutil
import pytest
import requests

from jobroll_executor import Fail, JobrollError, Retry
from jobroll_executor.wire import LOG_HEAD, LOG_TAIL, TOKEN_HEADER
from tests.support.admin import ACCESS_TOKEN
from tests.support.waiting import free_port, wait_for

both_ways = pytest.mark.parametrize("pull", [False, True], ids=["pushed", "pulled"])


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


@both_ways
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


def test_progress_shows_while_the_run_goes_on(make_executor, on):
    executor, release = make_executor(), threading.Event()
    executor.handler("count")(lambda run: (run.progress(3, 10), release.wait(60)))
    executor.start()
    run = on.trigger("count")
    assert wait_for(lambda: on.run(run)["progress"]) == {"done": 3, "total": 10}
    release.set()


@both_ways
def test_a_kill_cancels_an_async_handler(make_executor, on, pull):
    executor = make_executor(pull=pull)

    @executor.handler
    async def nap():
        try:
            print("asleep")
            await asyncio.sleep(600)
        finally:
            print("cleaned up")

    executor.start()
    on.wait_for_log(run := on.trigger("nap"), "asleep")
    on.kill(run)
    assert on.ending(run)[0] == "killed"
    assert "cleaned up" in on.log(run)


def test_a_thread_that_ignores_its_timeout_stays_running_and_delays_no_other(make_executor, on):
    executor, release = make_executor(), threading.Event()
    executor.handler("quick")(lambda: None)

    @executor.handler
    def deaf(run):
        wait_for(lambda: run.cancelled)
        print("told to stop")
        release.wait(60)

    executor.start()
    on.wait_for_log(run := on.trigger("deaf", timeout=1), "told to stop")
    assert on.ending(on.trigger("quick"))[0] == "succeeded"
    assert on.run(run)["state"] == "running"
    release.set()
    assert on.ending(run) == ("timed_out", "Timed out after 1 s.")


@both_ways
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


@both_ways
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


def test_a_blocking_call_on_a_loop_of_its_own_delays_no_other_run(make_executor, on):
    executor, together = make_executor(), threading.Barrier(2, timeout=30)

    @executor.handler(own_loop=True)
    async def blocking():
        together.wait()

    executor.start()
    runs = [on.trigger("blocking") for _ in range(2)]
    assert [on.ending(run) for run in runs] == [("succeeded", "")] * 2


def test_a_task_that_exits_fails_only_its_own_run(make_executor, on):
    executor = make_executor()

    async def leave():
        raise SystemExit(3)

    @executor.handler
    async def exiting():
        await asyncio.gather(leave())

    executor.start()
    assert [on.ending(on.trigger("exiting"))[0] for _ in range(2)] == ["failed"] * 2


def test_under_async_with_handlers_share_the_callers_loop_and_can_be_killed(make_executor, on):
    executor = make_executor()

    @executor.handler
    async def nap():
        print(id(asyncio.get_running_loop()))
        await asyncio.sleep(600)

    def kill_it(loop):
        on.wait_for_log(run := on.trigger("nap"), str(id(loop)))
        on.kill(run)
        return on.ending(run)

    async def application():
        async with executor:
            return await asyncio.to_thread(kill_it, asyncio.get_running_loop())

    assert asyncio.run(application())[0] == "killed"
