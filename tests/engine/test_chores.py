import os
import subprocess
import sys
import threading

import pytest

from harness.faults.processes import wrong_clock
from harness.waiting import wait_for
from jobroll_admin.maintenance import pruner
from jobroll_admin.maintenance.chores import Chores
from tests.support.world import World


@pytest.fixture
def chores():
    made = Chores()
    made.start()
    yield made
    made.stop()


def test_a_chore_sets_its_own_pace_and_is_failing_until_a_pass_works(chores):
    broken, passes = threading.Event(), []

    def run_once():
        passes.append(1 / (not broken.is_set()))
        return 0.01

    chores.add("sweeper", run_once)
    wait_for(lambda: len(passes) > 5)
    broken.set()
    assert wait_for(lambda: chores.problem) == "The sweeper is failing: ZeroDivisionError"
    broken.clear()
    wait_for(lambda: chores.problem is None)


def test_a_chore_that_overruns_is_stuck_and_holds_up_no_other(chores):
    release, passes = threading.Event(), []
    chores.add("notifier", lambda: release.wait() and 60, stuck_after=0.1)
    assert wait_for(lambda: chores.problem) == "The notifier has been stuck for over 0.1 s."
    chores.add("sweeper", lambda: passes.append(1) or 60)
    wait_for(lambda: passes)
    release.set()


SET_BACK = """
import os, threading, time
from jobroll_admin.maintenance.chores import Chores

passes, began = threading.Semaphore(0), time.time()
chores = Chores()
chores.add("sweeper", lambda: passes.release() or 0.05)
chores.start()
passes.acquire()
os.environ["FAKETIME"] = "-1h"
assert time.time() < began
for _ in range(5):
    while not passes.acquire(timeout=0.05):
        chores.follow_clock()
assert chores.problem is None
"""


def test_chores_go_on_when_the_clock_is_set_back():
    env = os.environ | wrong_clock("+0") | {"FAKETIME_NO_CACHE": "1"}
    subprocess.run([sys.executable, "-c", SET_BACK], env=env, check=True, timeout=60)


def test_the_pruner_fails_on_every_pass_while_its_deletes_do(make_ctx, monkeypatch):
    world = World(make_ctx())
    world.join()
    job = world.job()
    for _ in range(2):
        world.finish(world.start(job))
    world.time += 40 * 86_400_000
    monkeypatch.setattr(pruner, "_expiries", lambda ctx: [])
    monkeypatch.setattr(pruner, "_delete_runs", lambda *_: 1 / 0)
    failing = pruner.Pruner(world.ctx)
    for _ in range(3):
        with pytest.raises(ZeroDivisionError):
            failing.run_once()


def test_the_pruner_rests_only_while_it_deletes_faster_than_runs_are_recorded(
    make_ctx, monkeypatch
):
    world = World(make_ctx())
    world.join()
    job = world.job()
    for _ in range(12):
        world.finish(world.start(job))
    world.time += 40 * 86_400_000
    monkeypatch.setattr(pruner, "_expiries", lambda ctx: [])
    monkeypatch.setattr(pruner, "BATCH", 2)
    paced = pruner.Pruner(world.ctx)
    assert paced.run_once() > 0
    for _ in range(4):
        world.trigger(job)
    assert [paced.run_once() > 0 for _ in range(3)] == [False, False, True]

    world.time += 600  # Just after a whole second.
    for _ in range(4):
        world.trigger(job)
    assert paced.run_once() == (pruner.FIRING_MS - 100) / 1000
