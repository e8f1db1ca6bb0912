"""One busy node goes through faults from which it must recover."""

import pytest

from harness.faults.cluster import Cluster
from harness.waiting import wait_for


@pytest.fixture(scope="module")
def cluster(server, tmp_path_factory):
    """Its whole history is checked after the last test."""
    with Cluster(tmp_path_factory.mktemp("cluster"), server("postgres"), lease=60) as cluster:
        cluster.start().mixed_fleet()
        yield cluster
        cluster.check()


@pytest.fixture
def node(cluster):
    yield cluster.nodes[0]
    print(cluster.nodes[0].log)


def assert_recovers(cluster):
    cluster.nodes[0].wait_for_health(200)
    cluster.wait_for_progress()


def test_commits_whose_answers_never_come_and_a_restart_lose_nothing(cluster, node):
    for statement in b"INSERT INTO runs", b"UPDATE runs":
        before = node.relay.tripped
        node.relay.cut_after(statement, b"COMMIT")
        wait_for(lambda before=before: node.relay.tripped > before)
    node.relay.mend()
    with cluster.database_stopped():
        node.wait_for_health(503)
    assert_recovers(cluster)
    assert not cluster.ever_lost()


def test_a_long_lock_shows_in_healthz_and_loses_nothing(cluster, node):
    with cluster.holding("LOCK TABLE jobs"):
        node.wait_for_health(503)
    assert_recovers(cluster)
    assert not cluster.ever_lost()


def test_a_node_tells_of_a_frozen_engine_and_replaces_a_dead_thread(cluster, node):
    """This comes last, because a run on its way to an XXL-JOB executor may be lost."""
    engine = node.child("engine")
    engine.suspend()
    node.wait_for_health(503)
    engine.resume()
    node.wait_for_health(200)

    node.fail_at("results-before-commit", "kill thread")
    wait_for(lambda: "The results thread died" in node.log)
    assert_recovers(cluster)
