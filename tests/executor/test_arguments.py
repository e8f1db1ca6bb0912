"""How a handler's arguments are filled: from its params, with the run, or by a decorator."""

import functools
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal, Optional

import httpx
import pydantic
import pytest

from jobroll_executor import Executor, JobrollError, Run
from jobroll_executor.testing import run_handler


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


@pytest.mark.parametrize(
    "annotation",
    [Run | None, Optional[Run], "Run | None", "typing.Optional[jobroll_executor.Run]"],  # noqa: UP045
)
def test_an_optional_run_is_given(annotation):
    def handler(current: annotation = None):
        return current.params

    assert run_handler(handler, "not json").result == "not json"


def test_a_path_is_filled_from_text_and_a_default_of_none_allows_null():
    def handler(folder: Path, note: str = None):  # noqa: RUF013
        return [folder.name, note]

    assert run_handler(handler, {"folder": Path("/srv/in"), "note": None}).result == ["in", None]


def typed_extra(city: str, **days: date):
    return f"{city} {days['since'].year}"


@pytest.mark.parametrize(
    ("function", "params", "result"),
    [
        (lambda city: city, {"city": "Oslo"}, "Oslo"),
        (lambda city, /, days: [city, days], {"city": "Oslo", "days": 2}, ["Oslo", 2]),
        (lambda city, run: [city, run.attempt], {"city": "Oslo"}, ["Oslo", 1]),
        (lambda context: context.attempt, {"city": "Oslo"}, 1),
        (lambda context, city: [context.attempt, city], {"city": "Oslo"}, [1, "Oslo"]),
        (lambda **extra: extra, {"city": "Oslo"}, {"city": "Oslo"}),
        (lambda city, **extra: [city, extra], {"city": "Oslo", "a": 1}, ["Oslo", {"a": 1}]),
        (lambda run, **extra: [run.attempt, extra], {"a": 1}, [1, {"a": 1}]),
        (lambda run, **extra: [run.params, extra], "text", ["text", {}]),
        (typed_extra, {"city": "Oslo", "since": "2027-01-02"}, "Oslo 2027"),
        (functools.partial(lambda city, days: [city, days], "Oslo"), {"days": 2}, ["Oslo", 2]),
    ],
)
def test_a_key_fills_the_argument_of_its_name_and_the_rest_go_to_kwargs(function, params, result):
    assert run_handler(function, params).result == result


def test_an_extra_key_of_the_wrong_type_is_named():
    assert "`$.since`" in run_handler(typed_extra, {"city": "Oslo", "since": 5}).message


def as_keyword(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, connection="db", **kwargs)

    return wrapper


def as_first_argument(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("db", *args, **kwargs)

    return wrapper


def in_async_wrapper(function):
    @functools.wraps(function)
    async def wrapper(*args, **kwargs):
        kwargs.setdefault("connection", "db")
        return function(*args, **kwargs)

    return wrapper


def by_keywords_only(function):
    @functools.wraps(function)
    def wrapper(**kwargs):
        return function(connection="db", **kwargs)

    return wrapper


def annotated(connection: httpx.Client, run: Run, day: date):
    return [connection, run.attempt, day.year]


@pytest.mark.parametrize(
    "supplying", [as_keyword, as_first_argument, in_async_wrapper, by_keywords_only]
)
class TestADecoratorThatSuppliesAnArgument:
    @pytest.mark.parametrize(
        ("function", "params", "result"),
        [
            (lambda connection: connection, "", "db"),
            (lambda connection, run: [connection, run.attempt], "", ["db", 1]),
            (lambda connection, city: [connection, city], {"city": "Oslo"}, ["db", "Oslo"]),
            (annotated, {"day": "2027-01-02"}, ["db", 1, 2027]),
        ],
    )
    def test_the_other_arguments_are_filled(self, supplying, function, params, result):
        assert run_handler(supplying(function), params).result == result

    def test_text_params_are_left_to_a_handler_that_takes_the_run(self, supplying):
        handler = supplying(lambda connection, run: [connection, run.params])
        assert run_handler(handler, "not json").result == ["db", "not json"]

    def test_params_that_omit_another_fail_for_good(self, supplying):
        outcome = run_handler(supplying(annotated))
        assert (outcome.state, outcome.retry) == ("failed", False)
        assert "'day'" in outcome.message


def test_a_decorator_that_supplies_nothing_leaves_the_first_argument_to_the_run():
    def handler(context):
        return context.attempt

    @functools.wraps(handler)
    def passing_on(*args, **kwargs):
        return handler(*args, **kwargs)

    @functools.wraps(annotated)
    def with_own_signature(context):
        return annotated("db", context, date(2027, 1, 2))

    assert run_handler(passing_on).result == 1
    assert run_handler(with_own_signature).result == ["db", 1, 2027]


def test_a_decorator_that_takes_only_keywords_gets_even_the_first_argument_as_one():
    handler = by_keywords_only(lambda city, *rest, connection, **extra: [city, connection, extra])
    assert run_handler(handler, {"city": "Oslo", "a": 1}).result == ["Oslo", "db", {"a": 1}]


def test_declared_params_that_do_not_fit_stop_the_start():
    executor = Executor("billing")
    executor.handler(every=60, params={"regoin": "eu"})(report)
    with pytest.raises(JobrollError, match=r"Job 'report' could never run.*`regoin`"):
        executor.prepare()
