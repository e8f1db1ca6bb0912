"""Deciding whether an active run is lost. It is pure: the rescuer gathers the evidence.

`lost` is a last resort: the executor has been silent for a lease, has restarted, or has denied
having the run twice, a sweep apart. Jobroll's executors list their runs in each heartbeat, and
XXL-JOB's are asked whether the job is busy. One of those also denies having a run by accepting a
later one that it was told to turn away if it was busy.
"""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import json

from jobroll_admin.model.reasons import Reason, because
from jobroll_admin.model.records import Doubt, Run
from jobroll_admin.registry.leases import Departure, Lease
from jobroll_admin.registry.members import Key

# A heartbeat or probe this soon after the send may have set out before the run arrived.
SETTLE_MS = 1000

Answer = Literal["busy", "idle", "nonsense", "silence"]
Question = tuple[Key, int]
"""An executor and a job."""


class Lose(NamedTuple):
    why: Reason


class Reroute(NamedTuple):
    """Its executor never took it, so another may."""

    cause: Reason


class Suspect(NamedTuple):
    """With no doubt, the run is cleared of an earlier one."""

    doubt: Doubt | None = None
    since: int | None = None


Finding = Lose | Reroute | Suspect
CLEAR = Suspect()


class Evidence(NamedTuple):
    now: int
    sweep_ms: int
    lease_ms: int
    outage_ended: int | None
    """Set while executors have grace, because no node could hear them until then."""
    members: Collection[Key]
    """Includes hand-entered addresses, which need no heartbeats."""
    leases: Mapping[Key, Lease]
    departures: Mapping[tuple[Key, str | None], Departure]
    answers: Mapping[Question, Answer]
    idle_at: Mapping[Question, int] = {}
    """The latest claim that the executor accepted on condition that the job was idle there."""


def judge(run: Run, evidence: Evidence) -> Finding | None:
    finding = (_by_heartbeats if run.protocol.lists_runs else _by_answers)(run, evidence)
    return None if finding is CLEAR and not run.doubt else finding


def _by_heartbeats(run: Run, evidence: Evidence) -> Finding | None:
    key = run.executor
    lease, departure = evidence.leases.get(key), evidence.departures.get((key, run.boot))
    left = departure is not None and departure.reason == "left"
    # The last heartbeat of the very process that was sent the run.
    last = lease if lease and lease.boot == run.boot else departure
    if lease and last is not lease and not left:
        return Lose(because("executor_restarted", address=run.address))
    held = last is not None and run.id in _ids(last.runs)
    if left and not held and (run.state == "sending" or run.unconfirmed):
        return Reroute(because("left", address=run.address))
    if last is None or (last is not lease and last.last_seen + evidence.lease_ms <= evidence.now):
        return _vanished(run, evidence, last.last_seen if last else None)
    if held:
        return CLEAR
    if last.runs is None or last.last_seen < run.claim + SETTLE_MS:
        return None
    return _disowned(run, evidence, last.last_seen)


def _by_answers(run: Run, evidence: Evidence) -> Finding | None:
    key = run.executor
    departure = evidence.departures.get((key, None))
    if departure and departure.reason == "expired" and key not in evidence.members:
        return _vanished(run, evidence, departure.last_seen)
    answer = evidence.answers.get((key, run.job_id))
    if answer is None or run.state != "running":
        return None
    # Two runs that were sent close together may have arrived in either order.
    overtaken = evidence.idle_at.get((key, run.job_id), 0) > run.claim + run.protocol.acknowledge_ms
    if answer == "idle" or (answer == "busy" and overtaken):
        return _disowned(run, evidence, evidence.now)
    if answer == "busy" or (answer == "nonsense" and not run.unconfirmed):
        return CLEAR
    if run.doubt != "unreachable" or run.doubted_at is None:
        return Suspect("unreachable", evidence.now)
    if run.doubted_at + evidence.lease_ms > evidence.now or evidence.outage_ended:
        return None
    return Lose(because("executor_silent", address=run.address, since_at=run.doubted_at))


def _vanished(run: Run, evidence: Evidence, last_seen: int | None) -> Finding | None:
    if evidence.outage_ended:
        return None
    if last_seen:
        return Lose(because("executor_expired", address=run.address, seen_at=last_seen))
    return Lose(because("executor_vanished", address=run.address))


def _disowned(run: Run, evidence: Evidence, at: int) -> Finding | None:
    if run.doubt != "disowned" or run.doubted_at is None:
        return Suspect("disowned", at)
    # A little under a sweep, since two sweeps are never exactly that far apart.
    if at - run.doubted_at < evidence.sweep_ms * 0.8:
        return None
    # Its result may be among those that the outage kept the executor from delivering.
    if evidence.outage_ended and run.claim <= evidence.outage_ended:
        return None
    return Lose(because("executor_forgot", address=run.address))


@lru_cache(maxsize=256)
def _ids(runs: str | None) -> frozenset[int]:
    return json.decode(runs or "[]", type=frozenset[int])
