"""Whether an active run is still in good hands. Pure: the rescuer gathers the evidence.

`lost` is a last resort: the executor has been silent for a lease, has restarted, or has denied
having the run twice, a sweep apart. Ours list their runs in heartbeats; others are asked.
"""

from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import json

from jobroll_admin.model.records import Doubt, Run
from jobroll_admin.registry.leases import Departure, Lease
from jobroll_admin.registry.members import Key
from jobroll_admin.times import time_text

# A heartbeat or probe this soon after the send may have set out before the run arrived.
SETTLE_MS = 1000

Answer = Literal["busy", "idle", "nonsense", "silence"]
Question = tuple[Key, int]
"""An executor and a job."""


class Finding(NamedTuple):
    action: Literal["lose", "reroute", "clear"] | Doubt
    why: str = ""
    at: int | None = None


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


def judge(run: Run, evidence: Evidence) -> Finding | None:
    finding = _judge_ours(run, evidence) if run.boot else _judge_theirs(run, evidence)
    return None if finding and finding.action == "clear" and not run.doubt else finding


def _judge_ours(run: Run, evidence: Evidence) -> Finding | None:
    key = run.executor
    lease, departure = evidence.leases.get(key), evidence.departures.get((key, run.boot))
    left = departure is not None and departure.reason == "left"
    word = lease if lease and lease.boot == run.boot else departure
    if lease and word is not lease and not left:
        return Finding("lose", f"{run.address} restarted while it had this run.")
    held = word is not None and run.id in _ids(word.runs)
    if left and not held and (run.state == "sending" or run.unconfirmed):
        return Finding("reroute", f"{run.address} left without taking it")
    if word is None or (word is not lease and word.last_seen + evidence.lease_ms <= evidence.now):
        return _vanished(run, evidence, word.last_seen if word else None)
    if held:
        return Finding("clear")
    if word.runs is None or word.last_seen < run.claim + SETTLE_MS:
        return None
    return _disowned(run, evidence, word.last_seen)


def _judge_theirs(run: Run, evidence: Evidence) -> Finding | None:
    key = run.executor
    departure, answer = (
        evidence.departures.get((key, None)),
        evidence.answers.get((key, run.job_id)),
    )
    if departure and departure.reason == "expired" and key not in evidence.members:
        return _vanished(run, evidence, departure.last_seen)
    if answer is None or run.state != "running":
        return None
    if answer == "idle":
        return _disowned(run, evidence, evidence.now)
    if answer == "busy" or (answer == "nonsense" and not run.unconfirmed):
        return Finding("clear")
    if run.doubt != "unreachable" or run.doubted_at is None:
        return Finding("unreachable", at=evidence.now)
    if run.doubted_at + evidence.lease_ms > evidence.now or evidence.outage_ended:
        return None
    return Finding("lose", f"{run.address} has not answered since {time_text(run.doubted_at)}.")


def _vanished(run: Run, evidence: Evidence, last_seen: int | None) -> Finding | None:
    when = f" Its last heartbeat was at {time_text(last_seen)}." if last_seen else ""
    why = f"{run.address} vanished while it had this run.{when}"
    return None if evidence.outage_ended else Finding("lose", why)


def _disowned(run: Run, evidence: Evidence, at: int) -> Finding | None:
    if run.doubt != "disowned" or run.doubted_at is None:
        return Finding("disowned", at=at)
    # A little under a sweep, since two sweeps are never exactly that far apart.
    if at - run.doubted_at < evidence.sweep_ms * 0.8:
        return None
    # Its result may be among those that the outage kept the executor from delivering.
    if evidence.outage_ended and run.claim <= evidence.outage_ended:
        return None
    return Finding(
        "lose", f"{run.address} says that it does not have this run, and sent no result."
    )


@lru_cache(maxsize=256)
def _ids(runs: str | None) -> frozenset[int]:
    return json.decode(runs or "[]", type=frozenset[int])
