"""The parts of a running executor, and the order in which they start and stop.

All of it runs on one event loop that no handler shares, so a handler cannot delay a heartbeat.
"""

import asyncio
import contextlib
import logging
import secrets
import socket
from collections.abc import Coroutine, Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from jobroll_executor.background import log, repeat, wait_for
from jobroll_executor.calls.link import REPLY_SECONDS, Link
from jobroll_executor.credentials import AdminAccess
from jobroll_executor.errors import AdminError, JobrollError
from jobroll_executor.handlers.execution import NOTICE_SECONDS
from jobroll_executor.handlers.handler import Handler, Lifespan
from jobroll_executor.handlers.loop import HandlerLoop
from jobroll_executor.processes.parent import Processes
from jobroll_executor.wire import (
    APP_HEADER,
    PULL_SCHEME,
    TOKEN_HEADER,
    PoolLimits,
    Presence,
    Report,
)
from jobroll_executor.worker.heartbeat import Heartbeat
from jobroll_executor.worker.launcher import Launcher
from jobroll_executor.worker.options import Options, heartbeat_seconds
from jobroll_executor.worker.outbox import Outbox
from jobroll_executor.worker.pull import Puller
from jobroll_executor.worker.reporter import Reporter
from jobroll_executor.worker.runner import Runner
from jobroll_executor.worker.server import Server
from jobroll_executor.worker.spool import Spool, state_folder
from jobroll_executor.worker.xxl.logs import Logs
from jobroll_executor.worker.xxl.routes import Routes

# How long a start or a stop waits for an admin that does not answer.
CONTACT_SECONDS = 3
# At shutdown, how long a handler gets to clean up after it was interrupted.
CLEANUP_SECONDS = 2


@dataclass(frozen=True)
class Setup:
    """What an `Executor` has gathered by the time it starts."""

    options: Options
    access: AdminAccess
    handlers: dict[str, Handler]
    jobs: list[dict[str, Any]]
    pools: list[PoolLimits]
    handler_loop: HandlerLoop
    lifespan: Lifespan | None


class Service:
    def __init__(self, setup: Setup, processes: Processes | None) -> None:
        options, access, handlers, jobs = setup.options, setup.access, setup.handlers, setup.jobs
        app, boot_id = options.app, secrets.token_hex(8)
        self._options, self._access, self._boot_id = options, access, boot_id
        self._handlers, self._handler_loop = handlers, setup.handler_loop
        self._interval = heartbeat_seconds()
        self._link = link = Link(access, {TOKEN_HEADER: access.token, APP_HEADER: app})
        self._reporter = Reporter(link)
        self._outbox = Outbox(self._send_report, Spool(app, access.urls, boot_id))
        self._launcher = Launcher(handlers, options.scripts, processes, setup.handler_loop)
        self._runner = Runner(self._launcher, self._outbox, options.concurrency)
        self._xxl_logs = Logs(state_folder(app, *sorted(access.urls)), link)
        self._xxl = Routes(self._runner, self._launcher, self._outbox, self._xxl_logs)
        self._server = Server(options, access.token, boot_id, self._runner, self._xxl.by_path())
        metadata = {"version": version("jobroll"), "host": socket.gethostname(), **options.metadata}
        names = [job["name"] for job in jobs]
        presence = Presence(
            boot_id, sorted(handlers), names, metadata, options.scripts, slots=options.concurrency
        )
        self.heartbeat = Heartbeat(link, self._runner, options, presence, jobs, setup.pools)
        self._tasks: list[asyncio.Task[None]] = []
        self._first_contact = asyncio.Event()
        self._refused_token: str | None = None
        self.skip_grace = asyncio.Event()
        """Set to end the grace early."""

    @property
    def refusal(self) -> str | None:
        """Why the admin refused this worker's token or jobs at the start, if it did."""
        return self._refused_token or self.heartbeat.refused_jobs

    async def start(self) -> None:
        """Listen, then try once to register. An admin that is away is not an error."""
        with contextlib.suppress(AdminError):  # The heartbeats try again, and say why.
            await self._listen()
        self._spawn(repeat("register", self._beat))
        self._spawn(self.heartbeat.probe())
        self._spawn(repeat("deliver results", self._deliver, logging.WARNING))
        self._spawn(repeat("save undelivered results", self._outbox.save_next))
        self._spawn(repeat("prune logs", self._xxl_logs.prune_next))
        self._spawn(repeat("watch the handlers' loop", self._handler_loop.watch))
        if self._options.pull:
            app = self._options.app
            puller = Puller(
                self._link, self._runner, self._outbox, self.heartbeat, app, self._boot_id
            )
            self._spawn(repeat("fetch work", puller.poll, logging.WARNING))
        await wait_for(self._first_contact, CONTACT_SECONDS)

    async def replace_jobs(
        self, handlers: Mapping[str, Handler], jobs: list[dict[str, Any]]
    ) -> None:
        """Serve these from now on, unless the admin refuses them. Runs that have started go on."""
        await self.heartbeat.replace_jobs(sorted(handlers), jobs)
        # A handler that is no longer offered stays, for any run that is already on its way.
        self._handlers.update(handlers)
        with contextlib.suppress(AdminError):  # The heartbeats try again, and say why.
            await self.heartbeat.beat()

    async def stop(self, exiting: bool) -> None:
        """Deregister, finish within the grace, and leave every result delivered or on disk."""
        self._xxl.leave()
        self._runner.leave()
        # Long enough to get past nodes that hang to one that answers.
        timeout = CONTACT_SECONDS + REPLY_SECONDS * (len(self._access.urls) - 1)
        finishing = asyncio.create_task(self._finish_runs())
        if self.heartbeat.address and not self._refused_token:
            # If this fails, the heartbeats try again for as long as runs remain.
            with contextlib.suppress(AdminError, TimeoutError):
                await asyncio.wait_for(self.heartbeat.beat(), timeout)
        await finishing
        if exiting:
            self._runner.abandon()
        await wait_for(self._outbox.empty, timeout)
        await self.close()

    async def close(self) -> None:
        await self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if count := len(self._outbox.results()):
            try:
                await self._outbox.save()
                log.warning("Saved %d undelivered results for the next start.", count)
            except JobrollError as error:
                log.error("Cannot save %d undelivered results. %s", count, error)
        await self._link.aclose()
        self._launcher.close()

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(asyncio.create_task(coroutine))

    async def _listen(self) -> None:
        if self._options.pull:
            host = quote(socket.gethostname(), safe="")
            self.heartbeat.address = f"{PULL_SCHEME}{host}-{self._boot_id}"
        else:
            self.heartbeat.address = await self._server.listen(self._access.urls)

    async def _beat(self) -> None:
        with self._noting_failure():
            if not self.heartbeat.address:
                await self._listen()
            # Saved results go first, since a new boot id makes the admin call their runs lost.
            await self._outbox.recovered_delivered.wait()
            await self.heartbeat.beat()
        self._refused_token = None
        self._first_contact.set()
        await asyncio.sleep(self._interval)

    async def _deliver(self) -> None:
        with self._noting_failure():
            await self._outbox.deliver_next()

    async def _send_report(self, report: Report) -> None:
        report.ahead = self._runner.wanted_ahead()
        await self._reporter.send(report)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """A failed call ends the start's wait for the admin, and a refused token is remembered."""
        try:
            yield
        except AdminError as error:
            self._first_contact.set()
            if error.status == 401 and not self.heartbeat.registered.is_set():
                self._refused_token = str(error)
            raise

    async def _finish_runs(self) -> None:
        grace = self._options.grace
        if count := len(self._runner.accepted()):
            log.info("Shutting down: %d running, with up to %g s to finish.", count, grace)
        waits = [
            asyncio.create_task(event.wait()) for event in (self._runner.idle, self.skip_grace)
        ]
        await asyncio.wait(waits, timeout=grace, return_when=asyncio.FIRST_COMPLETED)
        for wait in waits:
            wait.cancel()
        for accepted in self._runner.accepted():
            self._runner.stop(
                accepted.assignment.key, "failed", "The worker shut down before the run ended."
            )
        await wait_for(self._runner.idle, NOTICE_SECONDS + CLEANUP_SECONDS)
