"""Results, maps, redoing part of a pipeline, and the interval that a fire works for."""

import json

import pytest
from msgspec.json import decode

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.errors import Invalid
from jobroll_admin.model.reasons import because
from jobroll_admin.runs import maps, values
from jobroll_admin.services.runs import actions, backfills, inputs, queries, redo
from tests.support.world import millis

DAY = 86_400_000


class Pipeline:
    """list -> parse, which maps over it -> total."""

    def __init__(self, world, **parse):
        world.join(boot="boot", slots=100)
        self.world = world
        self.list = world.job("list", cron="0 2 * * *")
        self.parse = world.job("parse", map_over="list", **parse)
        self.total = world.job("total", after=["parse"])

    def begin(self, items):
        run = self.world.start(self.list, params="root")
        self.world.finish(run, value=json.dumps(items))
        return run

    def work(self, fails=lambda run: False):
        """A list has two items, and an item is doubled. Returns the runs in the order sent."""
        done = []
        while sent := self.world.step():
            for run in sent:
                value = (
                    "[1, 2]"
                    if run.job_id == self.list
                    else json.dumps(json.loads(run.item or "0") * 2)
                )
                self.world.finish(run, outcome="failed" if fails(run) else "succeeded", value=value)
            done += sent
        return done


def results_read_by(world, run):
    found = {}
    for parent in inputs.get_inputs(world.ctx, SYSTEM, run.id, 0).parents:
        read = []
        while len(read) < (1 if parent.count is None else parent.count):
            page = inputs.get_results(world.ctx, SYSTEM, run.id, 0, parent.fire, len(read))
            read += map(decode, page.values)
        found[parent.name] = read[0] if parent.count is None else read
    return found


@pytest.mark.parametrize("length", [0, 1, 7])
def test_a_map_runs_each_item_in_order_and_then_its_child_once(world, monkeypatch, length):
    monkeypatch.setattr(maps, "PART_ITEMS", 3)
    monkeypatch.setattr(values, "PAGE_RESULTS", 2)
    pipeline = Pipeline(world, concurrency=2)
    pipeline.begin(list(range(length)))
    *items, total = pipeline.work()
    assert [(run.shard, run.item) for run in items] == [(n, str(n)) for n in range(length)]
    assert results_read_by(world, total) == {"parse": [2 * n for n in range(length)]}
    assert inputs.get_inputs(world.ctx, SYSTEM, total.id, 0).root_params == "root"
    assert world.get_job(pipeline.parse).queued == 0


def test_a_failed_item_is_retried_and_rerun_alone(world):
    pipeline = Pipeline(world, retries=1, retry_delay=0)
    pipeline.begin([1, 2, 3])
    ran = pipeline.work(fails=lambda run: run.item == "2")
    assert [run.item for run in ran] == ["1", "2", "3", "2"]
    world.rerun(ran[-1])
    again, total = pipeline.work()
    assert (again.item, results_read_by(world, total)) == ("2", {"parse": [2, 4, 6]})


def test_killing_what_is_left_of_a_map_ends_it_and_a_rerun_goes_on(world, monkeypatch):
    monkeypatch.setattr(maps, "PART_ITEMS", 2)
    pipeline = Pipeline(world, concurrency=1)
    pipeline.begin([1, 2, 3, 4, 5])
    [first] = world.step()
    rest = world.runs(pipeline.parse)[-1]
    actions.kill(world.ctx, SYSTEM, rest.id)
    world.finish(first, value="2")
    assert [run.item for run in pipeline.work()] == ["2"]
    world.rerun(rest)
    *items, total = pipeline.work()
    assert [run.attempt for run in items] == [2, 1, 1]
    assert results_read_by(world, total) == {"parse": [2, 4, 6, 8, 10]}


def test_a_pause_lets_a_map_that_has_begun_finish_and_skips_the_next(world, monkeypatch):
    monkeypatch.setattr(maps, "PART_ITEMS", 2)
    pipeline = Pipeline(world, concurrency=1)
    pipeline.begin([1, 2, 3])
    [first] = world.step()
    pipeline.begin([4])
    world.patch(pipeline.parse, enabled=False)
    world.finish(first, value="2")
    assert [run.item for run in pipeline.work()] == ["2", "3", None]
    assert world.states(pipeline.parse).count("skipped") == 1


def test_a_broadcast_to_one_executor_still_gives_a_list(world):
    world.join(boot="boot")
    parent = world.job("parent", route="broadcast")
    world.job("child", after=[parent]), world.job("map", map_over=parent)
    world.finish(world.start(parent), value="[1, 2]")
    child, item = sorted(world.step(), key=lambda run: run.job_id)
    assert (results_read_by(world, child), item.item) == ({"parent": [[1, 2]]}, "[1, 2]")


def test_a_map_that_is_redone_after_its_list_was_pruned_says_so(world):
    pipeline = Pipeline(world, retention_days=30)
    world.patch(pipeline.list, retention_days=1, cron=None)
    pipeline.begin([1])
    item, _ = pipeline.work()
    world.time += 2 * DAY
    pipeline.begin([])
    world.prune()
    [again] = world.rerun(item, downstream=True)
    assert world.run(again).reason == because("items_not_kept").dump()


@pytest.mark.parametrize(
    ("value", "cause"),
    [({"a": 1}, "not return a list"), ([0] * 100_001, "100,001 items"), (["x" * 70_000], "Item 0")],
    ids=["no list", "too many", "too large"],
)
def test_a_map_fails_with_the_cause_if_its_list_will_not_do(world, value, cause):
    pipeline = Pipeline(world, retries=2)
    listed = pipeline.begin(value)
    [failed] = world.runs(pipeline.parse)
    assert (failed.state, cause in failed.text) == ("failed", True)
    world.rerun(listed)
    pipeline.work()
    world.rerun(failed)
    assert [run.item for run in pipeline.work()] == ["1", "2", None]


def test_a_job_that_is_mapped_over_may_return_a_large_list(world):
    pipeline, items = Pipeline(world), ["\u4e2d" * 10_000] * 40
    listed = pipeline.begin(items)
    assert world.sender.requests[0].assignment().result_limit == 16 * 1024 * 1024
    assert json.loads(queries.result_of(world.ctx, world.run(listed))) == items
    assert [json.loads(run.item) for run in world.step()] == items


@pytest.mark.parametrize(
    ("overlap", "ran"), [("queue", "12t34t"), ("skip", "12t"), ("allow", "1234tt")]
)
def test_the_overlap_rule_of_a_map_is_about_whole_fires(world, overlap, ran):
    pipeline = Pipeline(world, overlap=overlap)
    world.trigger(pipeline.parse, params="[1, 2]"), world.trigger(pipeline.parse, params="[3, 4]")
    runs = pipeline.work()
    assert sorted(run.item or "t" for run in runs) == sorted(ran)
    assert (
        len([run for run in runs if run.item and run.id < world.runs(pipeline.total)[0].id])
        == ({"queue": 3, "skip": 2, "allow": 4}[overlap])
    )
    with pytest.raises(Invalid, match="maps over a list"):
        world.trigger(pipeline.parse)


@pytest.mark.parametrize("scheduled_at", [None, 1_000_000], ids=["any time", "a due time"])
def test_a_rerun_with_what_follows_runs_an_uneven_diamond_once(world, scheduled_at):
    world.join(boot="boot")
    root = world.job("root")
    for name, parents in {
        "a": ["root"],
        "b": ["a"],
        "c": ["a"],
        "d": ["c"],
        "e": ["b", "d"],
    }.items():
        world.job(name, after=parents)
    world.job("any", after_any=["b", "d"])
    world.trigger(root, scheduled_at=scheduled_at, params="root")
    a = world.drain()[1]
    assert redo.redo_run(world.ctx, SYSTEM, a.id, dry_run=True).jobs == ["a"]
    shown = redo.redo_run(world.ctx, SYSTEM, a.id, downstream=True, dry_run=True).jobs
    assert world.step() == []
    world.rerun(a, downstream=True)
    again = world.drain()
    assert sorted(world.get_job(run.job_id).spec.name for run in again) == sorted(shown)
    assert (shown[0], len(shown)) == ("a", 6)
    assert results_read_by(world, again[-1]) == {"b": None, "d": None}
    assert inputs.get_inputs(world.ctx, SYSTEM, again[-1].id, 0).root_params == "root"


def test_a_backfill_from_a_step_redoes_the_days_that_failed_and_are_ready(world):
    pipeline, first = Pipeline(world), millis("2030-02-01T02:00Z")
    days = [first + n * DAY for n in range(5)]
    world.backfill(pipeline.list, days[0], days[-1])
    bad = {(pipeline.list, days[0]), (pipeline.parse, days[2]), (pipeline.total, days[3])}
    pipeline.work(fails=lambda run: (run.job_id, run.scheduled_at) in bad)

    def shown(job, **options):
        found = backfills.backfill(
            world.ctx, SYSTEM, job, days[0], days[-1], dry_run=True, **options
        )
        return found.times, found.not_ready, found.jobs

    assert shown(pipeline.list, only_failed=True)[0] == [days[0], days[2], days[3]]
    assert shown(pipeline.parse) == (days[1:], 1, ["parse", "total"])
    assert shown(pipeline.total, only_failed=True) == ([days[3]], 2, ["total"])
    world.backfill(pipeline.parse, days[0], days[-1], only_failed=True)
    ran = pipeline.work()
    totals = [run for run in ran if run.job_id == pipeline.total]
    assert (len(ran), [run.scheduled_at for run in totals]) == (6, days[2:4])
    assert [run.fire.previous_at for run in totals] == days[1:3]
    assert world.get_job(pipeline.parse).failing_run is None


def test_only_failed_covers_the_due_times_that_were_missed(world):
    world.join(boot="boot")
    job, began = world.job(every=3600, misfire="once"), world.time
    world.finish(*world.step(5 * 3600 + 120))
    assert len(world.backfill(job, began - DAY, world.time, only_failed=True)) == 4


@pytest.mark.parametrize("overlap", ["queue", "allow"])
def test_a_parallel_backfill_runs_that_many_days_at_once_in_each_step(world, overlap):
    world.join(boot="boot", slots=100)
    root = world.job("root", every=86400, overlap=overlap)
    child = world.job("child", after=[root], overlap=overlap)
    world.backfill(root, world.time - 20 * DAY, world.time, parallel=3)
    for _ in range(2):
        world.finish(*(sent := [run for run in world.step() if run.job_id == root]))
        assert len(sent) == 3
    world.step()
    assert world.states(child) == ["running"] * 3 + ["queued"] * 3


def test_the_previous_due_time_follows_the_calendar(world):
    world.join(boot="boot")
    world.time = millis("2030-03-28T12:00Z")
    job = world.job(cron="0 9 * * *", timezone="Europe/Berlin", exclude_dates=["2030-03-30"])
    fired = []
    for moment in ("2030-03-29T08:00Z", "2030-03-31T07:00Z"):
        world.time = millis(moment)
        fired += world.drain()
    world.backfill(job, millis("2030-03-29T00:00Z"), world.time)
    expected = [millis("2030-03-28T08:00Z"), millis("2030-03-29T08:00Z")]
    assert [run.fire.previous_at for run in fired + world.drain()] == expected * 2


def test_a_fixed_delay_that_was_put_off_is_brought_forward_by_an_edit(world):
    world.join(boot="boot")
    job = world.job(fixed_delay=60, starts_at="2031-01-01T00:00:00Z")
    world.patch(job, starts_at=None)
    assert len(world.drain()) == 1
    world.patch(job, exclude_dates=["2030-03-04"])
    world.patch(job, exclude_dates=[])
    assert world.get_job(job).next_at == world.time + 60_000
    with pytest.raises(Invalid, match="has a fixed delay"):
        world.backfill(job, world.time)


def test_a_fixed_delay_counts_from_the_end_of_the_last_retry(world):
    world.join(boot="boot")
    job = world.job(fixed_delay=60, retries=1, retry_delay=10)
    [first] = world.step()
    assert world.step(500) == []
    world.finish(first, outcome="failed")
    [retry] = world.step(10)
    world.patch(job, enabled=False), world.patch(job, enabled=True)
    assert world.get_job(job).next_at is None
    world.finish(retry)
    world.finish(world.start(job))
    world.patch(job, fixed_delay=90)
    assert world.get_job(job).next_at == world.time + 90_000
    [second] = world.step(9000)
    assert (second.triggered_by, second.fire.previous_at) == ("schedule", first.scheduled_at)
