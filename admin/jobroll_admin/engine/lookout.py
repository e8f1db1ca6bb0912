"""Which executors this node should pass over for now, and noticing when one is back."""

import asyncio
import logging
import time
from collections.abc import Callable

from jobroll_admin.engine.couriers import ForeignCourier
from jobroll_admin.engine.routing import Obstacles
from jobroll_admin.engine.transport import NoAnswer, NotSent
from jobroll_admin.registry.members import Member
from jobroll_admin.registry.mirror import Mirror

AVOID_SECONDS = 0.3
PROBE_SECONDS = 0.5
LOOK_SECONDS = 0.05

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
        self._vigils: dict[str, asyncio.Task[None]] = {}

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
        if member.address not in self.down:
            log.warning("Routing around an executor of %s: %s.", member.app, reason)
            self.down[member.address] = reason
            self._vigils[member.address] = asyncio.create_task(self._await_recovery(member))

    def close(self) -> None:
        for vigil in self._vigils.values():
            vigil.cancel()

    async def _await_recovery(self, member: Member) -> None:
        """Any answer will do, and so will a new registration or the end of the old one."""
        probe: asyncio.Task[bool] | None = None
        probe_at = time.monotonic() + PROBE_SECONDS
        while self._mirror.latest.pool(member.app).members.get(member.address) == member:
            if probe is None and time.monotonic() >= probe_at:
                probe = asyncio.create_task(self._answers(member))
            elif probe and probe.done():
                if probe.result():
                    break
                probe, probe_at = None, time.monotonic() + PROBE_SECONDS
            await asyncio.sleep(LOOK_SECONDS)
        del self.down[member.address], self._vigils[member.address]
        self._on_recovery()

    async def _answers(self, member: Member) -> bool:
        try:
            await self._courier.is_well(member)
        except (NotSent, NoAnswer):
            return False
        return True
