"""Which executors this node should pass over for now, and noticing when one is back."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from jobroll_admin.delivery.clients import ForeignCourier
from jobroll_admin.delivery.transport import NoAnswer, NotSent
from jobroll_admin.dispatch.routing import Obstacles
from jobroll_admin.errors import Unavailable
from jobroll_admin.registry.members import Member
from jobroll_admin.registry.mirror import Mirror

AVOID_SECONDS = 0.3
PROBE_SECONDS = 0.5
LOOK_SECONDS = 0.05
STALE_SECONDS = 1

log = logging.getLogger(__name__)


class Lookout:
    """It lives on the sender's event loop. Only `obstacles` may be called from another thread."""

    def __init__(
        self, mirror: Mirror, courier: ForeignCourier, on_recovery: Callable[[], None]
    ) -> None:
        self.down: dict[str, str] = {}
        """By address, why it cannot be reached."""
        self._mirror = mirror
        self._courier = courier
        self._on_recovery = on_recovery
        self._avoid_until: dict[tuple[str, int | None], float] = {}
        self._probes: dict[str, tuple[Member, asyncio.Task[None]]] = {}
        self._watch: asyncio.Task[None] | None = None

    def obstacles(self, backed_up: set[str]) -> Obstacles:
        now = time.monotonic()
        avoided = [key for key, until in self._avoid_until.items() if until > now]
        return Obstacles(
            self.down.copy(),
            frozenset(backed_up.union(address for address, job_id in avoided if job_id is None)),
            frozenset((address, job_id) for address, job_id in avoided if job_id is not None),
        )

    def avoid(self, member: Member, job_id: int | None = None) -> None:
        """For a moment, and for one job or all."""
        now = time.monotonic()
        # Replaced, never changed, because the dispatcher may be reading it.
        current = {key: until for key, until in self._avoid_until.items() if until > now}
        self._avoid_until = current | {(member.address, job_id): now + AVOID_SECONDS}

    def mark_down(self, member: Member, reason: str) -> None:
        """Until it gives any answer, registers anew or is no longer registered."""
        if member.address not in self.down:
            log.warning("Routing around an executor of %s: %s.", member.app, reason)
            self.down[member.address] = reason
            self._probes[member.address] = member, asyncio.create_task(self._probe(member))
            if self._watch is None or self._watch.done():
                self._watch = asyncio.create_task(self._watch_registry())

    def close(self) -> None:
        for _, probe in self._probes.values():
            probe.cancel()
        if self._watch:
            self._watch.cancel()

    async def _probe(self, member: Member) -> None:
        while True:
            await asyncio.sleep(PROBE_SECONDS)
            with suppress(NotSent, NoAnswer):
                await self._courier.is_well(member)
                return self._mark_up(member)

    async def _watch_registry(self) -> None:
        while self._probes:
            await asyncio.sleep(LOOK_SECONDS)
            # The dispatcher keeps the engine's mirror current, but the web process has none.
            if self._mirror.age > STALE_SECONDS:
                with suppress(Unavailable):
                    await asyncio.to_thread(self._mirror.current)
            for member, probe in list(self._probes.values()):
                if self._mirror.latest.of(member.app).by_address.get(member.address) != member:
                    probe.cancel()
                    self._mark_up(member)

    def _mark_up(self, member: Member) -> None:
        del self.down[member.address], self._probes[member.address]
        self._on_recovery()
