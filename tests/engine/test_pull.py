from contextlib import closing

import pytest

from jobroll_admin.delivery.pull import POLL_SECONDS, PullService
from jobroll_admin.registry.heartbeats import make_beat, store_beats
from jobroll_admin.registry.members import Details
from jobroll_executor.wire import Pull
from tests.support.world import APP


@pytest.fixture
def fetch(world):
    beats = [make_beat("alive", (APP, f"pull://{b}"), Details(boot=b), []) for b in "ab"]
    store_beats(world.ctx.db, beats)
    pulls = PullService(world.ctx.runs)

    def fetch(boot, holding=()):
        work, _ = pulls.serve(Pull(APP, f"pull://{boot}", boot, list(holding), wait=0))
        return [(run.id, run.claim) for run in work.runs]

    with closing(pulls.watch):
        yield fetch


def test_a_run_that_its_executor_never_comes_for_goes_to_another(world, fetch):
    [run] = world.trigger(world.job(route="first"))
    world.step(answer=None)
    assert [each.address for each in world.step(2, answer=None)] == ["pull://b"]
    assert (fetch("a"), [id for id, _ in fetch("b")]) == ([], [run])


def test_a_run_that_was_handed_over_stays_with_that_executor_until_acknowledged(world, fetch):
    [run] = world.trigger(world.job(route="first"))
    world.step(answer=None)
    handed = fetch("a")
    world.step(60, answer=None)
    assert (fetch("b"), fetch("a"), world.run(run).unconfirmed) == ([], handed, True)
    assert (fetch("a", holding=handed), world.run(run).unconfirmed) == ([], False)


def test_runs_are_handed_over_by_priority(world, fetch):
    plain, urgent = (world.job(f"p{n}", route="first", overlap="allow", priority=n) for n in (0, 3))
    runs = [*world.trigger(plain), *world.trigger(urgent), *world.trigger(plain, priority=5)]
    world.step(answer=None)
    assert [id for id, _ in fetch("a")] == runs[::-1]


@pytest.mark.parametrize("where", ["job", "pool"])
def test_a_rate_leaves_time_for_a_run_to_be_fetched_from_another_node(world, fetch, where):
    fields = {"rate": "1/s"} if where == "job" else {"pool": world.pool(rate="1/s")}
    world.enqueue(world.job(overlap="allow", **fields), 2)
    assert len(world.step(answer="accepted")) == 1
    assert world.step(1 + POLL_SECONDS) == []
    assert len(world.step(0.1)) == 1
