"""When a run is given up, to the millisecond: what real processes can show only roughly."""

from types import SimpleNamespace

import pytest

from jobroll_admin.db.tables.registry import registry_state
from jobroll_admin.maintenance.lost_runs import Evidence, Suspect, judge
from jobroll_admin.maintenance.rescuer import Rescuer
from jobroll_admin.model.records import Run
from jobroll_admin.registry.leases import Departure, Lease
from tests.support.world import APP, World, address

KEY = ("billing", "http://127.0.0.1:9001/")
SWEEP, LEASE, CLAIM = 30_000, 90_000, 1_000_000
NOW = CLAIM + 10 * LEASE


def finding_for(*, lease=None, departure=None, answer=None, outage_ended=None, idle_at=0, **fields):
    usual = {"state": "running", "address": KEY[1], "claim": CLAIM}
    run = Run(7, 1, KEY[0], 1, "schedule", "schedule", 0, 0, 0, **usual | fields)
    evidence = Evidence(
        NOW,
        SWEEP,
        LEASE,
        outage_ended,
        members=[KEY] if lease else [],
        leases={KEY: lease} if lease else {},
        departures={(KEY, departure.boot): departure} if departure else {},
        answers={(KEY, run.job_id): answer} if answer else {},
        idle_at={(KEY, run.job_id): idle_at},
    )
    finding = judge(run, evidence)
    if isinstance(finding, Suspect):
        return finding.doubt or "clear"
    return finding and type(finding).__name__.lower()


def beat(boot="a", runs="[]", at=NOW):
    return Lease(1, KEY, boot, at, runs)


def gone(reason, boot="a", runs="[]", at=NOW):
    return Departure(KEY, boot, reason, at, runs)


DISOWNED = {"doubt": "disowned", "doubted_at": NOW - SWEEP}
UNREACHABLE = {"doubt": "unreachable", "doubted_at": NOW - LEASE}

OURS = {
    "held": ({"lease": beat(runs="[7]")}, None),
    "held again": ({"lease": beat(runs="[7]"), **DISOWNED}, "clear"),
    "left out of a heartbeat older than itself": ({"lease": beat(at=CLAIM + 999)}, None),
    "left out once": ({"lease": beat()}, "disowned"),
    "left out of the same heartbeat": ({"lease": beat(at=NOW - SWEEP), **DISOWNED}, None),
    "left out twice": ({"lease": beat(), **DISOWNED}, "lose"),
    "restarted, even in grace": ({"lease": beat("b"), "outage_ended": NOW}, "lose"),
    "expired": ({"departure": gone("expired", at=NOW - LEASE)}, "lose"),
    "expired, in grace": ({"departure": gone("expired", at=0), "outage_ended": NOW}, None),
    "leaving with it": ({"departure": gone("left", runs="[7]", at=NOW - LEASE + 1)}, None),
    "leaving, with a successor": (
        {"departure": gone("left", runs="[7]"), "lease": beat("b")},
        None,
    ),
    "silent while leaving": ({"departure": gone("left", runs="[7]", at=NOW - LEASE)}, "lose"),
    "left without taking it": ({"departure": gone("left"), "unconfirmed": True}, "reroute"),
}
THEIRS = {
    "busy": ({"answer": "busy", **DISOWNED}, "clear"),
    "busy after deregistering": ({"answer": "busy", "departure": gone("removed", None)}, None),
    "busy with a run sent just after it": ({"answer": "busy", "idle_at": CLAIM + 8000}, None),
    "busy with a later run": ({"answer": "busy", "idle_at": NOW}, "disowned"),
    "busy with a later run twice": ({"answer": "busy", "idle_at": NOW, **DISOWNED}, "lose"),
    "idle once": ({"answer": "idle"}, "disowned"),
    "idle twice": ({"answer": "idle", **DISOWNED}, "lose"),
    "idle twice after an outage": ({"answer": "idle", "outage_ended": CLAIM, **DISOWNED}, None),
    "sent after the outage": ({"answer": "idle", "outage_ended": CLAIM - 1, **DISOWNED}, "lose"),
    "silent once": ({"answer": "silence"}, "unreachable"),
    "silent a while": ({"answer": "silence", **UNREACHABLE, "doubted_at": NOW - LEASE + 1}, None),
    "silent for a lease": ({"answer": "silence", **UNREACHABLE}, "lose"),
    "talking nonsense, having taken it": ({"answer": "nonsense", **UNREACHABLE}, "clear"),
    "talking only nonsense": ({"answer": "nonsense", "unconfirmed": True, **UNREACHABLE}, "lose"),
    "expired": ({"departure": gone("expired", None)}, "lose"),
    "back after expiring": ({"departure": gone("expired", None), "lease": beat(None)}, None),
}


@pytest.mark.parametrize(("facts", "action"), OURS.values(), ids=OURS)
def test_our_executors_are_judged_by_their_heartbeats(facts, action):
    assert finding_for(boot="a", **facts) == action


@pytest.mark.parametrize(("facts", "action"), THEIRS.values(), ids=THEIRS)
def test_other_executors_are_judged_by_their_answers(facts, action):
    assert finding_for(**facts) == action


def test_a_forgotten_run_ends_while_later_runs_keep_its_executor_busy(make_ctx):
    world = World(make_ctx())
    world.join()
    job = world.job(overlap="allow")
    forgotten = world.start(job)

    def say_busy(asking):
        asking.close()
        return {((APP, address(1)), job): "busy"}

    rescuer = Rescuer(world.ctx, SimpleNamespace(call=say_busy))
    for expected in ("running", "lost"):
        world.step(SWEEP / 1000)
        world.ctx.db.write(
            lambda conn: conn.execute(registry_state.update().values(awake_at=world.time))
        )
        later = world.start(job)
        rescuer.rescue(world.ctx.mirror.current(), ask=True)
        assert (world.run(forgotten).state, world.run(later).state) == (expected, "running")
        world.finish(later)
