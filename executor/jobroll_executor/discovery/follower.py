"""Keeps a replica current: one full fetch, then long polls for what changed."""

import asyncio
import logging
import math
import time
from collections.abc import Callable

from jobroll_executor.background import log, repeat, wait_for
from jobroll_executor.calls.link import REPLY_SECONDS, Link
from jobroll_executor.credentials import AdminAccess
from jobroll_executor.discovery.replica import Change, Delta, Replica, Snapshot
from jobroll_executor.errors import AdminError, JobrollError

WAIT_SECONDS = 10


class Follower:
    def __init__(
        self, replica: Replica, app: str | None, on_change: Callable[[Change], object] | None
    ) -> None:
        self._replica = replica
        self._scope = {"app": app} if app else {}
        self._on_change = on_change
        self._revision: int | None = None
        self._interrupted = False
        self._tried = asyncio.Event()
        self._refusal: AdminError | None = None
        self.confirmed_at = -math.inf

    async def start(self, access: AdminAccess) -> None:
        """Try once to fill the replica. Only a refusal is an error: an admin may be away."""
        self._link = Link(access, {"Authorization": f"Bearer {access.token}"})
        self._task = asyncio.create_task(repeat("follow the registry", self._step, logging.WARNING))
        # Long enough to get past nodes that hang to one that answers.
        await wait_for(self._tried, REPLY_SECONDS * len(access.urls))
        if self._refusal:
            raise self._refusal

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)
        await self._link.close()

    async def _step(self) -> None:
        try:
            await (self._fetch() if self._revision is None else self._poll(self._revision))
        except AdminError as error:
            self._interrupted = True
            if error.status is not None and not self._tried.is_set():
                self._refusal = error
            raise
        finally:
            self._tried.set()

    async def _fetch(self) -> None:
        snapshot = (await self._link.call("/api/v1/registry", Snapshot, query=self._scope)).body
        changes = self._replica.replace(snapshot)
        if changes is None:
            raise JobrollError("The admin's listing does not match its own hash.")
        self._confirm(snapshot.revision, changes)

    async def _poll(self, since: int) -> None:
        # The admin may come back with another history, which a held poll would hide until it ends.
        wait = 0 if self._interrupted else WAIT_SECONDS
        query = {**self._scope, "since": str(since), "wait": str(wait)}
        try:
            answer = await self._link.call("/api/v1/registry/delta", Delta, query=query, wait=wait)
        except AdminError as error:
            if error.status != 410:
                raise
            self._revision = None
            return
        changes = self._replica.apply(answer.body)
        if changes is None:
            self._revision = None
        else:
            self._confirm(answer.body.revision, changes)
        await asyncio.sleep(answer.retry_after)

    def _confirm(self, revision: int, changes: list[Change]) -> None:
        self._revision, self.confirmed_at = revision, time.monotonic()
        self._interrupted = False
        if self._on_change:
            for change in changes:
                try:
                    self._on_change(change)
                except Exception:
                    log.exception("The registry's on_change callback failed on %s.", change)
