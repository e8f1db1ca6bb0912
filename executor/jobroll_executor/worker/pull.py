"""Fetches work by long poll, for an executor that the admin cannot reach."""

import asyncio

from jobroll_executor.calls.link import Link
from jobroll_executor.errors import JobrollError
from jobroll_executor.wire import ANY_CLAIM, Assignment, Pull, Result, RunKey, Work
from jobroll_executor.worker.heartbeat import Heartbeat
from jobroll_executor.worker.outbox import Outbox
from jobroll_executor.worker.runner import Runner

WAIT_SECONDS = 10
REPEATED_OFFER_SECONDS = 1


class Puller:
    def __init__(
        self,
        link: Link,
        runner: Runner,
        outbox: Outbox,
        heartbeat: Heartbeat,
        app: str,
        boot_id: str,
    ) -> None:
        self._link = link
        self._runner = runner
        self._outbox = outbox
        self._heartbeat = heartbeat
        self._app = app
        self._boot_id = boot_id
        self._stopping: set[RunKey] = set()
        self._last_offer: list[Assignment] = []

    async def poll(self) -> None:
        await self._heartbeat.registered.wait()
        if not self._link.is_jobroll:
            raise JobrollError("pull=True needs a Jobroll admin, and this one is XXL-JOB.")
        runs = self._runner.unacknowledged()
        address = self._heartbeat.address
        pull = Pull(self._app, address, self._boot_id, runs, self._stopping_ids(runs), WAIT_SECONDS)
        answer = await self._link.call("/api/jobroll/pull", Work, pull, wait=WAIT_SECONDS)
        work = answer.body
        self._stopping.update(stop.key for stop in work.stops)
        for declined in self._runner.accept(work):
            self._outbox.add(Result(declined.id, "returned", claim=declined.claim))
        # An admin restored from a backup may keep offering a run that is long over here.
        is_repeat = work.runs and work.runs == self._last_offer
        self._last_offer = work.runs
        await asyncio.sleep(REPEATED_OFFER_SECONDS if is_repeat else answer.retry_after)

    def _stopping_ids(self, runs: list[RunKey]) -> list[int]:
        """Of two runs with one id, only the later claim can be a run that the admin still knows."""
        latest = dict(sorted(runs))
        self._stopping = {
            (run_id, claim)
            for run_id, claim in self._stopping
            if run_id in latest and claim in (ANY_CLAIM, latest[run_id])
        }
        return sorted({run_id for run_id, _ in self._stopping})
