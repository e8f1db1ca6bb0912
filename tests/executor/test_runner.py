"""The executor's side of the protocol, for the orders of events that an admin rarely produces."""

import asyncio
import threading

import pytest

from jobroll_executor.handlers.handler import Handler
from jobroll_executor.wire import Assignment, Stop, Work
from jobroll_executor.worker import outbox as outbox_module
from jobroll_executor.worker.launcher import Launcher
from jobroll_executor.worker.outbox import Outbox
from jobroll_executor.worker.runner import Runner
from jobroll_executor.worker.spool import Spool


class Rig:
    """A runner with one slot, whose one handler waits for `release`."""

    def __init__(self):
        self.release, self.ran, self.results = threading.Event(), [], []
        self.launcher = Launcher({"wait": Handler("wait", self._wait)}, False, None, None)
        self.outbox = Outbox(self._collect, Spool("billing", [], "boot"))
        self.runner = Runner(self.launcher, self.outbox, concurrency=1)

    def _wait(self, run):
        self.ran.append(run.id)
        self.release.wait(30)

    async def _collect(self, report):
        self.results += report.results

    def offer(self, run_id, claim=1, scheduled_at=0):
        """True if the run was taken."""
        return not self.runner.accept(
            Work("", [Assignment(run_id, claim, 1, "wait", scheduled_at)])
        )

    def stop(self, run_id):
        self.runner.accept(Work("", stops=[Stop(run_id, "killed")]))

    async def outcomes(self, count):
        while len(self.results) < count:
            await self.outbox.deliver_next()
        return [(result.id, result.outcome, result.claim) for result in self.results]


@pytest.fixture
def play():
    async def with_rig(scene):
        rig = Rig()
        try:
            await asyncio.wait_for(scene(rig), 30)
        finally:
            rig.release.set()
            rig.launcher.close()

    return lambda scene: asyncio.run(with_rig(scene))


def test_a_resend_never_runs_twice_while_running_or_afterwards(play):
    async def scene(rig):
        assert rig.offer(1) and rig.offer(1)
        rig.release.set()
        await rig.outcomes(1)
        assert rig.offer(1) and rig.offer(1, claim=2) and rig.offer(2)
        await rig.outcomes(2)
        assert rig.ran == [1, 2]

    play(scene)


def test_an_id_that_a_restored_admin_gives_to_another_run_is_run(play):
    async def scene(rig):
        rig.release.set()
        for count, scheduled_at in enumerate([1000, 2000], start=1):
            rig.offer(1, scheduled_at=scheduled_at)
            await rig.outcomes(count)
        assert rig.ran == [1, 1]

    play(scene)


def test_a_full_executor_hands_back_then_declines_and_never_changes_its_mind(play):
    async def scene(rig):
        assert rig.offer(1) and rig.offer(2, claim=7)
        assert await rig.outcomes(1) == [(2, "returned", 7)]
        assert not rig.offer(3)
        rig.release.set()
        await rig.outcomes(2)

        assert rig.offer(2, claim=7) and not rig.offer(3)
        assert rig.offer(3, claim=2)
        await rig.outcomes(3)
        assert rig.ran == [1, 3]

    play(scene)


def test_a_stop_that_overtakes_its_run_is_reported_once_and_the_run_never_starts(play):
    async def scene(rig):
        rig.stop(1)
        rig.stop(1)
        rig.offer(1)
        assert await rig.outcomes(1) == [(1, "killed", 0)]
        assert rig.runner.run_ids() == rig.ran == []

    play(scene)


def test_leaving_hands_back_what_waits_and_still_lists_what_runs(play):
    async def scene(rig):
        rig.offer(1)
        rig.offer(2)
        rig.runner.leave()
        assert not rig.offer(3)
        assert rig.runner.run_ids() == [1, 2]
        assert await rig.outcomes(1) == [(2, "returned", 1)]
        assert rig.runner.run_ids() == [1]

    play(scene)


def test_a_full_outbox_declines_work_and_drops_no_result(play, monkeypatch):
    monkeypatch.setattr(outbox_module, "MOST_RESULTS", 2)

    async def scene(rig):
        rig.release.set()
        for run_id in 1, 2:
            assert rig.offer(run_id)
            await rig.runner.idle.wait()
        assert not rig.offer(3)
        assert await rig.outcomes(2) == [(1, "succeeded", 1), (2, "succeeded", 1)]
        assert rig.offer(3, claim=2)

    play(scene)
