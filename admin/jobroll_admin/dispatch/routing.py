"""Choosing an executor for a run. No database and no network: what is known is passed in."""

import operator
import random
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from hashlib import md5
from weakref import WeakKeyDictionary
from zlib import crc32

from jobroll_admin.dispatch.capacity import Capacity
from jobroll_admin.model.reasons import Reason, because
from jobroll_admin.model.records import LockedJob, Run
from jobroll_admin.model.rules import Rules
from jobroll_admin.registry.members import Member
from jobroll_admin.registry.mirror import AppMembers, Membership

RING_POINTS = 100
HANDLERS_LISTED = 20
BY_USAGE = ("lfu", "lru")
# These routes wait a moment for their executor's window to open, rather than go elsewhere.
STICKY = ("first", "last", "hash", "failover")
# Past this many jobs, which only deleted ones make likely, lfu and lru start afresh.
USAGE_JOBS = 100_000

# A ring is large, and every join or leave makes a new AppMembers, so each goes when that does.
_rings: WeakKeyDictionary[AppMembers, list[tuple[int, str]]] = WeakKeyDictionary()


Addresses = Collection[str | None]

ALL_FULL = because("all_full")
ALL_BUSY = because("all_busy")


class Usage:
    """How often and how lately this node has sent a job to each address, for lfu and lru."""

    def __init__(self) -> None:
        self._scores: defaultdict[int, Counter[str]] = defaultdict(Counter)

    def pick(self, job: LockedJob, candidates: Sequence[Member]) -> Member:
        if len(self._scores) > USAGE_JOBS:
            self._scores.clear()
        old = self._scores[job.id]
        # A newcomer starts level with the least used, or it would get all the work for a while.
        level = min(old.values(), default=0)
        scores = Counter({m.address: old.get(m.address, level) for m in candidates})
        chosen = min(candidates, key=lambda member: scores[member.address])
        latest = max(scores.values()) if job.rules.route == "lru" else scores[chosen.address]
        scores[chosen.address] = latest + 1
        self._scores[job.id] = scores
        return chosen


class Router:
    """Routes the runs of one transaction, against one revision of the registry."""

    def __init__(self, membership: Membership, capacity: Capacity, usage: Usage) -> None:
        self.membership = membership
        self._capacity = capacity
        self._availability = capacity.availability
        self._usage = usage
        self._candidates: dict[tuple[str, str | None, bool, bool], Sequence[Member]] = {}

    def reachable(self, app: str) -> list[Member]:
        members, down = self.membership.of(app).in_order, self._availability.down
        return [member for member in members if member.takes_work and member.address not in down]

    def room(self, app: str) -> int:
        """How many more runs the app's executors can take, at most."""
        return sum(map(self._room_of, self.reachable(app)))

    def full_handlers(self, app: str) -> set[str]:
        """The handlers that only executors without room have."""
        full, free = set[str](), set[str]()
        for member in self.reachable(app):
            has_room, handlers = self._room_of(member), member.details.handlers
            if has_room and handlers is None:
                return set()
            (free if has_room else full).update(handlers or ())
        return full - free

    def state_of(self, app: str) -> object:
        """Equal to an earlier one only if routing would find room for just the same runs."""
        rooms = [self._capacity.room(member) for member in self.reachable(app)]
        free = [(room.left(False) > 0, room.left(True) > 0) for room in rooms]
        handlers = {address: set(names) for address, names in self._capacity.handlers.items()}
        return self.membership.of(app), self._availability, free, handlers

    def needs_active_runs(self, rules: Rules) -> bool:
        """Whether `route` must be told where the job is running."""
        members = self.membership.of(rules.app).by_address
        exclusive = self._availability.one_per_job
        return rules.route == "busyover" or not members.keys().isdisjoint(exclusive)

    def find(self, rules: Rules, address: str) -> Member | None:
        """That executor, if it is up and takes this job, whether or not it has room."""
        member = self.membership.of(rules.app).by_address.get(address)
        is_up = address not in self._availability.down
        return member if member and member.can_run(rules.needs) and is_up else None

    def why_starved(self, rules: Rules, run: Run) -> Reason | None:
        """Why no executor could take the run, however idle. None if one could."""
        members, down = self.membership.of(rules.app), self._availability.down
        able = members.able_to_run(rules.needs)
        if run.pinned and not (able := tuple(m for m in able if m.address == run.target)):
            return because("no_target", address=run.target)
        if not able:
            return _why_nobody(members, rules)
        if down and all(member.address in down for member in able):
            return because("none_reachable", cause=down[able[0].address])
        return None

    def route(
        self, job: LockedJob, run: Run, running_at: Addresses, *, at_once: bool = False
    ) -> Member | Reason:
        """Choose an executor and count the run against its room, or say why none has room.

        With `at_once`, the run must get a slot that is free.
        """
        rules = job.rules
        # Only a run that is tried again if it is lost may wait inside an executor that could die.
        may_go_ahead = run.free_attempts < rules.retry_lost and not at_once
        # A broadcast's shard, or a rerun, goes elsewhere if its executor has gone.
        if run.target and (target := self.find(rules, run.target)):
            candidates: Sequence[Member] = [target]
        elif not (candidates := self._with_room(rules, may_go_ahead)):
            if not may_go_ahead:
                self._stop_sending_ahead(self.membership.of(rules.app).able_to_run(rules.needs))
            return ALL_FULL
        if running_at or self._availability.busy_with or self._capacity.handlers:
            candidates = [each for each in candidates if not self._is_busy(each, job, running_at)]
            if not candidates:
                return ALL_BUSY
        member = self._choose(job, run, candidates)
        room = self._capacity.room(member)
        if room.ahead and not may_go_ahead:
            self._stop_sending_ahead([member])
        if room.left(may_go_ahead) <= 0:
            return because("full", address=member.address)
        room.now -= 1
        if room.now == 0 or room.left(True) == 0:
            self._candidates.clear()
        if member.address in self._availability.one_per_handler:
            self._capacity.handlers[member.address].add(rules.handler)
        return member

    def _room_of(self, member: Member) -> int:
        return max(self._capacity.room(member).left(True), 0)

    def _is_busy(self, member: Member, job: LockedJob, running_at: Addresses) -> bool:
        address, known = member.address, self._availability
        is_exclusive = job.rules.route == "busyover" or address in known.one_per_job
        return (
            (is_exclusive and address in running_at)
            or (address, job.id) in known.busy_with
            or job.rules.handler in self._capacity.handlers.get(address, ())
        )

    def _with_room(self, rules: Rules, may_go_ahead: bool) -> Sequence[Member]:
        is_sticky = rules.route in STICKY
        key = rules.app, rules.needs, may_go_ahead, is_sticky
        if key not in self._candidates:
            able = self.membership.of(rules.app).able_to_run(rules.needs)
            up = (member for member in able if member.address not in self._availability.down)
            rooms = [(member, self._capacity.room(member)) for member in up]
            # A free slot is always better than a place behind one that is taken.
            free = [m for m, room in rooms if room.now > 0 or (room.is_window and is_sticky)]
            self._candidates[key] = free or [m for m, room in rooms if room.left(may_go_ahead) > 0]
        return self._candidates[key]

    def _stop_sending_ahead(self, members: Sequence[Member]) -> None:
        """Keep the next free slot for a run that cannot be sent ahead.

        Runs later in the line would otherwise be waiting inside the executor, and take every one.
        """
        for room in map(self._capacity.room, members):
            if room.ahead:
                room.ahead = 0
                self._candidates.clear()

    def _choose(self, job: LockedJob, run: Run, free: Sequence[Member]) -> Member:
        route = job.rules.route
        if run.address:
            # It was turned away there. A probing route goes on down the list, to get through it.
            differs = operator.gt if route in ("failover", "busyover") else operator.ne
            free = [member for member in free if differs(member.address, run.address)] or free
        if run.shard_total > 1 and route != "busyover":
            # Consecutive shards go to consecutive executors. Only `hash` asks for the same ones.
            start = job.id if route == "hash" else crc32(b"%d %d" % (job.id, run.scheduled_at))
            return free[(start + run.shard) % len(free)]
        match route:
            case "first" | "failover" | "busyover":
                return free[0]
            case "last":
                return free[-1]
            case "random":
                return random.choice(free)
            case "hash":
                return _on_ring(job.id, self.membership.of(job.rules.app), free)
            case "lfu" | "lru":
                return self._usage.pick(job, free)
            case "round" | "broadcast":
                job.turn += 1
                return free[(job.id + job.turn) % len(free)]


def _why_nobody(members: AppMembers, rules: Rules) -> Reason:
    working = [member for member in members.in_order if member.takes_work]
    if not working:
        return because("all_drained" if members.by_address else "no_executors", app=rules.app)
    if rules.script_id:
        return because("no_scripts", app=rules.app)
    if not (handlers := sorted({name for m in working for name in m.details.handlers or ()})):
        return because("no_handlers", app=rules.app)
    listed = ", ".join(handlers[:HANDLERS_LISTED]) + (", …" if handlers[HANDLERS_LISTED:] else "")
    return because("no_handler", app=rules.app, handler=rules.handler, handlers=listed)


def _on_ring(job_id: int, members: AppMembers, free: Sequence[Member]) -> Member:
    """XXL-JOB's ring, so that an imported job stays on the executor that it had."""
    ring, addresses = _ring(members), {member.address for member in free}
    start = bisect_left(ring, (_point(str(job_id)), ""))
    onward = (ring[(start + step) % len(ring)][1] for step in range(len(ring)))
    return members.by_address[next(address for address in onward if address in addresses)]


def _ring(members: AppMembers) -> list[tuple[int, str]]:
    if members not in _rings:
        _rings[members] = sorted(
            (_point(f"SHARD-{address}-NODE-{index}"), address)
            for address in members.by_address
            for index in range(RING_POINTS)
        )
    return _rings[members]


def _point(text: str) -> int:
    return int.from_bytes(md5(text.encode(), usedforsecurity=False).digest()[:4], "little")
