"""A few seconds of what bench/soak.py does for minutes."""

from harness.faults.caller import Caller
from harness.faults.chaos import Chaos
from harness.waiting import wait_for


def test_a_cluster_keeps_its_promises_through_random_faults(make_cluster):
    cluster = make_cluster("postgres", nodes=2).start()
    cluster.mixed_fleet()
    cluster.xxl_executor("theirs", "twice")
    chaos = Chaos(cluster, seed=6)
    with Caller(cluster) as caller:
        wait_for(lambda: caller.acknowledged)
        for _ in range(8):
            chaos.inflict()
            chaos.wait(0.3)
        chaos.end()
    assert chaos.inflicted
    cluster.verify()
