"""SIGKILL at each step between planning a fire and storing its result."""

import pytest

from harness.faults.processes import STEPS
from harness.waiting import wait_for
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.services.jobs.queries import get_job


@pytest.mark.parametrize(
    ("kind", "failure", "steps"),
    [
        ("postgres", "kill process", STEPS),
        # A whole node is slow to start again, so it dies only inside a write and after one.
        ("sqlite", "kill node", ["dispatcher-before-commit", "results-after-commit"]),
    ],
    ids=["process", "node"],
)
def test_a_kill_at_any_step_loses_and_doubles_nothing(make_cluster, kind, failure, steps):
    cluster = make_cluster(kind).start()
    [node] = cluster.nodes
    cluster.mixed_fleet()
    # Whatever the other jobs wait for, this one brings every step about each second.
    cluster.add_jobs("ours", every=1, params="1", overlap="allow")
    for step in steps:
        node.fail_at(step, failure)
        node.revive()
    cluster.verify()


def test_runs_caught_in_sending_are_resent_to_our_executors_and_never_to_others(make_cluster):
    cluster = make_cluster(lease=5).start()
    [node] = cluster.nodes
    cluster.worker()
    cluster.xxl_executor()
    cluster.xxl_executor("mute", "mute")
    cluster.wait_for_executors()
    arrived = cluster.hold("mute")
    node.kill()
    ours, theirs = cluster.trigger("ours"), cluster.trigger("theirs")
    node.plan_failure("dispatcher-after-commit", "kill node")
    node.start(wait=False).process.wait(60)
    assert {run.state for run in cluster.runs(runs.c.id > arrived)} == {"sending"}

    node.start()
    cluster.wait_for_run(ours, "succeeded")
    assert "does not have this run" in cluster.wait_for_run(theirs, "lost").text
    assert cluster.wait_for_run(arrived, "running").unconfirmed
    assert cluster.verify().lost_in_sending == 1
    cluster.wait_for_run(arrived, "succeeded")


def test_whatever_was_acknowledged_outlives_a_kill(make_cluster, make_stub):
    cluster = make_cluster(lease=90).start()
    [node] = cluster.nodes
    staying, leaving = make_stub(node, auto=False).register(), make_stub(node, "other").register()
    job = node.post("/jobs", {"app": "billing", "name": "close", "handler": "close"})["id"]
    [run] = node.post(f"/jobs/{job}/trigger")["runs"]
    wait_for(lambda: staying.runs)
    assert node.api("PATCH", f"/jobs/{job}", json={"params": "edited"}).ok
    leaving.deregister()
    staying.finish(run)
    node.kill()

    assert cluster.addresses() == {staying.address}
    assert get_job(cluster.ctx, SYSTEM, job).spec.params == "edited"
    assert [(each.id, each.state) for each in cluster.runs()] == [(run, "succeeded")]
