"""More is due than can be sent, or than executors have slots for."""

from harness.waiting import wait_for
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.dispatch.admission import SCHEDULED_LIMIT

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
    shown = node.get("/runs?state=queued&app=theirs")["items"]
    assert all(run["message"].startswith("Waiting") for run in shown)
    waiting = cluster.runs(runs.c.state == "queued")
    assert 0 < len(waiting) <= JOBS * (SCHEDULED_LIMIT + 3)

    cluster.journal.release()
    cluster.verify()
    assert not cluster.ever_lost()


def test_a_backlog_outlasts_a_deploy_and_a_crash_and_its_jobs_take_turns(make_cluster):
    cluster = make_cluster("postgres", nodes=2).start()
    apps = "pushed", "pulled", "theirs"
    for app in apps:
        fields = {"params": "0.02", "overlap": "allow", "grace": 0, "misfire": "skip"}
        flood, *others = cluster.add_jobs(app, 4, **fields)
        cluster.enqueue(flood, 30)
        for job in *others, *cluster.add_jobs(app, priority=1, **fields):
            cluster.enqueue(job, 10)
    first = cluster.nodes[0]
    wait_for(lambda: len(first.get("/jobs?status=failing")["items"]) == 5 * len(apps))

    cluster.worker("pushed", "small"), cluster.worker("pulled", "small", "pull")
    cluster.xxl_executor()
    wait_for(lambda: len(cluster.journal.runs()) > 60)
    first.child("engine").kill()
    verdict = cluster.check(passes_allowed=8)
    assert verdict.executed + verdict.lost_in_sending == len(cluster.accepted)
    assert not any(run.state == "lost" for run in cluster.runs(runs.c.app != "theirs"))
