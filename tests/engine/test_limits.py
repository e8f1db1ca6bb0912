"""The concurrency and rate of jobs and pools."""

from collections import Counter

import pytest

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.errors import Conflict, Invalid
from jobroll_admin.model.spec import parse_pool
from jobroll_admin.services.jobs import pools
from jobroll_admin.services.jobs.editor import edit_jobs
from tests.support.world import APP


@pytest.mark.parametrize("details", [{"boot": "boot", "slots": 50}, {}], ids=["ours", "xxl-job"])
def test_concurrency_counts_shards_on_all_nodes_and_a_lost_run_gives_its_place_back(world, details):
    world.join(1, 2, 3, **details)
    job = world.job(every=60, shards=5, concurrency=2)
    first, second = world.step(60)
    world.dispatcher = world.new_dispatcher()
    assert world.step(1) == []
    assert "limit of 2 at once" in str(world.get_job(job).waiting_for)
    world.lose(first)
    assert len(world.step()) == 1
    world.finish(second)
    assert len(world.step()) == 1


@pytest.mark.parametrize("where", ["job", "pool"])
@pytest.mark.parametrize(("rate", "most", "seconds"), [("20/s", 20, 1), (" 7 / Min", 7, 60)])
def test_no_period_holds_more_starts_than_the_rate(world, where, rate, most, seconds):
    world.join(boot="boot", slots=1000)
    fields = {"rate": rate} if where == "job" else {"pool": world.pool(rate=rate)}
    job = world.job(overlap="allow", **fields)
    world.enqueue(job, 3 * most)
    began, starts = world.time, []
    while len(starts) < 3 * most:
        world.dispatcher = world.new_dispatcher()
        starts += [run.started_at for run in world.step(seconds / 10, answer="accepted")]
    assert all(b - a > seconds * 1000 for a, b in zip(starts, starts[most:], strict=False))
    assert starts[-1] - began < 3.2 * seconds * 1000


def test_a_pool_goes_by_priority_then_by_turns_and_holds_up_no_other_job(world):
    world.join(boot="boot", slots=10)
    pool = world.pool(concurrency=1)
    flood, few = (world.job(name, overlap="allow", pool=pool) for name in ("flood", "few"))
    urgent = world.job("urgent", overlap="allow", pool=pool, priority=1)
    world.enqueue(flood, 50)
    [running] = world.step()
    world.enqueue(few, 3), world.enqueue(urgent, 2)
    outside = world.job("outside", priority=-5)
    assert world.run(world.start(outside)).state == "running"
    order = []
    for _ in range(8):
        world.finish(running)
        [running] = world.step()
        order.append(running.job_id)
    assert order[:2] == [urgent, urgent]
    assert Counter(order[2:]) == {flood: 3, few: 3}
    [listed] = pools.list_pools(world.ctx, SYSTEM)
    assert (listed.running, listed.queued, listed.jobs) == (1, 46, 3)
    world.pool(concurrency=4)
    assert len(world.step()) == 3


def test_a_job_names_only_a_pool_that_exists_and_one_in_use_stays(world):
    with pytest.raises(Invalid, match="has no pool mail"):
        world.job(pool="mail")
    world.job(pool=world.pool("mail"))
    with pytest.raises(Conflict, match="job is in the pool mail"):
        pools.delete_pool(world.ctx, SYSTEM, APP, "mail")


def test_an_edit_of_a_pool_lasts_until_the_code_changes_it(world):
    def start_worker(**limits):
        spec = parse_pool({"app": APP, "name": "pool"} | limits)
        edit_jobs(world.ctx, SYSTEM, lambda editor: pools.declare_pools(editor, [spec]))
        return pools.list_pools(world.ctx, SYSTEM)[0].concurrency

    assert start_worker(concurrency=20) == 20
    world.pool(concurrency=2)
    assert start_worker(concurrency=20) == 2
    assert start_worker(concurrency=30) == 30
