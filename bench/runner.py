"""Which measures there are, and taking them on one side after another."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import psutil

from bench.admin import Admin
from bench.errors import BenchError
from bench.jobroll import Jobroll, database_server
from bench.measures import (
    backlog,
    fires,
    history,
    latency,
    plans,
    registry,
    tasks,
    tools,
    upgrade,
    worker,
)
from bench.options import Figures, Options
from bench.output import say
from bench.peer import Peer, PeerSettings
from bench.report import PEER

# In the order they run: the peer lives through them all, so it idles first and is warm by the end.
SIDE_BY_SIDE: dict[str, Callable[[Admin, Options], Awaitable[Figures]]] = {
    "start": latency.start,
    "idle": latency.idle,
    "heartbeats": registry.heartbeats,
    "fires": fires.fires,
    "trigger": latency.trigger,
}
JOBROLL_ONLY: dict[str, Callable[[Jobroll, Options], Awaitable[Figures]]] = {
    "mixed": fires.mixed,
    "discovery": registry.discovery,
    "eureka": registry.eureka,
    "worker": worker.worker,
    "tasks": tasks.tasks,
    "maps": tasks.maps,
    "footprint": worker.footprint,
    "pull": worker.pull,
    "idle-pulls": registry.idle_pulls,
    "burst": fires.burst,
    "stampede": registry.stampede,
    "cluster": fires.cluster,
    "bulk": tools.bulk,
    "import": tools.import_xxl,
    "cli": tools.cli,
    "history": history.history,
    "old-fires": history.old_fires,
    "pruning": history.pruning,
    "disk": history.disk,
    "upgrade": upgrade.upgrade,
}
BACKLOG: dict[str, Callable[[Jobroll, Options], Awaitable[Figures]]] = {
    "turns": backlog.turns,
    "slots": backlog.slots,
    "few-waiting": backlog.few_waiting,
    "many-waiting": backlog.many_waiting,
}
MEASURES: dict[str, Callable[[Any, Options], Awaitable[Figures]]] = {
    **SIDE_BY_SIDE,
    **JOBROLL_ONLY,
    **BACKLOG,
    "plans": plans.plans,
}
GROUPS = {"speed": list(SIDE_BY_SIDE), "wide": list(JOBROLL_ONLY), "backlog": list(BACKLOG)}

# No load goes on for ever, whatever an admin fails to answer.
_LONGEST_MEASURE = 30 * 60
_USUAL_SIZE = 10_000


class Runner:
    def __init__(self, names: Sequence[str], options: Options) -> None:
        wanted = {measure for name in names for measure in GROUPS.get(name, [name])}
        self._names = [name for name in MEASURES if name in wanted]
        self._options = options
        self.sides: dict[str, Figures] = {}
        self.failures = 0

    async def run(self, databases: Sequence[str], peer: PeerSettings | None) -> None:
        # Ends as Ctrl-C does, with everything stopped and the peer's jobs removed.
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGTERM, signal.raise_signal, signal.SIGINT
        )
        for database in databases:
            with database_server(database) as new_database:
                for name in self._names:
                    await self._take(database, name, partial(_open_jobroll, new_database))
        if peer:
            for name in filter(SIDE_BY_SIDE.__contains__, self._names):
                await self._take(PEER, name, partial(_open_peer, peer))

    async def _take(
        self, side: str, name: str, open_admin: Callable[[AsyncExitStack], Awaitable[Admin]]
    ) -> None:
        figures = self.sides.setdefault(side, {})
        longest = _LONGEST_MEASURE * max(self._options.size / _USUAL_SIZE, 1)
        try:
            async with AsyncExitStack() as cleanup, asyncio.timeout(longest):
                admin = await open_admin(cleanup)
                say(f"{name} on {side}" + "".join(f" (pid {pid})" for pid in admin.pids))
                figures |= await MEASURES[name](admin, self._options)
        except (BenchError, OSError, psutil.Error) as error:
            self.failures += 1
            say(f"{name} on {side} failed: {str(error) or repr(error)}")


async def _open_jobroll(new_database: Callable[[], str | None], cleanup: AsyncExitStack) -> Admin:
    admin = Jobroll(cleanup, new_database())
    await admin.add_node()
    return admin


async def _open_peer(settings: PeerSettings, cleanup: AsyncExitStack) -> Admin:
    return Peer(cleanup, settings)
