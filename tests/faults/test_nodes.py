"""Nodes that start together, stop in turn, freeze, or lose one of their parts."""

import time

import psutil
import pytest

from harness.faults.processes import wrong_clock
from harness.waiting import wait_for
from jobroll_admin.db.connect import POSTGRESQL_SETTINGS


def test_nodes_migrate_together_and_restart_in_turn_with_no_run_in_doubt(make_cluster):
    # MariaDB is the hard case, because it cannot roll a schema change back.
    cluster = make_cluster("mariadb", nodes=2, lease=60).start(migrated=False)
    assert len(cluster.nodes[0].get("/nodes")["items"]) == 2
    cluster.mixed_fleet()
    cluster.add_jobs("theirs", 50, every=1)
    for node in cluster.nodes:
        assert node.stop() == 0
        node.start()
    cluster.verify()
    assert not cluster.ever_lost()


def test_a_node_frozen_with_jobs_locked_holds_nobody_up_for_good(make_cluster):
    cluster = make_cluster("postgres", nodes=2, lease=30)
    other, sleeper = cluster.nodes
    assert "idle_in_transaction_session_timeout" in POSTGRESQL_SETTINGS
    sooner = POSTGRESQL_SETTINGS | {"idle_in_transaction_session_timeout": "4s"}
    sleeper.constants = {"jobroll_admin.db.connect.POSTGRESQL_SETTINGS": sooner}
    cluster.start(sleeper).add_usual_jobs("ours")
    sleeper.fail_at("dispatcher-before-commit", "freeze node")
    other.start()
    cluster.worker()
    cluster.wait_for_progress()
    sleeper.wake()
    sleeper.wait_for_health(200)
    cluster.check()


def test_a_node_that_wakes_with_claims_in_hand_runs_nothing_twice(make_cluster):
    cluster = make_cluster("mariadb", nodes=2, lease=30)
    sleeper, other = cluster.nodes
    cluster.start(sleeper).worker()
    cluster.wait_for_executors()
    sleeper.plan_failure("dispatcher-after-commit", "freeze node")
    run = cluster.trigger("ours")
    sleeper.wait_until_frozen()
    other.start()
    wait_for(lambda: run in cluster.journal.runs())
    sleeper.wake()
    # Whatever it had claimed has been sent or handed back by the time that it exits.
    assert sleeper.stop() == 0
    cluster.check()


def test_clocks_five_minutes_off_move_no_fire_and_expire_nobody(make_cluster):
    cluster = make_cluster("postgres", nodes=2, lease=60)
    for node, offset in zip(cluster.nodes, ["+5m", "-5m"], strict=True):
        node.extra_env = wrong_clock(offset)
    cluster.start()
    cluster.worker(**wrong_clock("-5m"))
    cluster.xxl_executor(**wrong_clock("+5m"))
    cluster.wait_for_executors()
    for app in "ours", "theirs":
        cluster.add_jobs(app, 5, every=1, params="0.6", timeout=120)
    cluster.verify()
    assert {run.state for run in cluster.runs()} <= {"succeeded", "skipped"}
    assert max(run.finished_at for run in cluster.runs()) < time.time() * 1000 + 1000
    assert not cluster.ever_lost()
    assert cluster.journal.read("start")[0].at != pytest.approx(time.time(), abs=120)


def test_sigterm_records_the_answer_to_a_run_in_flight(make_cluster, make_stub):
    cluster = make_cluster(lease=90).start()
    [node] = cluster.nodes
    stub = make_stub(node, auto=False).register()
    stub.replies["/run"] = lambda _: (node.process.terminate(), time.sleep(0.5), {"code": 200})[-1]
    run = cluster.trigger("billing")
    assert node.process.wait(60) == 0
    assert not cluster.wait_for_run(run, "running").unconfirmed


def test_a_frozen_engine_does_not_keep_a_node_from_stopping(make_cluster):
    cluster = make_cluster()
    [node] = cluster.nodes
    node.constants = {"jobroll_admin.node.links.STOP_SECONDS": 1}
    cluster.start()
    processes = node.processes()
    node.child("engine").suspend()
    assert node.stop() == 0
    wait_for(lambda: not any(map(is_alive, processes)), "its processes to exit")


def test_no_process_outlives_a_killed_supervisor(make_cluster):
    [node] = make_cluster().start().nodes
    supervisor, *children = node.processes()
    supervisor.kill()
    node.process.wait()
    wait_for(lambda: not any(map(is_alive, children)), "the children to exit")
    assert node.health() is None


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
