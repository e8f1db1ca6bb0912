"""What this process has learned about executors by calling them.

It is kept in memory: another node may well reach an executor that this one cannot.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from jobroll_admin.delivery.transport import CallFailed
from jobroll_admin.errors import Unavailable
from jobroll_admin.model.reasons import Reason
from jobroll_admin.registry.members import Member
from jobroll_admin.registry.mirror import Mirror

# An executor that turns a run away is passed over for a pause, which doubles while it keeps on.
FIRST_PAUSE_SECONDS = 0.02
LONGEST_PAUSE_SECONDS = 2
PROBE_SECONDS = 0.5
REGISTRY_POLL_SECONDS = 0.05
STALE_REGISTRY_SECONDS = 1

log = logging.getLogger(__name__)


class Availability(NamedTuple):
    """By address, as of one moment."""

    down: Mapping[str, Reason] = {}
    full: frozenset[str] = frozenset()
    busy_with: frozenset[tuple[str, int]] = frozenset()
    """With the id of the job that it has just turned away."""
    one_per_job: frozenset[str] = frozenset()
    """It has shown that it runs a job only once at a time."""
    one_per_handler: frozenset[str] = frozenset()


class _Pause(NamedTuple):
    until: float
    seconds: float


class ExecutorHealth:
    """It lives on the sender's event loop. Only `availability` may be called from other threads.

    What that reads is replaced, never changed in place.
    """

    def __init__(
        self,
        mirror: Mirror,
        responds: Callable[[Member], Awaitable[bool]],
        on_recovery: Callable[[], None],
    ) -> None:
        self.down: dict[str, Reason] = {}
        self._mirror = mirror
        self._responds = responds
        self._on_recovery = on_recovery
        self._pauses: dict[tuple[str, int | None], _Pause] = {}
        self._one_per_job: frozenset[str] = frozenset()
        self._one_per_handler: frozenset[str] = frozenset()
        self._probes: dict[str, tuple[Member, asyncio.Task[None]]] = {}
        self._registry_watch: asyncio.Task[None] | None = None

    def availability(self, stalled: set[str]) -> Availability:
        now = time.monotonic()
        paused = [key for key, pause in self._pauses.items() if pause.until > now]
        return Availability(
            self.down,
            frozenset(stalled.union(address for address, job_id in paused if job_id is None)),
            frozenset((address, job_id) for address, job_id in paused if job_id is not None),
            self._one_per_job,
            self._one_per_handler,
        )

    def note_declined(self, member: Member, job_id: int, why: Reason) -> None:
        address = member.address
        if why.code == "busy_with_handler":
            self._one_per_handler |= {address}
        elif why.code == "busy_with_job" and not member.protocol.stops_by_run:
            self._one_per_job |= {address}
        self._pause((address, job_id if why.code.startswith("busy_with") else None))

    def note_accepted(self, member: Member, job_id: int) -> None:
        if self._pauses:
            over = (member.address, None), (member.address, job_id)
            self._pauses = {key: pause for key, pause in self._pauses.items() if key not in over}

    def mark_down(self, member: Member, why: Reason) -> None:
        """Until it answers a probe, registers anew or is no longer registered."""
        if member.address not in self.down:
            log.warning("Routing around an executor of %s: %s.", member.app, why)
            self.down = self.down | {member.address: why}
            self._probes[member.address] = member, asyncio.create_task(self._probe(member))
            if self._registry_watch is None or self._registry_watch.done():
                self._registry_watch = asyncio.create_task(self._watch_registry())

    def close(self) -> None:
        for _, probe in self._probes.values():
            probe.cancel()
        if self._registry_watch:
            self._registry_watch.cancel()

    def _pause(self, key: tuple[str, int | None]) -> None:
        now = time.monotonic()
        recent = {k: p for k, p in self._pauses.items() if p.until > now - LONGEST_PAUSE_SECONDS}
        if (last := recent.get(key)) and last.until > now:
            return
        seconds = min(2 * last.seconds, LONGEST_PAUSE_SECONDS) if last else FIRST_PAUSE_SECONDS
        self._pauses = recent | {key: _Pause(now + seconds, seconds)}

    async def _probe(self, member: Member) -> None:
        while True:
            await asyncio.sleep(PROBE_SECONDS)
            with suppress(CallFailed):
                if await self._responds(member):
                    return self._mark_up(member)

    async def _watch_registry(self) -> None:
        while self._probes:
            await asyncio.sleep(REGISTRY_POLL_SECONDS)
            # In the engine the dispatcher keeps the mirror current. The web process has none.
            if self._mirror.age > STALE_REGISTRY_SECONDS:
                with suppress(Unavailable):
                    await asyncio.to_thread(self._mirror.current)
            for member, probe in list(self._probes.values()):
                if self._mirror.latest.of(member.app).by_address.get(member.address) != member:
                    probe.cancel()
                    self._mark_up(member)

    def _mark_up(self, member: Member) -> None:
        self.down = {
            address: why for address, why in self.down.items() if address != member.address
        }
        del self._probes[member.address]
        self._on_recovery()
