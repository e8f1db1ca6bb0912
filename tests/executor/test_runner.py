"""The executor's side of the protocol, for the orders of events that an admin rarely produces."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from jobroll_executor.handlers.handler import Handler
from jobroll_executor.handlers.loop import HandlerLoop
from jobroll_executor.wire import Assignment, Stop, Work
from jobroll_executor.worker import outbox as outbox_module
from jobroll_executor.worker import runner as runner_module
from jobroll_executor.worker.launcher import Launcher
from jobroll_executor.worker.outbox import Outbox
from jobroll_executor.worker.runner import Runner
from jobroll_executor.worker.spool import Spool


class Rig:
    """A runner whose one handler waits for `release`."""

    def __init__(self, slots):
        self.release, self.ran, self.results = threading.Event(), [], []
        self.logs, self.progress = [], []
        self.launcher = Launcher({"wait": Handler("wait", self._wait)}, False, None, HandlerLoop())
        self.outbox = Outbox(self._collect, Spool("billing", [], "boot"))
        self.runner = Runner(self.launcher, self.outbox, slots)

    def _wait(self, run):
        self.ran.append(run.id)
        print(run.params, end="")
        run.progress(len(run.params), 9)
        while not (self.release.wait(0.005) or run.cancelled):
            pass

    async def _collect(self, report):
        self.results += report.results
        self.logs += report.logs
        self.progress += report.progress

    def offer(self, run_id, claim=1, ahead=True, params=""):
        """True if the run was taken."""
        return not self.runner.accept(
            Work("", [Assignment(run_id, claim, 1, "wait", 0, params, ahead=ahead)])
        )

    def stop(self, run_id, claim=0):
        self.runner.accept(Work("", stops=[Stop(run_id, "killed", claim)]))

    async def outcomes(self, count):
        while len(self.results) < count:
            await self.outbox.deliver_next()
        return [(result.id, result.outcome, result.claim) for result in self.results]


@pytest.fixture
def run_scenario():
    async def with_rig(scenario, slots):
        rig = Rig(slots)
        try:
            await asyncio.wait_for(scenario(rig), 30)
        finally:
            rig.release.set()
            rig.launcher.close()

    return lambda scenario, slots=1: asyncio.run(with_rig(scenario, slots))


def test_a_resend_never_runs_twice_while_running_or_afterwards(run_scenario):
    async def scenario(rig):
        assert rig.offer(1) and rig.offer(1)
        rig.release.set()
        await rig.outcomes(1)
        assert rig.offer(1) and rig.offer(2)
        await rig.outcomes(2)
        assert rig.ran == [1, 2]

    run_scenario(scenario)


def test_runs_that_share_an_id_after_a_restore_share_nothing_else(run_scenario):
    async def scenario(rig):
        assert rig.offer(1, claim=10, params="old") and rig.offer(1, claim=20, params="newer")
        rig.stop(1, claim=20)
        assert await rig.outcomes(1) == [(1, "killed", 20)]
        rig.stop(1, claim=30)
        assert rig.offer(1, claim=30) and rig.offer(1, claim=40, params="newest")
        rig.release.set()
        assert sorted((await rig.outcomes(4))[1:]) == [
            (1, "killed", 30),
            (1, "succeeded", 10),
            (1, "succeeded", 40),
        ]
        logs = sorted((chunk.claim, chunk.text) for chunk in rig.logs)
        assert logs == [(10, "old"), (20, "newer"), (40, "newest")]
        assert {(each.claim, each.done) for each in rig.progress} == {(10, 3), (20, 5), (40, 6)}

    run_scenario(scenario, slots=2)


def test_a_stop_without_a_claim_ends_every_run_with_that_id(run_scenario):
    async def scenario(rig):
        assert rig.offer(1, claim=10) and rig.offer(1, claim=20)
        rig.stop(1)
        assert sorted(await rig.outcomes(2)) == [(1, "killed", 10), (1, "killed", 20)]
        rig.stop(1)
        assert rig.runner.unacknowledged() == []

    run_scenario(scenario)


def test_only_a_run_sent_ahead_waits_for_a_slot(run_scenario):
    async def scenario(rig):
        ahead, first, second = (Assignment(n, 1, 1, "wait", 0, ahead=n == 1) for n in (1, 2, 3))
        assert rig.runner.accept(Work("", [ahead, first, second])) == [second]
        assert rig.runner.unacknowledged() == [first.key, ahead.key]

    run_scenario(scenario)


@pytest.mark.parametrize(("seconds", "wanted"), [(0, 1000), (2**-7, 26), (0.125, 2), (0.25, 0)])
def test_it_wants_as_many_runs_ahead_as_it_finishes_during_a_refill(
    run_scenario, monkeypatch, seconds, wanted
):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(runner_module, "time", clock)

    async def scenario(rig):
        assert rig.runner.wanted_ahead() == 0
        rig.offer(1)
        clock.now += seconds
        rig.release.set()
        await rig.outcomes(1)
        assert rig.runner.wanted_ahead() == wanted

        # Once long runs have taken every slot, the short ones before them no longer count.
        for run_id in range(2, 6):
            rig.offer(run_id)
        clock.now += 1
        assert rig.runner.wanted_ahead() == 0

    run_scenario(scenario, slots=4)


def test_a_full_executor_hands_back_then_declines_and_never_changes_its_mind(run_scenario):
    async def scenario(rig):
        assert rig.offer(1) and rig.offer(2, claim=7)
        assert await rig.outcomes(1) == [(2, "returned", 7)]
        assert not rig.offer(3)
        rig.release.set()
        await rig.outcomes(2)

        assert rig.offer(2, claim=7) and not rig.offer(3)
        assert rig.offer(3, claim=2)
        await rig.outcomes(3)
        assert rig.ran == [1, 3]

    run_scenario(scenario)


def test_a_stop_that_overtakes_its_run_is_reported_once_and_the_run_never_starts(run_scenario):
    async def scenario(rig):
        rig.stop(1)
        rig.stop(1)
        rig.offer(1)
        assert await rig.outcomes(1) == [(1, "killed", 0)]
        assert rig.runner.unacknowledged() == rig.ran == []

    run_scenario(scenario)


def test_leaving_hands_back_what_waits_and_still_lists_what_runs(run_scenario):
    async def scenario(rig):
        rig.offer(1)
        rig.offer(2)
        rig.runner.leave()
        assert not rig.offer(3)
        assert rig.runner.unacknowledged() == [(1, 1), (2, 1)]
        assert await rig.outcomes(1) == [(2, "returned", 1)]
        assert rig.runner.unacknowledged() == [(1, 1)]

    run_scenario(scenario)


def test_a_full_outbox_declines_work_and_drops_no_result(run_scenario, monkeypatch):
    monkeypatch.setattr(outbox_module, "MAX_RESULTS", 2)

    async def scenario(rig):
        rig.release.set()
        for run_id in 1, 2:
            assert rig.offer(run_id)
            await rig.runner.idle.wait()
        assert not rig.offer(3)
        assert await rig.outcomes(2) == [(1, "succeeded", 1), (2, "succeeded", 1)]
        assert rig.offer(3, claim=2)

    run_scenario(scenario)
