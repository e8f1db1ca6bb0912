"""What a kill or a timeout does to each kind of handler."""

import asyncio
import threading
import time

import pytest

from harness.waiting import wait_for
from jobroll_executor.worker import launcher


@pytest.fixture
def short_notice(monkeypatch):
    monkeypatch.setattr(launcher, "NOTICE_SECONDS", 0.1)
    monkeypatch.setattr(launcher, "STUCK_SECONDS", 0.1)


def start_and_kill(on, handler):
    on.wait_for_log(run := on.trigger(handler), "started")
    on.kill(run)
    return run


async def sleep_for_long():
    try:
        print("started")
        await asyncio.sleep(600)
    finally:
        print("cleaned up")


class AsyncCallable:
    async def __call__(self):
        await sleep_for_long()


@pytest.mark.parametrize(
    ("function", "own_loop", "pull"),
    [
        pytest.param(sleep_for_long, False, False, id="pushed"),
        pytest.param(sleep_for_long, False, True, id="pulled"),
        pytest.param(sleep_for_long, True, False, id="own loop"),
        pytest.param(lambda: sleep_for_long(), False, False, id="plain wrapper"),
        pytest.param(AsyncCallable(), False, False, id="object"),
    ],
)
def test_a_kill_cancels_whatever_the_call_awaits(make_executor, on, function, own_loop, pull):
    executor = make_executor(pull=pull)
    executor.handler("sleep", own_loop=own_loop)(function)
    executor.start()
    run = start_and_kill(on, "sleep")
    assert on.ending(run)[0] == "killed"
    assert "cleaned up" in on.log(run)


def poll_for_ever():
    try:
        print("started")
        while True:
            try:
                time.sleep(0.01)
            except Exception:
                print("swallowed")
    finally:
        print("cleaned up")


def test_a_timeout_interrupts_a_plain_handler_and_frees_its_slot(make_executor, on, short_notice):
    executor = make_executor(concurrency=1)
    executor.handler(poll_for_ever)
    executor.handler("quick")(lambda: "done")
    executor.start()
    state, message = on.ending(run := on.trigger("poll_for_ever", timeout=1))
    assert (state, message) == ("timed_out", "Timed out after 1 s.")
    assert on.log(run).startswith("started\ncleaned up\nTraceback")
    assert "in poll_for_ever" in on.log(run)
    assert on.ending(on.trigger("quick")) == ("succeeded", "done")


def test_a_kill_interrupts_the_run_that_blocks_the_shared_loop_and_no_other(
    make_executor, on, short_notice
):
    executor, release = make_executor(), asyncio.Event()

    @executor.handler
    async def bystander():
        print("started")
        await release.wait()
        return "unharmed"

    @executor.handler
    async def blocking():
        release.set()
        poll_for_ever()

    executor.start()
    on.wait_for_log(other := on.trigger("bystander"), "started")
    assert on.ending(start_and_kill(on, "blocking"))[0] == "killed"
    assert on.ending(other) == ("succeeded", "unharmed")


def test_a_handler_stuck_in_a_system_call_keeps_its_slot_and_says_where(
    make_executor, on, short_notice, caplog
):
    executor, release = make_executor(), threading.Event()
    executor.handler("quick")(lambda: None)

    @executor.handler
    def stuck():
        print("started")
        release.wait(60)

    executor.start()
    run = start_and_kill(on, "stuck")
    where = on.wait_for_log(run, "It keeps its slot").partition("It is at:\n")[2]
    assert where.splitlines()[1].strip() == "release.wait(60)"
    wait_for(lambda: f"run {run} of job 'stuck' was interrupted, but is stuck" in caplog.text)
    assert on.ending(on.trigger("quick"))[0] == "succeeded"
    assert on.run(run)["state"] == "running"
    release.set()
    assert on.ending(run)[0] == "killed"


def test_a_handler_that_heeds_a_kill_is_killed_and_one_that_finishes_succeeds(make_executor, on):
    executor = make_executor()

    @executor.handler
    def heeding(run):
        print("started")
        wait_for(lambda: run.cancelled)
        return "half done"

    @executor.handler
    def finishing(run):
        print("started")
        wait_for(lambda: run.stop_requested)  # Unlike `cancelled`, this does not count as heeding.
        return "all done"

    executor.start()
    heeded, finished = (start_and_kill(on, handler) for handler in ("heeding", "finishing"))
    assert on.ending(heeded)[0] == "killed"
    assert on.ending(finished) == ("succeeded", "It was told to stop, but ran to its end. all done")
    assert [on.run(run)["result"] for run in (heeded, finished)] == ["half done", "all done"]


def test_a_handler_that_finishes_after_its_timeout_says_so_and_keeps_its_result(make_executor, on):
    executor = make_executor()
    executor.handler("slow")(lambda run: wait_for(lambda: run.stop_requested) and "all done")
    executor.start()
    run = on.trigger("slow", timeout=1)
    message = "Timed out after 1 s. It ran to its end all the same. all done"
    assert (*on.ending(run), on.run(run)["result"]) == ("timed_out", message, "all done")
