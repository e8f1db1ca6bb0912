"""What a handler's return value, its exception and its middleware make of its run."""

import asyncio
import functools
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy
import pydantic
import pytest

from jobroll_executor import Executor, Fail, JobrollError, Retry, Run
from jobroll_executor.testing import run_handler
from jobroll_executor.wire import MESSAGE_LIMIT, RESULT_LIMIT


def raising(error):
    def handler():
        raise error

    return handler


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, ""),
        ("done", "done"),
        (0, "0"),
        ({"day": date(2027, 1, 2), "城市": 1}, '{"day": "2027-01-02", "城市": 1}'),
        ("a\0b\ud800c", "a?b?c"),
        pytest.param("中" * 60_000, "中" * (MESSAGE_LIMIT - 3) + "...", id="too long"),
    ],
)
def test_what_a_handler_returns_is_the_message(value, message):
    outcome = run_handler(lambda: value)
    assert (outcome.state, outcome.message) == ("succeeded", message)


def test_an_exception_is_the_message_and_its_traceback_starts_in_the_handler():
    outcome = run_handler(raising(KeyError("CHF")))
    assert (outcome.state, outcome.message, outcome.retry) == ("failed", "KeyError: 'CHF'", True)
    assert outcome.log.splitlines()[1].startswith(f'  File "{__file__}"')


@pytest.mark.parametrize(
    ("error", "message", "retry", "after"),
    [
        (Fail("no such account"), "no such account", False, None),
        (Retry("rate limited", after=timedelta(minutes=1)), "rate limited", True, 60),
        (Retry(), "The handler asked for a retry.", True, None),
    ],
)
def test_fail_and_retry_steer_the_next_attempt(error, message, retry, after):
    outcome = run_handler(raising(error))
    assert outcome.state == "failed"
    assert (outcome.message, outcome.retry, outcome.retry_after) == (message, retry, after)


@pytest.mark.parametrize(("code", "state"), [(0, "succeeded"), (2, "failed")])
def test_sys_exit_ends_only_the_run(code, state):
    assert run_handler(lambda: sys.exit(code)).state == state


def test_an_async_handler_is_awaited_even_behind_a_plain_decorator():
    async def double(n: int):
        await asyncio.sleep(0)
        return n * 2

    @functools.wraps(double)
    def decorated(*args, **kwargs):
        return double(*args, **kwargs)

    assert run_handler(double, {"n": 2}).message == "4"
    assert run_handler(decorated, {"n": 3}).message == "6"


def test_the_run_carries_what_the_test_gives_it():
    due = datetime(2027, 3, 1, 2, tzinfo=ZoneInfo("Asia/Shanghai"))

    def handler(run):
        run.progress(3, 4)
        return [run.params, str(run.scheduled_at), run.attempt, run.shard_index, run.cancelled]

    outcome = run_handler(handler, "x", scheduled_at=due, attempt=2, shard_index=1, cancelled=True)
    assert outcome.message == '["x", "2027-03-01 02:00:00+08:00", 2, 1, true]'
    assert outcome.progress == (3, 4)


def test_the_context_surrounds_the_handler_and_sees_its_exception():
    seen = []

    @contextmanager
    def transaction():
        try:
            yield
        except KeyError:
            seen.append("rolled back")
            raise

    assert run_handler(raising(KeyError()), context=transaction).message == "KeyError"
    assert seen == ["rolled back"]


@dataclass
class Receipt:
    total: Decimal
    day: date


class Account(pydantic.BaseModel):
    id: int


@pytest.mark.parametrize(
    ("value", "result"),
    [
        ("done", "done"),
        (False, False),
        (Receipt(Decimal("1.50"), date(2027, 1, 2)), {"total": "1.50", "day": "2027-01-02"}),
        ([Account(id=7), (1, 2), {3}, Path("a")], [{"id": 7}, [1, 2], [3], "a"]),
        ({"mean": numpy.float64(1.5), "rows": numpy.arange(2)}, {"mean": 1.5, "rows": [0, 1]}),
    ],
)
def test_what_a_handler_returns_is_its_result_as_json(value, result):
    assert run_handler(lambda: value).result == result


def test_a_result_too_long_for_the_message_is_whole_and_the_message_is_no_broken_json():
    rows = {str(number): "x" * 100 for number in range(5000)}
    outcome = run_handler(lambda: rows)
    assert outcome.result == rows
    assert outcome.message == "Returned 548,891 bytes of JSON, which are in the run's result."


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        pytest.param(["x" * RESULT_LIMIT], "over the limit of 1,048,576", id="too large"),
        ({(1, 2): 3}, "it is not JSON"),
        ({"lock": threading.Lock()}, "a lock has no form in JSON"),
    ],
)
def test_a_result_that_cannot_be_kept_is_named_and_the_run_still_succeeds(value, cause):
    outcome = run_handler(lambda: value)
    assert (outcome.state, outcome.result) == ("succeeded", None)
    assert outcome.message.startswith("Its result was not kept")
    assert cause in outcome.message


def test_a_coroutine_that_an_async_wrapper_forgot_to_await_still_runs():
    async def work():
        return "ran"

    async def forgetful():
        return work()

    assert run_handler(forgetful).result == "ran"


def test_a_generator_behind_a_decorator_fails_and_says_why():
    def plain():
        yield

    async def asynchronous():
        yield

    for function in plain, asynchronous:
        outcome = run_handler(lambda function=function: function())
        assert (outcome.state, outcome.retry) == ("failed", False)
        assert "returned a generator" in outcome.message


def test_a_map_that_nothing_has_iterated_over_fails_and_says_why():
    outcome = run_handler(lambda: map(print, ["never printed"]))
    assert (outcome.state, "returned a map" in outcome.message) == ("failed", True)


def recorder(events, name):
    @contextmanager
    def record(run=None):
        events.append(f"{name} for {run.job_name}" if run else name)
        try:
            yield
        except KeyError:
            events.append(f"{name} saw the error")
            raise

    return record


@pytest.mark.parametrize("is_async", [False, True])
def test_the_context_and_then_each_middleware_surround_the_handler(is_async):
    async def coroutine():
        raise KeyError

    events = []
    middleware = [recorder(events, "outer"), recorder(events, "inner")]
    executor = Executor("billing", context=recorder(events, "context"), middleware=middleware)
    handler = executor.handler("sync", name="sync-eu")(coroutine if is_async else raising(KeyError))
    assert run_handler(handler).message == "KeyError"
    assert events == [
        *["context", "outer for sync-eu", "inner for sync-eu"],
        *["inner saw the error", "outer saw the error", "context saw the error"],
    ]


def test_async_middleware_surrounds_an_async_handler_and_is_refused_for_a_plain_one():
    @asynccontextmanager
    async def transaction(run):
        yield
        raise ConnectionError("the commit failed")

    async def coroutine(): ...

    executor = Executor("billing", middleware=[transaction])
    assert run_handler(executor.handler(coroutine)).message == "ConnectionError: the commit failed"
    assert "the handler is not async" in run_handler(executor.handler("plain")(lambda: 1)).message


def test_run_handler_uses_the_lifespan_and_the_jobs_declared_params_and_zone():
    shared, noon = {}, datetime(2027, 3, 1, 12, tzinfo=UTC)

    @asynccontextmanager
    async def lifespan(executor):
        shared["app"] = executor.app
        yield
        shared.clear()

    executor = Executor("billing", lifespan=lifespan)

    @executor.handler("sync", name="sync-eu", params={"region": "eu"}, timezone="Europe/Zurich")
    @executor.handler("sync", name="sync-jp", params={"region": "jp"}, timezone="Asia/Tokyo")
    def sync(run: Run, region: str):
        return f"{shared['app']} {run.job_name} {region} {run.scheduled_at:%H}"

    assert run_handler(sync, scheduled_at=noon).result == "billing sync-eu eu 13"
    assert run_handler(sync, job="sync-jp", scheduled_at=noon).result == "billing sync-jp jp 21"
    assert run_handler(sync, {"region": "x"}, scheduled_at=noon).result == "billing sync-eu x 13"
    assert shared == {}
    with pytest.raises(JobrollError, match=r"no job 'sync-us'\. It declares: sync-eu, sync-jp"):
        run_handler(sync, job="sync-us")
