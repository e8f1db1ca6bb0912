"""More is due than can be sent."""

from jobroll_admin.db.tables.runs import runs
from jobroll_admin.dispatch.admission import SCHEDULED_BEHIND
from tests.support.waiting import wait_for

JOBS = 100


def test_overload_makes_runs_late_on_record_and_passes_by_itself(make_cluster):
    cluster = make_cluster(lease=60).start()
    [node] = cluster.nodes
    cluster.xxl_executor("theirs", "sluggish")
    cluster.worker()
    cluster.wait_for_executors()
    cluster.add_jobs("theirs", JOBS, every=1)
    cluster.add_jobs("theirs", JOBS, every=1, overlap="skip")
    late = runs.c.started_at > runs.c.due_at + 2000
    wait_for(lambda: cluster.runs(late) and cluster.runs(runs.c.state == "skipped"))

    # Heartbeats, other apps' runs and their results still get through.
    cluster.worker("newcomer")
    for app in "ours", "newcomer":
        cluster.wait_for_run(cluster.trigger(app), "succeeded")
    node.wait_for_health(200)
    waiting = cluster.runs(runs.c.state == "queued")
    assert all(run.message.startswith("Waiting") for run in waiting)
    assert 0 < len(waiting) <= JOBS * (SCHEDULED_BEHIND + 3)

    cluster.journal.release()
    cluster.verify()
    assert not cluster.ever_lost()
