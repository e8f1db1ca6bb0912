from concurrent.futures import ThreadPoolExecutor

import pytest

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.services.jobs.editor import set_enabled
from jobroll_admin.services.jobs.queries import list_waits
from jobroll_admin.services.runs import actions


@pytest.fixture(autouse=True)
def _executor(world):
    world.join()


def test_a_load_waits_visibly_for_a_failed_shard_and_its_rerun_releases_it(world):
    extract = world.job("extract", every=3600)
    world.job("clean", after=[extract])
    enrich = world.job("enrich", after=["extract"], shards=3)
    load = world.job("load", after=["clean", "billing/enrich"])
    [root] = world.step(3600)
    world.finish(root)
    *good, bad = world.step(5)
    world.finish(*good)
    world.finish(bad, outcome="failed")
    assert world.step(5) == []
    [wait] = list_waits(world.ctx, world.get_job(load))
    assert (wait.scheduled_at, wait.parents) == (root.scheduled_at, [enrich])
    for run in (bad, good[0], root):
        world.rerun(run.id)
        world.drain()
    assert [(r.state, r.scheduled_at) for r in world.runs(load)] == [
        ("succeeded", root.scheduled_at)
    ]
    assert list_waits(world.ctx, world.get_job(load)) == []


def test_parents_that_finish_at_the_same_instant_fire_their_child_once(world):
    parents = [world.job(name, every=10) for name in "abcd"]
    child = world.job("child", after=parents, overlap="allow")
    with ThreadPoolExecutor() as pool:
        for _ in range(5):
            list(pool.map(world.finish, [r for r in world.step(10) if r.job_id != child]))
    assert len(world.runs(child)) == 5


def test_after_any_fires_once_for_the_first(world):
    child = world.job("child", after_any=[world.job(name, every=10) for name in "ab"])
    first, second = world.step(10)
    world.finish(first)
    assert len(world.runs(child)) == 1
    world.finish(second)
    assert len(world.runs(child)) == 1


def test_roots_meet_only_when_fired_for_the_same_time(world):
    a, b = (world.job(name, cron="0 0 * * *") for name in "ab")
    child = world.job("child", after=[a, b])
    world.trigger(a), world.trigger(b), world.drain()
    assert world.runs(child) == []
    for _ in range(2):
        world.trigger(a, scheduled_at=5000), world.trigger(b, scheduled_at=5000), world.drain()
    assert [run.scheduled_at for run in world.runs(child)] == [5000, 5000]


def test_a_child_with_a_schedule_of_its_own_gets_both_fires(world):
    child = world.job("child", every=10, after=[world.job(every=10)])
    world.time += 10_000
    world.drain()
    assert [run.triggered_by for run in world.runs(child)] == ["schedule", "parents"]


def test_a_paused_child_says_why_it_did_not_run(world):
    parent = world.job()
    child = world.job("child", after=[parent])
    set_enabled(world.ctx, SYSTEM, [child], False)
    world.finish(world.start(parent))
    assert [run.text for run in world.runs(child)] == [
        "Its parents succeeded, but the job is paused."
    ]


@pytest.fixture
def roots(world):
    """Two hourly roots, and their child."""
    a, b = (world.job(name, every=3600) for name in "ab")
    return a, b, world.job("child", after=[a, b])


def redo(world, job_id, run):
    world.backfill(job_id, run.scheduled_at, run.scheduled_at)


def waits(world, job_id):
    return [wait.parents for wait in list_waits(world.ctx, world.get_job(job_id))]


def test_backfilling_the_root_that_failed_releases_the_child_once(world, roots):
    a, _, child = roots
    of_a, of_b = world.step(3600)
    world.finish(of_a, outcome="failed"), world.finish(of_b)
    redo(world, a, of_a), world.drain()
    assert [run.scheduled_at for run in world.runs(child)] == [of_a.scheduled_at]
    world.rerun(of_b.id), world.drain()
    assert (len(world.runs(child)), waits(world, child)) == (1, [])


def test_the_child_follows_each_backfill_of_either_root(world, roots):
    a, b, child = roots
    grandchild = world.job("grandchild", after=[child, a])
    due = world.step(3600)
    world.finish(*due), world.drain()
    for count, root in enumerate([a, b, b, a, a, a, b], 2):
        redo(world, root, due[0]), world.drain()
        assert (len(world.runs(child)), len(world.runs(grandchild))) == (count, count)


def test_the_child_waits_for_a_backfill_of_the_other_root_that_has_not_succeeded(world, roots):
    a, b, child = roots
    due = world.step(3600)
    world.finish(*due), world.drain()
    redo(world, a, due[0]), world.drain()
    redo(world, a, due[0]), redo(world, b, due[0])
    of_a, of_b = world.step()
    world.finish(of_a), world.finish(of_b, outcome="failed")
    assert (len(world.runs(child)), waits(world, child)) == (2, [[b]])
    world.rerun(of_b.id), world.drain()
    assert (len(world.runs(child)), waits(world, child)) == (3, [])


def test_a_slow_root_meets_the_other_roots_backfill(world, roots):
    a, b, child = roots
    of_a, of_b = world.step(3600)
    world.finish(of_a, outcome="failed")
    redo(world, a, of_a), world.drain()
    assert waits(world, child) == [[b]]
    world.finish(of_b)
    assert (len(world.runs(child)), waits(world, child)) == (1, [])


def test_a_backfill_of_a_shared_root_is_awaited_down_every_branch(world):
    root = world.job("root", every=3600)
    long = world.job("long", after=[world.job("between", after=[root])])
    child = world.job("child", after=[root, long])
    [due] = world.step(3600)
    world.finish(due), world.drain()
    redo(world, root, due)
    world.finish(*world.step())
    assert (len(world.runs(child)), waits(world, child)) == (1, [[long]])
    world.drain()
    assert (len(world.runs(child)), waits(world, child)) == (2, [])


def test_each_redo_of_a_day_reaches_the_end_of_a_chain(world):
    extract = world.job("extract", every=3600)
    transform = world.job("transform", after=[extract])
    load = world.job("load", after=[transform])
    [due] = world.step(3600)
    world.finish(due), world.drain()
    world.trigger(transform, scheduled_at=due.scheduled_at), world.drain()
    redo(world, extract, due), world.drain()
    assert [(run.state, run.scheduled_at) for run in world.runs(load)] == [
        ("succeeded", due.scheduled_at)
    ] * 3


def test_a_child_with_no_zone_of_its_own_has_its_roots(world):
    root = world.job("root", cron="30 0 * * *", timezone="Europe/Berlin")
    child = world.job("child", after=[world.job("between", after=[root])])
    chosen = world.job("chosen", after=[root], timezone="UTC")
    adopted = world.job("adopted")
    world.patch(adopted, after=[root])
    world.trigger(root), world.trigger(child), world.drain()
    zones = {
        job: [run.fire.timezone for run in world.runs(job)] for job in (child, adopted, chosen)
    }
    assert zones == {child: ["Europe/Berlin"] * 2, adopted: ["Europe/Berlin"], chosen: ["UTC"]}


@pytest.mark.parametrize("overlap", ["skip", "replace"])
def test_a_backfill_reaches_a_slow_child_for_every_day(world, overlap):
    parent = world.job("parent", cron="0 0 * * *", overlap="allow")
    child = world.job("child", after=[parent], overlap=overlap)
    world.backfill(parent, world.time - 21 * 86_400_000, world.time)
    world.drain()
    assert world.states(child) == ["succeeded"] * 21


def test_children_of_scheduled_fires_obey_overlap_and_cannot_pile_up(world):
    parent = world.job("parent", every=10)
    skipping = world.job("skipping", after=[parent], overlap="skip")
    queueing = world.job("queueing", after=[parent])
    for _ in range(13):
        world.finish(*(run for run in world.step(10) if run.job_id == parent))
    world.step()
    assert world.states(skipping) == ["running"] + ["skipped"] * 12
    assert world.states(queueing) == ["running"] + ["queued"] * 10 + ["skipped"] * 2


def test_a_backfill_that_was_killed_is_not_awaited(world):
    root = world.job("root", every=3600)
    left, right = (world.job(name, after=[root]) for name in ("left", "right"))
    child = world.job("child", after=[left, right])
    [due] = world.step(3600)
    world.finish(due)
    branches = world.step()
    [mistake] = world.backfill(root, due.scheduled_at)
    actions.kill(world.ctx, SYSTEM, mistake)
    world.finish(*branches), world.drain()
    assert world.states(child) == ["succeeded"]
    world.trigger(left, scheduled_at=due.scheduled_at), world.drain()
    assert (world.states(child), waits(world, child)) == (["succeeded"] * 2, [])
