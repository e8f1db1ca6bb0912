"""The event loop that async handlers share, and the lifespan that is opened on it."""

import asyncio
import threading
from contextlib import asynccontextmanager

import httpx
import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine

from harness.waiting import wait_for


def test_a_client_and_an_engine_serve_every_run_even_after_a_restart(
    make_executor, on, admin, tmp_path
):
    executor, http = make_executor(), httpx.AsyncClient(trust_env=False)
    engine = create_async_engine(f"sqlite+aiosqlite:///{tmp_path}/db", pool_size=1, max_overflow=0)

    @executor.handler
    async def check():
        async with engine.connect() as connection:
            status = (await http.get(f"{admin.url}/healthz")).status_code
            return await connection.scalar(text("SELECT :status"), {"status": status})

    @executor.handler
    async def close():
        await http.aclose()
        await engine.dispose()

    executor.handler("behind_plain_wrapper")(lambda: check())
    for _ in range(2):
        with executor:
            runs = [on.trigger(name) for name in ["check", "behind_plain_wrapper"] * 2]
            assert [on.ending(run) for run in runs] == [("succeeded", "200")] * 4
    with executor:
        assert on.ending(on.trigger("close"))[0] == "succeeded"


def test_a_handler_that_blocks_the_loop_is_named_and_delays_no_plain_run(make_executor, on, caplog):
    executor, release = make_executor(), threading.Event()
    executor.handler("plain")(lambda: None)

    async def helper():
        release.wait(60)

    @executor.handler
    async def careless():
        await asyncio.gather(helper())

    executor.start()
    log = on.wait_for_log(run := on.trigger("careless"), "Handler 'careless' is blocking")
    assert "own_loop=True" in log and "release.wait(60)" in log
    wait_for(lambda: "Handler 'careless' is blocking" in caplog.text)
    assert on.ending(on.trigger("plain"))[0] == "succeeded"
    release.set()
    assert on.ending(run)[0] == "succeeded"


def test_the_lifespan_is_open_on_the_handlers_loop_until_the_last_run_ends(make_executor, on):
    events = []

    @asynccontextmanager
    async def lifespan():
        events.append(("opened", asyncio.get_running_loop()))
        yield
        events.append(("closed", asyncio.get_running_loop()))

    executor = make_executor(lifespan=lifespan)

    @executor.handler
    async def work():
        try:
            print("started")
            await asyncio.sleep(600)
        finally:
            events.append(("ran", asyncio.get_running_loop()))

    with executor:
        on.wait_for_log(on.trigger("work"), "started")
    assert [event for event, _ in events] == ["opened", "ran", "closed"]
    assert len({loop for _, loop in events}) == 1


def test_a_lifespan_that_cannot_open_stops_the_start(make_executor, on):
    @asynccontextmanager
    async def lifespan():
        raise ConnectionError("no database")
        yield

    with pytest.raises(ConnectionError, match="no database"):
        make_executor(lifespan=lifespan).start()
    assert on.executors() == []


def test_a_lifespan_that_fails_later_is_logged_at_once(make_executor, caplog):
    async def refresh():
        raise ConnectionError("the cache is gone")

    @asynccontextmanager
    async def lifespan():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(refresh())
            yield

    with make_executor(lifespan=lifespan):
        wait_for(lambda: "The lifespan ended with an error" in caplog.text)
        assert "the cache is gone" in caplog.text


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
    async def sleep():
        print(id(asyncio.get_running_loop()))
        await asyncio.sleep(600)

    def kill_it(loop):
        on.wait_for_log(run := on.trigger("sleep"), str(id(loop)))
        on.kill(run)
        return on.ending(run)

    async def application():
        async with executor:
            return await asyncio.to_thread(kill_it, asyncio.get_running_loop())

    assert asyncio.run(application())[0] == "killed"
