"""Tasks and pipelines with no admin: the checks at the call, the types, and the test kit."""

import asyncio
import dataclasses
import pickle
import subprocess
import sys
import threading
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pydantic
import pytest

from jobroll_executor import Executor, JobrollError, Pool, Run, Snooze, TaskFailed
from jobroll_executor.errors import BadArguments
from jobroll_executor.testing import capture_tasks, run_handler

executor = Executor("shop")


@dataclasses.dataclass
class Receipt:
    order: int
    sent_on: date


@executor.task(retries=5, pool=Pool("mail", concurrency=20, rate="100/s"))
def remind(order: int, note: str = "", on: date = date(2027, 1, 31)) -> Receipt:
    """Reminds."""
    if order < 0:
        raise KeyError(order)
    return Receipt(order, on)


@executor.task
async def chase(run: Run, orders: list[int], again: bool = False) -> int:
    remind.enqueue_many({"order": order} for order in orders)
    if again:
        chase.enqueue([0])
        chase.using(delay=60).enqueue([], again=True)
    return run.id


@pytest.fixture
def tasks():
    with capture_tasks() as captured:
        yield captured


def test_a_task_is_still_a_function_and_always_declares_its_job():
    assert remind(7) == Receipt(7, date(2027, 1, 31))
    assert (remind.__name__, remind.__doc__) == ("remind", "Reminds.")
    assert pickle.loads(pickle.dumps(remind)) is remind
    defaults = {"task": True, "overlap": "allow", "retry_lost": 3}
    assert executor.jobs["chase"] == {"name": "chase", "handler": "chase"} | defaults
    assert executor.jobs["remind"]["pool"] == "mail"
    assert run_handler(remind, {"order": 7}).result == {"order": 7, "sent_on": "2027-01-31"}


def test_one_pool_cannot_have_two_limits():
    other = Executor("shop")
    other.task("one", pool=Pool("mail", 1))(print)
    other.task("two", pool="mail")(print)
    with pytest.raises(JobrollError, match="'mail' is given two different limits"):
        other.task("three", pool=Pool("mail", 2))(print)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: remind.enqueue(), "missing required field `order`"),
        (lambda: remind.enqueue("7"), r"Expected `int`, got `str` - at `\$.order`"),
        (lambda: remind.enqueue(7, b"hi"), "note would arrive as base64"),
        (lambda: remind.enqueue(7, order=8), "multiple values"),
        (lambda: remind.enqueue(7, "", None, 4), "too many positional"),
        (lambda: remind.enqueue(order=7, nose=""), "unknown field `nose`"),
        (lambda: remind.enqueue(7, object()), "no form in JSON"),
        (lambda: remind.enqueue(7, "\ud800"), "surrogates"),
        (lambda: remind.enqueue(7, "x" * 65_536), "over the limit of 65,536"),
        (lambda: remind.enqueue_many([7]), "Expected `object`"),
        (lambda: remind.using(delay=-1), "delay must be 0 or more seconds"),
        (lambda: remind.using(delay="3d"), "delay must be 0 or more seconds"),
        (lambda: remind.using(delay=1, run_at=datetime.now(UTC)), "not both"),
        (lambda: remind.using(run_at=datetime.fromisoformat("2027-01-31")), "with a time zone"),
        (lambda: remind.using(priority=101), "from -100 to 100"),
        (lambda: remind.using(key=7), "key must be 1 to 255"),
        (lambda: remind.using(key="k").enqueue_many([{"order": 1}]), "only its first call"),
    ],
)
def test_a_bad_call_is_refused_where_it_is_made(tasks, call, cause):
    with pytest.raises(BadArguments, match=cause):
        call()
    assert tasks.calls == []


def model_task(fields, **config):
    model = pydantic.create_model("Model", __config__=config, **fields)

    def take(value: model): ...

    return model, Executor("models").task(take)


@pytest.mark.parametrize(
    ("kind", "value"),
    [(date, date(2027, 1, 31)), (pydantic.Json[list[int]], "[1]"), (set[str], {"a", "b", "c"})],
)
def test_a_strict_pydantic_model_arrives_as_it_was(tasks, kind, value):
    model, task = model_task({"field": (kind, pydantic.Field(alias="Field"))}, strict=True)
    task.enqueue(model(Field=value))
    assert tasks.calls[0].arguments == {"value": model(Field=value)}


def test_a_pydantic_model_may_have_loose_defaults_and_untyped_values(tasks):
    fields = {"weight": (float, 0), "extra": (dict, {})}
    model, task = model_task(fields)
    task.enqueue(model(extra={"at": (date(2027, 1, 31), Path("a"))}))
    assert tasks.calls[0].arguments == {"value": model(extra={"at": ["2027-01-31", "a"]})}


@pytest.mark.parametrize(
    "field",
    [
        (pydantic.SecretStr, ...),
        (str, pydantic.Field("", exclude=True)),
        (str, pydantic.Field("", serialization_alias="other")),
    ],
)
def test_a_pydantic_model_that_would_lose_a_field_is_refused(tasks, field):
    model, task = model_task({"token": field})
    with pytest.raises(BadArguments, match=r"Model\.token would reach the worker changed"):
        task.enqueue(model(token="hunter2"))


def test_only_an_annotation_asks_for_the_run(tasks):
    other = Executor("shop")
    echo = other.task("echo")(lambda run, /, **more: [run, more])
    assert echo.enqueue(1, self=2).result() == [1, {"self": 2}]
    with pytest.raises(BadArguments, match="missing required field `run`"):
        echo.enqueue()
    with pytest.raises(BadArguments, match="need names"):
        other.task("add")(lambda *numbers: sum(numbers)).enqueue(1, 2)
    handle = chase.enqueue([])
    assert handle.result() == handle.id


def test_an_error_of_enqueue_many_has_the_thousands_that_were_stored(tasks):
    with pytest.raises(BadArguments) as caught:
        remind.enqueue_many({"order": "bad" if n == 2500 else n} for n in range(3000))
    assert [handle.id for handle in caught.value.handles] == [call.id for call in tasks.calls]
    assert len(tasks.calls) == 2000


def test_a_failed_assertion_lists_what_was_enqueued(tasks):
    thread = threading.Thread(target=remind.using(delay=timedelta(3), key="k").enqueue, args=[7])
    thread.start()
    thread.join()
    assert tasks.assert_enqueued(remind, 7, note="").delay == 3 * 86400
    tasks.assert_not_enqueued(chase)
    listing = r"These calls were:\n  remind\(order=7\) with key 'k' due 20.*: queued"
    with pytest.raises(AssertionError, match=rf"remind\(order=8\) was not enqueued. {listing}"):
        tasks.assert_enqueued(remind, order=8)
    with pytest.raises(AssertionError, match=rf"remind\(\) was enqueued. {listing}"):
        tasks.assert_not_enqueued(remind)


def test_captured_calls_obey_keys_cancels_and_priorities(tasks):
    first, keyed = remind.enqueue(1), remind.using(key="k")
    assert keyed.enqueue(2) == keyed.enqueue(3)
    assert (remind.cancel(key="k"), first.cancel(), first.cancel()) == (1, True, False)
    with pytest.raises(TaskFailed, match="Call 1 of remind ended as killed"):
        first.result()
    remind.using(delay=5).enqueue(6), keyed.enqueue(5), remind.using(priority=1).enqueue(4)
    assert [outcome.result["order"] for outcome in tasks.run_all()] == [4, 5, 6]


def test_run_at_once_follows_a_chain_and_leaves_delayed_calls_waiting():
    with capture_tasks(run=True) as tasks:
        assert run_handler(chase, {"orders": [1, -2], "again": True}).state == "succeeded"
        states = [call.state for call in tasks.calls]
        assert states == ["succeeded", "failed", "succeeded", "queued", "succeeded"]
        with pytest.raises(TaskFailed, match="KeyError: -2"):
            remind.handle(2).result()

        async def from_asyncio():
            return await (await remind.aenqueue(7, on=date(2027, 2, 1))).aresult()

        assert asyncio.run(from_asyncio()) == Receipt(7, date(2027, 2, 1))


def test_an_applications_task_reaches_no_admin_from_a_test(tmp_path):
    module = {"__name__": "shop", "__file__": str(tmp_path / "shop.py"), "Executor": Executor}
    exec("task = Executor('shop').task('t')(lambda: None)", module)
    with pytest.raises(JobrollError, match=r"do not reach an admin in a test run.*capture_tasks"):
        module["task"].enqueue()


def test_a_pipelines_step_is_given_its_inputs():
    def step(run: Run):
        interval = run.scheduled_at - run.previous_scheduled_at
        return [run.item, run.results["parse"], run.root_params, interval.days]

    now = datetime.now(UTC)
    outcome = run_handler(
        step,
        item=date(2027, 1, 31),
        results={"parse": (1, 2)},
        root_params={"a": 1},
        scheduled_at=now,
        previous_scheduled_at=now - timedelta(2),
    )
    assert outcome.result == ["2027-01-31", [1, 2], '{"a":1}', 2]


def test_a_snooze_is_no_failure(caplog):
    def wait_for_file():
        raise Snooze(timedelta(minutes=1), "No file yet.")

    outcome = run_handler(wait_for_file)
    assert (outcome.state, outcome.retry_after, outcome.log) == ("snoozed", 60, "")
    assert outcome.message == "Snoozed for 60 s. No file yet."
    assert caplog.records == []


def test_a_result_that_cannot_be_kept_fails_a_task_and_a_mapped_job_may_return_more():
    other = Executor("shop")
    listing = other.handler("listing", cron="@daily")(lambda: ["x" * 2**21])
    outcome = run_handler(other.task("big")(lambda: listing()))
    assert (outcome.state, outcome.retry) == ("failed", False)
    assert (run_handler(listing).state, run_handler(listing).result) == ("succeeded", None)
    other.handler("parse", map_over="listing")(print)
    assert run_handler(listing).result == listing()


TYPED = """
from typing import Any, assert_type
from jobroll_executor import Executor, Handle, Pool, Run

executor = Executor("shop")

@executor.task(retries=5, pool=Pool("mail", concurrency=20))
def remind(order: int, note: str = "") -> bytes: return b""

@executor.task
async def fetch(query: dict[str, Any]) -> int: return 1

@executor.task("named", process=True)
def with_run(run: Run, order: int) -> str: return ""

@executor.task
def anything(value: object) -> str: return ""

@executor.task
async def quiet(order: int) -> None: ...

@executor.task
def maybe() -> int | None: return None

@executor.task
def loose(value: Any, order: int) -> str: return ""

async def use(run: Run) -> None:
    assert_type(remind(7), bytes)
    assert_type(remind.using(delay=3).enqueue(7, note="hi").result(), bytes)
    assert_type(remind.enqueue_many([{"order": 7}]), list[Handle[bytes]])
    assert_type(await fetch({}), int)
    assert_type(await (await fetch.aenqueue({})).aresult(), int)
    assert_type(fetch.enqueue({}), Handle[int])
    assert_type(with_run(run, 7), str)
    assert_type(with_run.enqueue(7), Handle[str])
    assert_type(anything.enqueue(7), Handle[str])
    assert_type(quiet.enqueue(run.item), Handle[None])
    assert_type(maybe.enqueue().result(), int | None)
    loose.enqueue(7, 8)
    remind.enqueue("7")  # wrong
    remind("7")  # wrong
    remind.using(key="k").enqueue(7, nose="")  # wrong
    await fetch.aenqueue()  # wrong
    with_run.enqueue(run, 7)  # wrong
    executor.task(retrys=5)  # wrong
"""


def test_mypy_knows_a_tasks_arguments_and_result(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    source = Path(__file__).parents[2] / "executor"
    # The libraries under the package are left unread, which takes most of the time away.
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\nstrict = True\nmypy_path = {source}\nfollow_imports = silent\n"
        "no_site_packages = True\nignore_missing_imports = True\n"
    )
    command = [sys.executable, "-m", "mypy", "typed.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    flagged = {int(line.split(":")[1]) for line in output.splitlines() if ": error:" in line}
    wrong = {n for n, line in enumerate(TYPED.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, output
