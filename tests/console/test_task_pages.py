"""The pages for tasks, pools and pipelines, with no browser."""

import json
import re
from contextlib import closing

import pytest

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.app import create_app
from jobroll_admin.intake import Intake
from jobroll_admin.services.jobs.pools import list_pools
from jobroll_admin.services.runs import actions, reruns
from tests.access.visitors import sign_in
from tests.console.test_pages import text_of
from tests.engine.test_pipelines import DAY, Pipeline
from tests.support.world import APP, World, millis


@pytest.fixture
def world(sqlite_ctx):
    return World(sqlite_ctx)


@pytest.fixture
def client(world):
    with closing(Intake(world.ctx)) as intake:
        yield sign_in(create_app(intake).test_client())


@pytest.fixture
def read(client):
    return lambda path: text_of(client.get(path, follow_redirects=True))


@pytest.fixture
def post(client):
    return lambda path, **form: text_of(client.post(path, data=form, follow_redirects=True))


def test_a_held_task_is_marked_and_what_waits_is_cancelled_a_part_at_a_time(
    world, client, read, post, monkeypatch
):
    monkeypatch.setattr(actions, "CANCEL_BATCH", 2)
    monkeypatch.setattr(actions, "CANCEL_SECONDS", -1)
    task = world.job("mail", task=True, overlap="allow")
    post(f"/jobs/{task}/hold")
    world.enqueue(task, 3)
    world.step(90)
    assert "mail billing Held 0 starts a minute 3 1 min 30 s" in read("/tasks")
    assert all("Held" in read(path) for path in ("/queue", f"/jobs/{task}"))
    assert "mail Held" in read("/jobs?status=held")
    assert "3 queued runs" in read(f"/jobs/{task}/cancel-waiting")

    part = client.post(f"/jobs/{task}/cancel-waiting")
    assert "Cancelled 2 runs. Keep this page open" in text_of(part)
    world.trigger(task)
    rest = dict(re.findall(r'name="(up_to|done)" value="(\d+)"', part.text))
    assert "Cancelled 3 runs." in post(f"/jobs/{task}/cancel-waiting", **rest)
    post(f"/jobs/{task}/release")
    world.join()
    world.drain()
    assert world.states(task) == ["killed"] * 3 + ["succeeded"]


def test_rerunning_all_failures_waits_when_one_is_refused(world, client, post, monkeypatch):
    monkeypatch.setattr(reruns, "BATCH", 1)
    monkeypatch.setattr(reruns, "SECONDS", -1)
    world.join()
    job = world.job(every=60, misfire="skip", grace=1)
    world.step(630)
    world.finish(world.start(job), outcome="failed")

    part = client.post(f"/jobs/{job}/rerun-failures")
    assert "Backfill them." in text_of(part)
    assert "data-continues" not in part.text
    rest = dict(re.findall(r'name="(up_to|start|done)" value="(\d+)"', part.text))
    assert "Queued 1 rerun. Keep this page open" in post(f"/jobs/{job}/rerun-failures", **rest)


def test_a_call_is_made_with_options_found_by_its_key_and_cancelled(world, read, post):
    task = world.job(task=True)
    path = f"/jobs/{task}/trigger"
    for form, says in [
        ({"priority": "101"}, "Priority must be less than or equal to 100"),
        ({"delay": "soon"}, "Delay must be a valid integer"),
        ({"delay": "5", "run_at": "2030-04-01T00:00"}, "Give Delay or Start at, not both."),
    ]:
        assert says in post(path, **form)
    shown = post(path, run_at="2030-04-01T00:00", expires="60", priority="-5", key=" order 7 ")
    assert "Expires 2030-04-01 00:01:00 Key order 7 Priority -5" in shown
    assert "already waiting with that key" in post(path, delay="5", key="order 7")
    post(path, delay=" 5 ")
    assert [run.due_at for run in world.runs()] == [millis("2030-04-01T00:00Z"), world.time + 5000]

    assert "No call has this key" in read(f"/jobs/{task}/calls?key=order")
    assert "Cancel these calls" in read(f"/jobs/{task}/calls?key=order+7")
    assert "Cancelled 1 run." in post(f"/jobs/{task}/calls/cancel", key="order 7")
    assert world.states() == ["killed", "queued"]


def test_a_pool_is_created_edited_beside_someone_else_and_deleted(world, read, post):
    edit, shown = f"/pools/edit?app={APP}&name=a/b", json.dumps({"concurrency": "2", "rate": ""})
    assert "Rate must be a number of starts" in post("/pools/new", app=APP, name="a/b", rate="x")
    assert "0 of 2" in post("/pools/new", app=APP, name="a/b", concurrency="2")
    assert "already a pool a/b" in post("/pools/new", app=APP, name=" a/b ")
    world.pool("a/b", concurrency=3)
    assert "Someone else changed" in post(edit, shown=shown, concurrency="4", rate="")
    post(edit, shown=shown, concurrency="2", rate=" 9/S ")
    assert [(p.concurrency, p.rate) for p in list_pools(world.ctx, SYSTEM)] == [(3, "9/s")]
    assert "Concurrency 2 → 3" in read("/audit")

    job = world.job(pool="a/b")
    assert "job is in the pool a/b" in post(edit.replace("edit", "delete"))
    world.patch(job, pool=None)
    assert "Deleted the pool a/b." in post(edit.replace("edit", "delete"))


def test_a_large_result_is_cut_and_one_that_was_not_kept_says_so(world, client, read):
    world.join(boot="boot")
    job, value = world.job(), json.dumps("x" * 20_000)
    world.finish(large := world.start(job), value=value)
    world.finish(dropped := world.start(job), value_dropped=True)
    assert "x… This is only its beginning." in read(f"/runs/{large}")
    assert client.get(f"/runs/{large}/result.json").text == value
    assert "The result was not kept" in read(f"/runs/{dropped}")
    assert client.get(f"/runs/{dropped}/result.json").status_code == 404


def test_a_step_that_has_succeeded_is_redone_whole_and_only_once(world, read, post):
    pipeline = Pipeline(world)
    pipeline.begin([1, 2])
    item, _, total = pipeline.work()
    redo = f"/fires/{item.fire_id}/redo"
    assert "Item 0 1 Result Download 2" in read(f"/runs/{item.id}")
    assert "All of it runs again" in read(redo)
    assert "The step has changed" in post(redo, whole="0")
    post(redo, whole="1")
    assert "has been redone for this time since" in post(redo, whole="1")
    assert "parse In progress total Not redone yet" in read(f"/fires/{total.fire_id}")
    assert [run.item for run in pipeline.work()] == ["1", "2", None]
    assert "parse Succeeded total Succeeded" in read(f"/fires/{total.fire_id}")


def test_a_later_step_is_backfilled_for_just_the_days_that_were_shown(world, client, read, post):
    pipeline, first = Pipeline(world), millis("2030-03-01T02:00Z")
    world.backfill(pipeline.list, first, first + 2 * DAY)
    pipeline.work(lambda run: run.job_id == pipeline.parse and run.scheduled_at == first + DAY)
    days = {"start": "2030-03-01T00:00Z", "end": "2030-03-04T00:00Z"}
    query, path = "?start={start}&end={end}".format(**days), f"/jobs/{pipeline.parse}/backfill"
    assert "1 time is left out" in read(f"/jobs/{pipeline.total}/backfill{query}")
    assert "parse total Due times 2030-03-02 02:00:00 UTC" in read(f"{path}{query}&only_failed=on")
    assert "Due times at once must be greater" in read(f"{path}{query}&parallel=0")
    assert "now has 1 due times" in post(path, **days, only_failed="on", expected="2")
    assert "Queued 1 fire." in post(path, **days, only_failed="on", expected="1", parallel="2")
    assert {(run.scheduled_at, run.parallel) for run in pipeline.work()} == {(first + DAY, 2)}

    earlier = client.get(f"/jobs/{pipeline.list}?before=2030-03-03T02:00:00Z").text
    assert re.findall(r'title="total · (\S+) \S+ · (\w+)"', earlier) == [
        ("2030-03-01", "Succeeded"),
        ("2030-03-02", "Succeeded"),
    ]
