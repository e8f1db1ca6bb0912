"""Tells the admin that this executor is here, which jobs its code declares, and when it leaves."""

import asyncio
import time
from typing import Any

import msgspec

from jobroll_executor.background import log
from jobroll_executor.calls.link import Link
from jobroll_executor.errors import AdminError
from jobroll_executor.wire import (
    PULL_SCHEME,
    Declaration,
    PoolLimits,
    Presence,
    Registration,
    Reply,
)
from jobroll_executor.worker.options import Options
from jobroll_executor.worker.runner import Runner


class Heartbeat:
    def __init__(
        self,
        link: Link,
        runner: Runner,
        options: Options,
        presence: Presence,
        jobs: list[dict[str, Any]],
        pools: list[PoolLimits],
    ) -> None:
        self._link = link
        self._runner = runner
        self._app, self._program = options.app, options.program
        self._presence = presence
        self._jobs, self._pools = jobs, pools
        self._started = time.monotonic()
        self._declared = False
        self._declaring = asyncio.Lock()
        self._removed = False
        self.address = ""
        self.registered = asyncio.Event()
        self.refused_jobs: str | None = None

    async def beat(self) -> None:
        if self._runner.leaving:
            await self._beat_while_leaving()
            return
        await self._link.tell("/api/registry", self._registration())
        if not self.registered.is_set():
            self.registered.set()
            self._log_start()
        if self._link.is_jobroll and not self._declared:
            async with self._declaring:
                await self._declare()

    async def replace_jobs(self, handlers: list[str], jobs: list[dict[str, Any]]) -> None:
        """Raises, and changes nothing, if the admin finds a mistake. It need not be there."""
        async with self._declaring:
            try:
                await self._send_declaration(jobs, age=0)
            except AdminError as error:
                if error.status in (400, 409):
                    raise
            names = [job["name"] for job in jobs]
            self._presence = msgspec.structs.replace(self._presence, handlers=handlers, jobs=names)
            # Declared again after the next heartbeat, which lets the admin drop the jobs that left.
            self._jobs, self._started, self._declared = jobs, time.monotonic(), False

    async def probe(self) -> None:
        """Once registered, have the admin call back, and say so if it cannot."""
        await self.registered.wait()
        if not self._link.is_jobroll or self.address.startswith(PULL_SCHEME):
            return
        try:
            answer = await self._link.call("/api/jobroll/probe", Reply, self._registration())
            problem = None if answer.body.code == 200 else answer.body.msg
        except AdminError as error:
            problem = str(error) if error.status else None
        if problem and not self._runner.leaving:
            log.error(
                "The admin cannot reach this executor at %s, so no run will arrive. %s "
                "Give Executor an address= that it can reach (and host=, to listen there), "
                "or use pull=True.",
                self.address,
                problem,
            )

    async def _beat_while_leaving(self) -> None:
        if not self._removed:
            await self._link.tell("/api/registryRemove", self._registration())
            self._removed = True
        # This keeps its open runs alive. An XXL-JOB admin would take it for a new registration.
        if self._link.is_jobroll and self._runner.unacknowledged():
            await self._link.tell("/api/registry", self._registration())

    def _registration(self) -> Registration:
        runs = [run_id for run_id, _ in self._runner.unacknowledged()]
        presence = msgspec.structs.replace(self._presence, runs=runs, leaving=self._runner.leaving)
        return Registration("EXECUTOR", self._app, self.address, presence)

    def _log_start(self) -> None:
        log.info(
            "Serving app %s at %s for the admin at %s. Handlers: %s.",
            self._app,
            self.address,
            self._link.url,
            ", ".join(self._presence.handlers) or "none",
        )
        if self._jobs and not self._link.is_jobroll:
            names = ", ".join(self._presence.jobs)
            log.warning("XXL-JOB takes no jobs from code. Create these in its console: %s.", names)

    async def _declare(self) -> None:
        # Sent even with no jobs, so that the admin can stop those that have left the code.
        try:
            await self._send_declaration(self._jobs, time.monotonic() - self._started)
        except AdminError as error:
            if error.status is None:
                raise
            # Offered again with each heartbeat: a missing parent job may yet appear.
            problem = f"The jobs in this worker's code were not saved. {error}"
            if problem != self.refused_jobs:
                log.error("%s", problem)
            self.refused_jobs = problem
        else:
            self._declared, self.refused_jobs = True, None

    async def _send_declaration(self, jobs: list[dict[str, Any]], age: float) -> None:
        declaration = Declaration(
            self._app, jobs, age, self._presence.boot, self._program, self._pools
        )
        await self._link.call("/api/jobroll/declare", Reply, declaration)
