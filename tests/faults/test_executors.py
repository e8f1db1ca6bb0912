"""Executors that die, restart and misbehave, and ours through an outage of the admin."""

import time

from harness.waiting import wait_for
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.services.apps import save_app

ENDS = {
    "silent": "lost",
    "forgetful": "lost",
    "mute": "succeeded",
    "slow": "succeeded",
    "garbage": "succeeded",
    "early": "succeeded",
    "twice": "succeeded",
}


def test_runs_are_lost_only_where_executors_die_or_never_run_them(make_cluster):
    """All at once, since each case must wait out a lease."""
    cluster = make_cluster(lease=5).start()
    for habit in ENDS:
        cluster.xxl_executor(habit, habit)
    doomed = cluster.worker("push"), cluster.worker("pull", "pull"), cluster.xxl_executor("xxl")
    leaving = cluster.worker(), cluster.xxl_executor()
    by_hand = cluster.xxl_executor("by-hand", "unlisted")
    cluster.wait_for_executors()
    save_app(cluster.ctx, SYSTEM, "by-hand", addresses=[by_hand.address])

    odd = {cluster.trigger(habit, params="0.5"): end for habit, end in ENDS.items()}
    orphans = [cluster.hold(executor.app, retries=1, grace=600) for executor in doomed]
    healthy = {cluster.hold(executor.app) for executor in (*leaving, by_hand)}
    for executor in leaving:
        executor.process.terminate()
    for executor in doomed:
        executor.kill()
        cluster.worker(executor.app)
    two_leases_on = time.monotonic() + 2 * cluster.lease

    for run, end in odd.items():
        cluster.wait_for_run(run, end, seconds=120)
    for run in orphans:
        lost = cluster.wait_for_run(run, "lost")
        assert lost.address in lost.text
    wait_for(lambda: time.monotonic() > two_leases_on)
    assert not healthy & cluster.ever_lost()
    assert not {executor.address for executor in leaving} & cluster.addresses()

    cluster.journal.release()
    for executor in leaving:
        assert executor.process.wait(60) == 0
    verdict = cluster.check()
    assert (verdict.lost_in_sending, verdict.lost_with_executor) == (2, 3)
    assert len(cluster.runs(runs.c.attempt == 2, runs.c.state == "succeeded")) == 3


def test_a_restart_on_the_same_address_ends_the_old_runs_without_waiting_a_lease(make_cluster):
    cluster = make_cluster(lease=3600, sweep=0.5).start()
    restarting = cluster.worker(), cluster.xxl_executor()
    ours, theirs = (cluster.hold(executor.app) for executor in restarting)
    for executor in restarting:
        executor.kill()
        executor.start()
    assert "restarted" in cluster.wait_for_run(ours, "lost").text
    assert "does not have this run" in cluster.wait_for_run(theirs, "lost").text
    cluster.check()


def test_work_goes_around_an_executor_that_heartbeats_after_deregistering(make_cluster):
    cluster = make_cluster(lease=3600).start()
    ghost = cluster.xxl_executor("theirs", "ghost")
    cluster.xxl_executor()
    cluster.wait_for_executors()
    ghost.stop()
    assert ghost.address in cluster.addresses()
    for run in [cluster.trigger("theirs") for _ in range(6)]:
        cluster.wait_for_run(run, "succeeded")
    cluster.verify()


def test_our_executor_keeps_a_result_through_an_outage_and_its_own_restart(make_cluster):
    cluster = make_cluster(lease=60).start()
    [node] = cluster.nodes
    worker = cluster.worker()
    run = cluster.hold("ours")
    node.kill()
    cluster.journal.release()
    wait_for(lambda: list(cluster.folder.glob("state-*/*/*.json")), "the result to be saved")
    worker.kill()
    worker.start()
    node.start()
    cluster.wait_for_run(run, "succeeded")
    cluster.verify()
    assert not cluster.ever_lost()
