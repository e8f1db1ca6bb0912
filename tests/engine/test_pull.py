from contextlib import closing

import pytest

from jobroll_admin.delivery.pull import PullService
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
