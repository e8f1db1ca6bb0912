"""Carrying committed runs to executors, so that a slow one delays nobody else.

Each executor has its own queue and a few connections. One that cannot be reached is marked down,
its queue goes back for rerouting, and it gets no more work until it answers a probe.
"""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import uvloop

from jobroll_admin.context import Context
from jobroll_admin.delivery.clients import Busy, ForeignCourier, deliver_work
from jobroll_admin.delivery.health import Lookout
from jobroll_admin.delivery.transport import NoAnswer, NotSent, Transport
from jobroll_admin.dispatch.routing import Obstacles
from jobroll_admin.engine.parcels import Mail, Parcel, Recall, news_of
from jobroll_admin.runs.deliveries import Delivery

T = TypeVar("T")

CONNECTIONS = 8
# Runs in one call to an executor of ours: with the largest params, still within its body limit.
RUNS_PER_CALL = 32
# Mail that has waited this long goes back, since another executor or node may do better. It also
# keeps a node that was frozen from sending runs that have since been given up for lost.
STALE_SECONDS = 3
# An executor is treated as full while its queue is this long, or a call to it is this old.
QUEUE_LIMIT = 400
SLOW_SECONDS = 0.25
# The dispatcher runs ahead by no more than this much mail, unless an executor is holding it up.
AHEAD = 200
AHEAD_SECONDS = 0.05

log = logging.getLogger(__name__)


@dataclass
class _Line:
    waiting: deque[tuple[float, Mail]] = field(default_factory=deque)
    carriers: int = 0
    answered_at: float = field(default_factory=time.monotonic)

    def is_full(self, now: float) -> bool:
        stalled = self.carriers >= CONNECTIONS and now - self.answered_at > SLOW_SECONDS
        return stalled or len(self.waiting) > QUEUE_LIMIT


class Sender:
    def __init__(
        self,
        ctx: Context,
        courier_for: Callable[[Transport], ForeignCourier],
        report: Callable[[Sequence[Delivery]], None],
        wake_pulls: Callable[[], None],
    ) -> None:
        self.recoveries = 0
        self._nudge = ctx.wake
        self._report = report
        self._wake_pulls = wake_pulls
        self._lines: dict[tuple[str, str, str | None], _Line] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._unsent = 0
        self._room = threading.Event()
        self._room.set()
        self._loop = uvloop.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="sender", daemon=True).start()
        self._transport = self.call(self._connect(ctx))
        self.foreign = courier_for(self._transport)
        self._lookout = Lookout(ctx.mirror, self.foreign, self._recovered)

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def obstacles(self) -> Obstacles:
        now = time.monotonic()
        backed_up = {key[1] for key, line in self._lines.copy().items() if line.is_full(now)}
        return self._lookout.obstacles(backed_up)

    def wait_for_room(self) -> None:
        if not self._room.wait(AHEAD_SECONDS):
            self._room.set()

    def send(self, mail: Sequence[Mail], made_at: float) -> None:
        pushed = [each for each in mail if not each.member.pulls]
        if len(pushed) < len(mail):
            # The web process hands these over when their executors ask.
            self._wake_pulls()
        if pushed:
            if len(pushed) + self._unsent > AHEAD:
                self._room.clear()
            self._loop.call_soon_threadsafe(self._enqueue, pushed, made_at)

    def return_unsent(self, mail: Sequence[Mail], reason: str = "the database failed") -> None:
        """Only first sends: a resend's run may be there already, and a pulled run needs no send."""
        runs = (each.run for each in mail if not each.member.pulls)
        self._report([news_of(run, "unsent", reason) for run in runs if run.state == "sending"])

    def close(self) -> None:
        """Finish what is in flight."""
        self.call(self._finish())

    async def _connect(self, ctx: Context) -> Transport:
        return Transport(ctx)

    async def _finish(self) -> None:
        while self._lines:
            await asyncio.sleep(0.01)
        self._lookout.close()
        await self._transport.close()

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _enqueue(self, mail: Sequence[Mail], made_at: float) -> None:
        self._unsent += len(mail)
        for each in mail:
            key = each.member.app, each.member.address, each.run.boot
            line = self._lines.get(key) or self._lines.setdefault(key, _Line())
            line.waiting.append((made_at, each))
            per_call = RUNS_PER_CALL if each.run.boot else 1
            if line.carriers < CONNECTIONS and (len(line.waiting) - 1) % per_call == 0:
                line.carriers += 1
                self._spawn(self._carry(key, line, per_call))

    async def _carry(self, key: tuple[str, str, str | None], line: _Line, per_call: int) -> None:
        while line.waiting:
            taken = [line.waiting.popleft() for _ in range(min(per_call, len(line.waiting)))]
            mail = [each for _, each in taken]
            self._unsent -= len(mail)
            if self._unsent <= AHEAD and not self._room.is_set():
                self._room.set()
            if reason := self._lookout.down.get(key[1]):
                self.return_unsent(mail, reason)
            elif time.monotonic() - taken[0][0] > STALE_SECONDS:
                self.return_unsent(mail, f"{key[1]} is too slow")
            else:
                await self._attempt(mail)
                line.answered_at = time.monotonic()
        line.carriers -= 1
        if not line.carriers:
            del self._lines[key]

    async def _attempt(self, mail: list[Mail]) -> None:
        member = mail[0].member
        try:
            news = await self._deliver(mail)
        except Busy as error:
            news = [news_of(mail[0].run, "deferred", str(error))]
        except NotSent as error:
            self._lookout.mark_down(member, str(error))
            self.return_unsent(mail, str(error))
            return
        except Exception as error:
            if not isinstance(error, NoAnswer):
                log.exception("Sending to %s failed.", member.address)
            self._lookout.mark_down(member, str(error))
            news = [news_of(e.run, "unknown", str(error)) for e in mail if isinstance(e, Parcel)]
        self._report(news)

    async def _deliver(self, mail: list[Mail]) -> list[Delivery]:
        first = mail[0]
        member, run = first.member, first.run
        # A resend must not be turned away by a probe: the executor may be busy with this very run.
        probed = [e for e in mail if isinstance(e, Parcel) and e.run.state == "sending"]
        busy = [
            p for p in probed if p.route in ("failover", "busyover") and not await self._passes(p)
        ]
        if busy:
            self.return_unsent(busy, f"{member.address} is busy")
            mail = [each for each in mail if each not in busy]
        if not mail:
            return []
        if run.boot:
            news = await deliver_work(self._transport, mail)
            if any(each.kind == "declined" for each in news):
                self._lookout.avoid(member)
            return news
        if isinstance(first, Recall):
            return [news_of(run, "stopped")] if await self.foreign.stop(first) else []
        if refusal := await self.foreign.start(first):
            return [news_of(run, "refused", refusal)]
        return [news_of(run, "taken"), *(news_of(old, "stopped") for old in first.covers)]

    async def _passes(self, parcel: Parcel) -> bool:
        member, job_id = parcel.member, parcel.run.job_id
        try:
            if parcel.route == "failover":
                if await self.foreign.is_well(member):
                    return True
                raise NotSent(f"{member.address} failed its health check")
            if await self.foreign.is_idle(member, job_id):
                return True
        except NoAnswer as error:
            # Only the probe went out, not the run.
            raise NotSent(str(error)) from None
        self._lookout.avoid(member, job_id)
        return False

    def _recovered(self) -> None:
        self.recoveries += 1
        self._nudge()
