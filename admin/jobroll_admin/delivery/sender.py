"""Sending committed runs to their executors, so that a slow executor delays no other.

Each executor has its own queue and a few connections. One that cannot be reached is marked down,
its queue goes back to be routed again, and it gets no more work until it answers a probe.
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

from jobroll_admin.access.executor_tokens import ExecutorTokens
from jobroll_admin.config import Settings
from jobroll_admin.delivery.clients import (
    Delivery,
    ExecutorClient,
    NativeClient,
    Request,
    StartRequest,
)
from jobroll_admin.delivery.health import Availability, ExecutorHealth
from jobroll_admin.delivery.recorder import Recorder
from jobroll_admin.delivery.transport import NoAnswer, NotSent, Transport
from jobroll_admin.delivery.xxl_client import XxlClient
from jobroll_admin.errors import Unavailable
from jobroll_admin.loop import Loop
from jobroll_admin.model.reasons import Reason, because
from jobroll_admin.registry.members import Member
from jobroll_admin.registry.mirror import Mirror
from jobroll_admin.runs.store import RunStore
from jobroll_admin.runs.totals import Totals

T = TypeVar("T")

CONNECTIONS = 8
# A call ends with the run that passes this, which keeps it under the executor's limit on a body.
CALL_CHARACTERS = 1_000_000
# A request that has waited this long goes back, since another executor or node may do better. This
# also keeps a node that was frozen from sending runs that have since been called lost.
STALE_SECONDS = 3
# An executor counts as full while all its connections have gone this long without an answer.
STALLED_SECONDS = 0.25
# An executor that does not say how many slots it has gets a window of requests instead: as many as
# it answers in WINDOW_SECONDS, within these bounds.
WINDOW_SECONDS = 0.5
SMALLEST_WINDOW, FIRST_WINDOW, LARGEST_WINDOW = 16, 64, 400
ADDRESSES_TIMED = 50_000
# The dispatcher waits briefly while more requests than this are unsent, to let the sender work.
UNSENT_LIMIT = 200
UNSENT_WAIT_SECONDS = 0.05

log = logging.getLogger(__name__)

QueueKey = tuple[str, str, str | None]
"""An app, an address and a boot."""


@dataclass
class _Queue:
    client: ExecutorClient
    waiting: deque[tuple[float, Request]] = field(default_factory=deque)
    """Each with the time at which it was claimed."""
    connections: int = 0
    answered_at: float = field(default_factory=time.monotonic)
    filled_window: bool = False

    def take_call(self) -> list[tuple[float, Request]]:
        taken: list[tuple[float, Request]] = []
        size = 0
        while self.waiting and len(taken) < self.client.runs_per_call and size < CALL_CHARACTERS:
            taken.append(self.waiting.popleft())
            size += taken[-1][1].size
        return taken

    def is_stalled(self, now: float) -> bool:
        return self.connections >= CONNECTIONS and now - self.answered_at > STALLED_SECONDS


class Sender:
    """The calls are made on an event loop of its own. Its public methods are for other threads."""

    def __init__(
        self,
        store: RunStore,
        mirror: Mirror,
        tokens: ExecutorTokens,
        settings: Settings,
        wake_pulls: Callable[[], None],
    ) -> None:
        """`wake_pulls` tells the web process that a pull executor has work to fetch."""
        self._store = store
        self._wake_pulls = wake_pulls
        self._queues: dict[QueueKey, _Queue] = {}
        self._call_seconds: dict[str, float] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._unsent = 0
        self._has_room = threading.Event()
        self._has_room.set()
        self._loop = uvloop.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="sender", daemon=True).start()

        async def connect() -> Transport:
            return Transport(tokens, settings.executor_networks)

        self._transport = self.call(connect())
        self._native = NativeClient(self._transport)
        # Jobroll's executors answer XXL-JOB's probes too.
        self.xxl = XxlClient(store.db, tokens, settings, self._transport)
        self._health = ExecutorHealth(mirror, self.xxl.responds, store.wake_dispatcher)
        self._recorder, self._totals = Recorder(store), Totals(store.db)
        self.loops = [self._recorder.loop, Loop("metrics counter", self._totals.run_once)]
        for loop in self.loops:
            loop.start()

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def availability(self) -> Availability:
        now = time.monotonic()
        stalled = {key[1] for key, queue in self._queues.copy().items() if queue.is_stalled(now)}
        return self._health.availability(stalled)

    def room_in_window(self, member: Member) -> int:
        queue = self._queues.get((member.app, member.address, member.details.boot))
        return self._window(member.address) - (len(queue.waiting) if queue else 0)

    def wait_for_room(self) -> None:
        if not self._has_room.wait(UNSENT_WAIT_SECONDS):
            self._has_room.set()

    def send(self, requests: Sequence[Request], claimed_at: float) -> None:
        pushed = [each for each in requests if not each.run.protocol.pulls]
        if len(pushed) < len(requests):
            self._wake_pulls()
        if pushed:
            if len(pushed) + self._unsent > UNSENT_LIMIT:
                self._has_room.clear()
            self._loop.call_soon_threadsafe(self._enqueue, pushed, claimed_at)
        self._totals.unstored.observe((each.run for each in requests), self._store.db.now())

    def return_unsent(self, requests: Sequence[Request], why: Reason) -> None:
        """Only first sends go back. A resent run may be there already, and a pulled one fetched."""
        runs = (each.run for each in requests if not each.run.protocol.pulls)
        self._recorder.add([Delivery("not_sent", r, why) for r in runs if r.state == "sending"])

    def close(self) -> None:
        """Send what was claimed, and record the answers."""
        self.call(self._finish())
        for loop in self.loops:
            loop.stop()
        try:
            self._recorder.flush()
            self._totals.run_once()
        except Unavailable as error:
            log.error("The last deliveries were not recorded. %s", error)

    async def _finish(self) -> None:
        while self._queues:
            await asyncio.sleep(0.01)
        self._health.close()
        await self._transport.close()

    def _window(self, address: str) -> int:
        if not (seconds := self._call_seconds.get(address)):
            return FIRST_WINDOW
        answered = int(CONNECTIONS * WINDOW_SECONDS / seconds)
        return min(max(answered, SMALLEST_WINDOW), LARGEST_WINDOW)

    def _enqueue(self, requests: Sequence[Request], claimed_at: float) -> None:
        self._unsent += len(requests)
        touched = {}
        for each in requests:
            key = each.member.app, each.member.address, each.run.boot
            if (queue := self._queues.get(key)) is None:
                client = self._native if each.run.protocol.stops_by_run else self.xxl
                queue = self._queues[key] = _Queue(client)
            queue.waiting.append((claimed_at, each))
            touched[key] = queue
            starts_call = (len(queue.waiting) - 1) % queue.client.runs_per_call == 0
            if starts_call and queue.connections < CONNECTIONS:
                queue.connections += 1
                task = self._loop.create_task(self._drain(key, queue))
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
        for (_, address, _), queue in touched.items():
            queue.filled_window |= len(queue.waiting) > self._window(address) // 2

    async def _drain(self, key: QueueKey, queue: _Queue) -> None:
        address = key[1]
        while queue.waiting:
            taken = queue.take_call()
            requests, now = [each for _, each in taken], time.monotonic()
            self._note_taken(queue, len(taken))
            if why := self._health.down.get(address):
                self.return_unsent(requests, why)
            elif now - taken[0][0] > STALE_SECONDS:
                self.return_unsent(requests, because("too_slow", address=address))
            else:
                await self._attempt(queue.client, requests)
                queue.answered_at = time.monotonic()
                self._note_call(address, queue.answered_at - now)
        queue.connections -= 1
        if not queue.connections:
            del self._queues[key]

    def _note_taken(self, queue: _Queue, count: int) -> None:
        self._unsent -= count
        if self._unsent <= UNSENT_LIMIT and not self._has_room.is_set():
            self._has_room.set()
        if queue.filled_window and len(queue.waiting) <= CONNECTIONS:
            queue.filled_window = False
            self._store.wake_dispatcher()

    def _note_call(self, address: str, seconds: float) -> None:
        if len(self._call_seconds) > ADDRESSES_TIMED:
            self._call_seconds = {}
        mean = self._call_seconds.get(address, seconds)
        self._call_seconds[address] = mean + (seconds - mean) / CONNECTIONS

    async def _attempt(self, client: ExecutorClient, requests: list[Request]) -> None:
        member = requests[0].member
        deliveries: list[Delivery] = []
        try:
            deliveries, requests = await self._probe_first(requests)
            if requests:
                deliveries += await client.send(requests)
        except NotSent as error:
            self._health.mark_down(member, error.reason)
            self.return_unsent(requests, error.reason)
        except Exception as error:
            why = because("bad_answer", address=member.address)
            if isinstance(error, NoAnswer):
                why = error.reason
            else:
                log.exception("Sending to %s failed.", member.address)
            self._health.mark_down(member, why)
            starts = (each for each in requests if isinstance(each, StartRequest))
            deliveries += [Delivery("unanswered", each.run, why) for each in starts]
        for each in deliveries:
            if each.answer == "accepted":
                self._health.note_accepted(member, each.run.job_id)
            elif each.answer == "declined" and each.reason:
                self._health.note_declined(member, each.run.job_id, each.reason)
        self._recorder.add(deliveries)

    async def _probe_first(self, requests: list[Request]) -> tuple[list[Delivery], list[Request]]:
        """The `failover` and `busyover` routes ask before they send. Returns what is left to send.

        A resend is not probed, since the executor may be busy with that very run.
        """
        declined, passed = [], []
        for each in requests:
            route = each.rules.route if isinstance(each, StartRequest) else None
            is_probed = route in ("failover", "busyover") and each.run.state == "sending"
            if is_probed and not await self._passes(each, route):
                why = because("busy_with_job", address=each.member.address)
                declined.append(Delivery("declined", each.run, why))
            else:
                passed.append(each)
        return declined, passed

    async def _passes(self, request: Request, route: str | None) -> bool:
        member = request.member
        try:
            if route == "busyover":
                return bool(await self.xxl.is_idle(member, request.run.job_id))
            if await self.xxl.is_healthy(member):
                return True
        except NoAnswer as error:
            # Only the probe went out, not the run.
            raise NotSent(error.reason) from None
        raise NotSent(because("unhealthy", address=member.address))
