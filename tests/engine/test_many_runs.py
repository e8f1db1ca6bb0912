"""Reading and rerunning the runs of large maps and busy tasks, on every database."""

import json

import pytest

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.runs import maps, values
from jobroll_admin.services.jobs.overview import family_of
from jobroll_admin.services.runs import actions, pipelines, reruns, shards
from jobroll_admin.services.runs.queries import newest_run_id
from jobroll_admin.services.runs.results import preview_results
from tests.engine.test_pipelines import Pipeline


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(reruns, "BATCH", 2)
    monkeypatch.setattr(reruns, "SECONDS", -1)


@pytest.mark.parametrize("large_map", [2, 500])
def test_a_maps_failed_items_are_found_and_rerun_together(world, monkeypatch, large_map):
    monkeypatch.setattr(shards, "LARGE_MAP", large_map)
    monkeypatch.setattr(maps, "PART_ITEMS", 4)
    pipeline = Pipeline(world, retries=1, retry_delay=0, concurrency=4)
    root = world.run(pipeline.begin(list(range(6)))).fire
    family = family_of(world.ctx, SYSTEM, world.get_job(pipeline.list), 5)

    def parse():
        return pipelines.read_steps(world.ctx, SYSTEM, family, root, 10)[pipeline.parse]

    assert (parse().cell.state, parse().started_at) == ("open", None)
    pipeline.work(lambda run: run.shard in (1, 3, 5) or (run.shard, run.attempt) == (0, 1))
    step = parse()
    assert (step.cell.state, step.run.state, step.failure_count) == ("failed", "failed", 3)
    assert [(run.item, run.attempt) for run in step.failures] == [("1", 2), ("3", 2), ("5", 2)]

    first = reruns.rerun_unfinished_shards(world.ctx, SYSTEM, step.run.fire)
    assert (parse().cell.state, parse().failure_count) == ("open", 1)
    assert reruns.rerun_unfinished_shards(world.ctx, SYSTEM, step.run.fire, start=first.next)
    assert [run.item for run in pipeline.work()] == ["1", "3", "5", None]
    assert (parse().cell.state, parse().run.state, parse().failures) == ("succeeded",) * 2 + ([],)


def test_shards_are_ranked_by_the_attempts_that_speak_for_them(world):
    world.join(boot="boot")
    world.trigger(world.job(shards=4, retries=1, retry_delay=60))
    late, fine, killed, running = sorted(world.step(), key=lambda run: run.shard)
    world.lose(late)
    world.finish(late, fine)
    world.finish(killed, outcome="failed")
    retry = actions.kill(world.ctx, SYSTEM, newest_run_id(world.ctx))
    found = shards.most_urgent_shards(world.ctx, SYSTEM, retry.fire, 9)
    assert [run.id for run in found] == [retry.id, running.id, late.id, fine.id]


def test_all_failures_are_rerun_once_however_many_calls_it_takes(world):
    world.join(boot="boot")
    task = world.job(task=True, overlap="allow")
    calls = [world.start(task, params=str(number)) for number in range(6)]
    world.finish(*calls, outcome="failed")
    world.rerun(calls[1])
    world.step()
    up_to, start, rerun = newest_run_id(world.ctx), 0, []
    while start is not None:
        handled, start = reruns.rerun_all_failures(
            world.ctx, SYSTEM, task, up_to=up_to, start=start
        )
        rerun += handled.runs
        world.finish(*world.step(), outcome="failed")
    assert [world.run(id).fire.params for id in rerun] == list("02345")


def test_a_preview_is_the_beginning_of_a_result_of_any_size(world, monkeypatch):
    monkeypatch.setattr(values, "RESULT_LIMIT", 20)
    world.join(boot="boot")
    job, results = (
        world.job(),
        [{"value": json.dumps("中" * n, ensure_ascii=False)} for n in (3, 9, 30)],
    )
    ids = []
    for result in [*results, {"value_dropped": True}, {}]:
        ids.append(world.start(job))
        world.finish(ids[-1], **result)
    found = preview_results(world.ctx, [world.run(id) for id in ids], 5)
    cut = ('"中中中中', True)
    assert [found.get(id) for id in ids] == [('"中中中"', False), cut, cut, (None, False), None]
