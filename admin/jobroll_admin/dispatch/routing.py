"""Choosing an executor. No database and no network: what is known of executors is passed in."""

import operator
import random
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from hashlib import md5
from typing import NamedTuple
from weakref import WeakKeyDictionary
from zlib import crc32

from jobroll_admin.model.records import LockedJob, Run
from jobroll_admin.model.rules import Rules
from jobroll_admin.registry.members import Member
from jobroll_admin.registry.mirror import AppMembers, Membership

RING_POINTS = 100
HANDLERS_LISTED = 20
BY_USAGE = ("lfu", "lru")
# Past this many jobs, which only deleted ones make likely, lfu and lru start afresh.
USAGE_JOBS = 100_000

# A ring is large, and every join or leave makes a new AppMembers, so each goes when that does.
_rings: WeakKeyDictionary[AppMembers, list[tuple[int, str]]] = WeakKeyDictionary()


class Obstacles(NamedTuple):
    """What this node's sender has found out, by address."""

    down: Mapping[str, str] = {}
    """With the reason."""
    full: frozenset[str] = frozenset()
    busy_with: frozenset[tuple[str, int]] = frozenset()
    """With the job that it is busy with."""


class NoRoute(NamedTuple):
    reason: str
    starved: bool
    """False if there are executors, and they are only busy."""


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

    def __init__(self, membership: Membership, obstacles: Obstacles, usage: Usage) -> None:
        self.membership = membership
        self._obstacles = obstacles
        self._usage = usage
        self._free: dict[tuple[str, str | None], Sequence[Member] | NoRoute] = {}

    def route(self, job: LockedJob, run: Run) -> Member | NoRoute:
        rules = job.rules
        members = self.membership.of(rules.app)
        if run.target:
            choice = self.route_to(job, run.target)
            # A broadcast's shard is work that must be done even if its executor has gone.
            gone = isinstance(choice, NoRoute) and choice.starved
            if not (gone and rules.route == "broadcast" and run.shard_total > 1):
                return choice
        free = self._free_members(members, rules)
        if isinstance(free, NoRoute):
            return free
        if rules.route == "busyover":
            free = [m for m in free if (m.address, job.id) not in self._obstacles.busy_with]
            if not free:
                return NoRoute("every executor is busy with this job", starved=False)
        if run.address:
            # It was turned away there. A probing route goes on down the list, to get through it.
            onward = rules.route in ("failover", "busyover")
            differs = operator.gt if onward else operator.ne
            free = [member for member in free if differs(member.address, run.address)] or free
        return self._choose(job, run, members, free)

    def route_to(self, job: LockedJob, address: str) -> Member | NoRoute:
        member = self.membership.of(job.rules.app).by_address.get(address)
        able = [member] if member and member.can_run(job.rules.needs) else []
        choice = self._narrow(able, f"{address} is not an executor that takes this job")
        return choice if isinstance(choice, NoRoute) else choice[0]

    def _choose(
        self, job: LockedJob, run: Run, members: AppMembers, free: Sequence[Member]
    ) -> Member:
        route = job.rules.route
        if run.shard_total > 1 and route != "busyover":
            # Consecutive shards go to consecutive executors; only `hash` asks for the same ones.
            start = job.id if route == "hash" else job.id + crc32(run.fire_key.encode())
            return free[(start + run.shard) % len(free)]
        match route:
            case "first" | "failover" | "busyover":
                return free[0]
            case "last":
                return free[-1]
            case "random":
                return random.choice(free)
            case "hash":
                return _on_ring(job.id, members, free)
            case "lfu" | "lru":
                return self._usage.pick(job, free)
            case "round" | "broadcast":
                job.turn += 1
                return free[(job.id + job.turn) % len(free)]

    def _free_members(self, members: AppMembers, rules: Rules) -> Sequence[Member] | NoRoute:
        key = rules.app, rules.needs
        if key not in self._free:
            able = members.able_to_run(rules.needs)
            self._free[key] = self._narrow(able, "" if able else _why_nobody(members, rules))
        return self._free[key]

    def _narrow(self, able: Sequence[Member], if_none: str) -> Sequence[Member] | NoRoute:
        down, full, _ = self._obstacles
        if not able:
            return NoRoute(if_none, starved=True)
        up = [member for member in able if member.address not in down]
        if not up:
            return NoRoute(f"no executor can be reached ({down[able[0].address]})", starved=True)
        free = [member for member in up if member.address not in full]
        return free or NoRoute("every executor is full", starved=False)


def _why_nobody(members: AppMembers, rules: Rules) -> str:
    working = [member for member in members.in_order if member.takes_work]
    if not members.by_address:
        return f"the app {rules.app} has no executors"
    if not working:
        return f"every executor of {rules.app} is drained"
    if rules.script_id:
        return f"no executor of {rules.app} was started with scripts=True"
    handlers = sorted({name for member in working for name in member.details.handlers or ()})
    listed = ", ".join(handlers[:HANDLERS_LISTED]) + (", …" if handlers[HANDLERS_LISTED:] else "")
    return (
        f"no executor of {rules.app} has the handler {rules.handler}; they have {listed or 'none'}"
    )


def _on_ring(job_id: int, members: AppMembers, free: Sequence[Member]) -> Member:
    """XXL-JOB's ring, so that an imported job stays on the executor it had."""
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
