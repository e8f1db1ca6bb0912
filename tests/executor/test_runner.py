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


class ProtocolDriver:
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
    async def with_driver(scenario, slots):
        driver = ProtocolDriver(slots)
        try:
            await asyncio.wait_for(scenario(driver), 30)
        finally:
            driver.release.set()
            driver.launcher.close()

    return lambda scenario, slots=1: asyncio.run(with_driver(scenario, slots))


def test_a_resend_never_runs_twice_while_running_or_afterwards(run_scenario):
    async def scenario(driver):
        assert driver.offer(1) and driver.offer(1)
        driver.release.set()
        await driver.outcomes(1)
        assert driver.offer(1) and driver.offer(2)
        await driver.outcomes(2)
        assert driver.ran == [1, 2]

    run_scenario(scenario)


def test_runs_that_share_an_id_after_a_restore_share_nothing_else(run_scenario):
    async def scenario(driver):
        assert driver.offer(1, claim=10, params="old") and driver.offer(1, claim=20, params="newer")
        driver.stop(1, claim=20)
        assert await driver.outcomes(1) == [(1, "killed", 20)]
        driver.stop(1, claim=30)
        assert driver.offer(1, claim=30) and driver.offer(1, claim=40, params="newest")
        driver.release.set()
        assert sorted((await driver.outcomes(4))[1:]) == [
            (1, "killed", 30),
            (1, "succeeded", 10),
            (1, "succeeded", 40),
        ]
        logs = sorted((chunk.claim, chunk.text) for chunk in driver.logs)
        assert logs == [(10, "old"), (20, "newer"), (40, "newest")]
        assert {(each.claim, each.done) for each in driver.progress} == {(10, 3), (20, 5), (40, 6)}

    run_scenario(scenario, slots=2)


def test_a_stop_without_a_claim_ends_every_run_with_that_id(run_scenario):
    async def scenario(driver):
        assert driver.offer(1, claim=10) and driver.offer(1, claim=20)
        driver.stop(1)
        assert sorted(await driver.outcomes(2)) == [(1, "killed", 10), (1, "killed", 20)]
        driver.stop(1)
        assert driver.runner.unacknowledged() == []

    run_scenario(scenario)


def test_only_a_run_sent_ahead_waits_for_a_slot(run_scenario):
    async def scenario(driver):
        ahead, first, second = (Assignment(n, 1, 1, "wait", 0, ahead=n == 1) for n in (1, 2, 3))
        assert driver.runner.accept(Work("", [ahead, first, second])) == [second]
        assert driver.runner.unacknowledged() == [first.key, ahead.key]

    run_scenario(scenario)


@pytest.mark.parametrize(("seconds", "wanted"), [(0, 2000), (2**-7, 62), (0.125, 4), (0.25, 0)])
def test_it_wants_as_many_runs_ahead_as_it_finishes_during_a_refill(
    run_scenario, monkeypatch, seconds, wanted
):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(runner_module, "time", clock)

    async def scenario(driver):
        assert driver.runner.wanted_ahead() == 0
        driver.offer(1)
        clock.now += seconds
        driver.release.set()
        await driver.outcomes(1)
        assert driver.runner.wanted_ahead() == wanted

        # Once long runs have taken every slot, the short ones before them no longer count.
        for run_id in range(2, 6):
            driver.offer(run_id)
        clock.now += 1
        assert driver.runner.wanted_ahead() == 0

    run_scenario(scenario, slots=4)


def test_a_full_executor_hands_back_then_declines_and_answers_a_resend_alike(run_scenario):
    async def scenario(driver):
        assert driver.offer(1) and driver.offer(2, claim=7)
        assert await driver.outcomes(1) == [(2, "returned", 7)]
        assert not driver.offer(3)
        driver.release.set()
        await driver.outcomes(2)

        assert driver.offer(2, claim=7) and not driver.offer(3)
        assert driver.offer(3, claim=2)
        await driver.outcomes(3)
        assert driver.ran == [1, 3]

    run_scenario(scenario)


def test_a_stop_that_overtakes_its_run_is_reported_once_and_the_run_never_starts(run_scenario):
    async def scenario(driver):
        driver.stop(1)
        driver.stop(1)
        driver.offer(1)
        assert await driver.outcomes(1) == [(1, "killed", 0)]
        assert driver.runner.unacknowledged() == driver.ran == []

    run_scenario(scenario)


def test_leaving_hands_back_what_waits_and_still_lists_what_runs(run_scenario):
    async def scenario(driver):
        driver.offer(1)
        driver.offer(2)
        driver.runner.leave()
        assert not driver.offer(3)
        assert driver.runner.unacknowledged() == [(1, 1), (2, 1)]
        assert await driver.outcomes(1) == [(2, "returned", 1)]
        assert driver.runner.unacknowledged() == [(1, 1)]

    run_scenario(scenario)


def test_a_full_outbox_declines_work_and_drops_no_result(run_scenario, monkeypatch):
    monkeypatch.setattr(outbox_module, "MAX_RESULTS", 2)

    async def scenario(driver):
        driver.release.set()
        for run_id in 1, 2:
            assert driver.offer(run_id)
            await driver.runner.idle.wait()
        assert not driver.offer(3)
        assert await driver.outcomes(2) == [(1, "succeeded", 1), (2, "succeeded", 1)]
        assert driver.offer(3, claim=2)

    run_scenario(scenario)
