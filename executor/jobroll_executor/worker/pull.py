"""Fetches work by long poll, for an executor that the admin cannot reach."""

import asyncio

from jobroll_executor.calls.link import Link
from jobroll_executor.errors import JobrollError
from jobroll_executor.wire import Assignment, Pull, Result, Work
from jobroll_executor.worker.heartbeat import Heartbeat
from jobroll_executor.worker.outbox import Outbox
from jobroll_executor.worker.runner import Runner

WAIT_SECONDS = 10
STUCK_SECONDS = 1


class Puller:
    def __init__(
        self, link: Link, runner: Runner, outbox: Outbox, heartbeat: Heartbeat, app: str, boot: str
    ) -> None:
        self._link = link
        self._runner = runner
        self._outbox = outbox
        self._heartbeat = heartbeat
        self._app = app
        self._boot = boot
        self._stopping: set[int] = set()
        self._last_offer: list[Assignment] = []

    async def poll(self) -> None:
        await self._heartbeat.registered.wait()
        if not self._link.is_jobroll:
            raise JobrollError("pull=True needs a Jobroll admin, and this one is XXL-JOB.")
        runs = self._runner.claims()
        address, stopping = self._heartbeat.address, sorted(self._stopping)
        pull = Pull(self._app, address, self._boot, runs, stopping, WAIT_SECONDS)
        answer = await self._link.call("/api/jobroll/pull", Work, pull, wait=WAIT_SECONDS)
        work = answer.body
        self._stopping.intersection_update(self._runner.run_ids())
        self._stopping.update(stop.id for stop in work.stops)
        for declined in self._runner.accept(work):
            self._outbox.add(Result(declined.id, "returned", claim=declined.claim))
        # An admin restored from a backup may keep offering a run that is long over here.
        stuck = work.runs and work.runs == self._last_offer
        self._last_offer = work.runs
        await asyncio.sleep(STUCK_SECONDS if stuck else answer.retry_after)
