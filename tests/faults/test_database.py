"""A database that restarts, cannot be reached, is locked, or has no room."""

import resource
import time

from sqlalchemy import select

from harness.waiting import wait_for
from jobroll_admin.db.tables.registry import departures

LEASE = 5


def expired(cluster):
    with cluster.ctx.db.read() as conn:
        return conn.execute(select(departures).where(departures.c.reason == "expired")).all()


def test_an_outage_longer_than_a_lease_expires_nobody(make_cluster):
    cluster = make_cluster("mariadb", lease=LEASE).start()
    [node] = cluster.nodes
    cluster.mixed_fleet()
    long_runs = {cluster.hold("ours"), cluster.hold("theirs")}
    node.relay.stall()
    lease_ends = time.monotonic() + LEASE + 0.5
    node.wait_for_health(503)
    wait_for(lambda: time.monotonic() > lease_ends)
    node.relay.mend()
    node.wait_for_health(200)
    cluster.wait_for_progress()
    assert not expired(cluster)
    assert not long_runs & cluster.ever_lost()
    cluster.check()
    assert any(run.state == "missed" and run.count > 1 for run in cluster.runs())


def test_executors_fail_over_from_a_node_that_has_lost_the_database(make_cluster):
    cluster = make_cluster("postgres", nodes=2, lease=LEASE).start()
    cut_off, healthy = cluster.nodes
    cluster.worker()
    cluster.hold("ours")
    cut_off.relay.cut()
    lease_ends = time.monotonic() + LEASE + 1
    cut_off.wait_for_health(503)
    wait_for(lambda: time.monotonic() > lease_ends)
    healthy.wait_for_health(200)
    cluster.verify()
    assert not expired(cluster)


def test_a_full_disk_refuses_what_it_cannot_store_and_recovers(make_cluster):
    cluster = make_cluster(lease=60).start()
    [node] = cluster.nodes
    cluster.mixed_fleet()
    node.limit_files(0)
    node.wait_for_health(503)
    newcomer = {"registryGroup": "EXECUTOR", "registryKey": "new", "registryValue": node.url}
    assert "database is unavailable" in node.xxl("registry", newcomer)["msg"]
    node.limit_files(resource.RLIM_INFINITY)
    node.wait_for_health(200)
    cluster.verify()
    assert not cluster.ever_lost()


def test_no_lease_ends_while_the_web_process_cannot_take_heartbeats(make_cluster):
    cluster = make_cluster(lease=3).start()
    cluster.worker()
    run = cluster.hold("ours")
    web = cluster.nodes[0].child("web")
    # Frozen in a write, it would hold SQLite's lock and so stop the engine too.
    cluster.ctx.db.write(lambda _: web.suspend())
    lease_ends = time.monotonic() + cluster.lease + 1
    wait_for(lambda: time.monotonic() > lease_ends)
    web.resume()
    cluster.journal.release()
    cluster.wait_for_run(run, "succeeded")
    assert not expired(cluster)
    assert not cluster.ever_lost()
