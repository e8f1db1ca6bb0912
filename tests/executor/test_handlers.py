"""What a handler's return value, exception and arguments make of its run."""

import asyncio
import functools
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

import pydantic
import pytest

from jobroll_executor import Fail, JobrollError, Retry, Run
from jobroll_executor.testing import run_handler
from jobroll_executor.wire import MESSAGE_LIMIT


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
class Window:
    days: int


class Account(pydantic.BaseModel):
    id: int


def report(
    region: Literal["eu", "us"],
    run: "Run",
    since: "date | None" = None,
    *,
    window: Window | None = None,
    account: Account = Account(id=0),  # noqa: B008
):
    return f"{region} {run.attempt} {since!r} {window} {account.id}"


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"region": "eu"}, "eu 1 None None 0"),
        (
            {"region": "eu", "window": Window(3), "account": Account(id=7)},
            "eu 1 None Window(days=3) 7",
        ),
        ('\ufeff {"region": "eu"}\r\n', "eu 1 None None 0"),
        (
            {"region": "us", "since": "2027-01-02", "window": {"days": 3}, "account": {"id": 7}},
            "us 1 datetime.date(2027, 1, 2) Window(days=3) 7",
        ),
    ],
)
def test_arguments_are_filled_from_json_params(params, message):
    assert run_handler(report, params).message == message


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ("", "missing required field `region`"),
        ({"region": "mars"}, "`$.region`"),
        ({"region": "eu", "snice": None}, "unknown field `snice`"),
        ({"region": "eu", "account": {"id": "x"}}, "`$.account`"),
        ("region=eu", "JSON is malformed"),
        ([1], "Expected `object`, got `array`"),
    ],
)
def test_params_that_do_not_fit_fail_for_good_and_name_the_cause(params, cause):
    outcome = run_handler(report, params)
    assert (outcome.state, outcome.retry) == ("failed", False)
    assert cause in outcome.message


def test_params_with_no_form_in_json_are_refused_by_type():
    with pytest.raises(JobrollError, match="a function has no form in JSON"):
        run_handler(report, {"region": report})


def test_params_are_left_as_text_when_the_handler_takes_only_the_run():
    assert run_handler(lambda context: context.params, "not json").message == "not json"
