import json
import re
import subprocess
import sys
from contextlib import contextmanager

from click import unstyle

from harness.admin import ACCESS_TOKEN, JOBROLL
from harness.waiting import free_port, wait_for
from jobroll_executor import Executor

NASTY = "[red]x[/red] \x1b]0;title\x07 \x9b2J \u202e"


@contextmanager
def running(admin, *arguments, stderr=None):
    command = [*JOBROLL, *map(str, arguments)]
    with subprocess.Popen(
        command, env=admin.env, stdout=subprocess.PIPE, stderr=stderr, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_jobs_are_listed_paused_and_resumed_by_id_or_name(jobroll, app, make_job):
    first, _ = make_job("账单", cron="0 2 * * *"), make_job("only-here", every=60)
    jobroll("pause", first, "missing", exits=1)
    assert json.loads(jobroll("list", "--app", app, "--status", "paused", "--json").stdout) == []
    jobroll("pause", first, "only-here")
    assert "next due" in jobroll("resume", f"{app}/账单").stdout
    lines = unstyle(jobroll("list", "--app", app).stdout).splitlines()
    assert lines[1].split()[1:] == [f"{app}/only-here", "paused", "-", "every", "60", "s"]
    assert lines[2].endswith("0 2 * * * (UTC)")
    assert lines[2].index("active") == lines[0].index("STATE") - len("账单")


def test_jobs_are_deleted_children_first_and_only_if_all_exist(jobroll, admin, app, make_job):
    parent, child, _ = make_job("parent"), make_job("child", after=["parent"]), make_job("kept")
    assert "no job" in jobroll("delete", child, "missing", exits=1).stderr
    assert "runs after" in jobroll("delete", parent, exits=1).stderr
    assert jobroll("delete", f"{app}/parent", child).stdout.count("Deleted") == 2
    assert [job["name"] for job in admin.get("/jobs", app=app)["items"]] == ["kept"]


def test_a_name_that_two_apps_have_is_not_guessed_at(jobroll, admin, app, make_job):
    make_job("twin")
    admin.post("/jobs", {"app": f"{app}-b", "name": "twin", "handler": "echo"})
    assert f"{app}-b/twin" in jobroll("trigger", "twin", exits=1).stderr
    assert "no job" in jobroll("trigger", f"{app}/", exits=1).stderr


def test_waiting_exits_with_the_outcome_after_all_shards_and_retries(jobroll, make_job, worker):
    job = make_job("flaky", "flaky", shards=2, retries=1, retry_delay=0.1)
    assert (
        "(shard 1, attempt 2) succeeded" in jobroll("trigger", job, "--params=1", "--wait").stdout
    )
    outcome = json.loads(jobroll("trigger", job, "--params=2", "--wait", "--json", exits=1).stdout)
    assert (outcome["state"], outcome["message"]) == ("failed", "KeyError: 'CHF'")
    assert "attempt 3" in jobroll("rerun", outcome["runs"][1]["id"], "--wait").stdout
    failures = json.loads(jobroll("runs", job, "--state=failed", "--since=1h", "--json").stdout)
    assert [run["attempt"] for run in failures] == [2, 1, 1]


def test_failures_are_listed_rerun_and_dismissed_many_at_once(
    jobroll, admin, app, make_job, worker
):
    def listed(*command):
        return [run["id"] for run in json.loads(jobroll(*command, "--app", app, "--json").stdout)]

    jobs = make_job("once", "flaky", params="1", shards=2), make_job("always", "flaky", params="9")
    for job in jobs:
        jobroll("trigger", job, "--wait", exits=1)
    always, once = listed("failures")
    assert "KeyError" in jobroll("failures", "--job", f"{app}/once").stdout
    address = admin.get(f"/runs/{once}")["address"]
    on_it = "runs", "--state=failed", "--time=ended", "--since=1h", "--executor"
    assert (listed(*on_it, address), listed(*on_it, "http://other/")) == ([always, once], [])
    assert "2 failures?" in jobroll("failures", "rerun", "--app", app, input="n\n", exits=1).stderr
    jobroll("failures", "--app", app, "dismiss", "--yes", exits=2)
    partly = json.loads(jobroll("failures", "rerun", once, once - 1, "--json", exits=1).stdout)
    assert [each["run"] for each in partly["refused"]] == [once - 1]
    assert admin.wait_for_run(*partly["runs"])["state"] == "succeeded"
    assert "Dismissed 1 failure." in jobroll("failures", "dismiss", "--app", app, "--yes").stdout
    assert listed("failures") == []


def test_the_queue_says_how_much_waits_and_why(jobroll, app, make_job):
    jobroll("trigger", make_job("early", shards=3))
    wait_for(lambda: re.search(f"{app} +3 .* 3: .*executor", jobroll("queue").stdout))


def test_fires_that_wait_for_parents_are_released_or_dismissed(jobroll, app, make_job, worker):
    parents = [make_job(name, cron="0 0 0 1 1 ? 2099") for name in ("left", "right")]
    child = make_job("child", after=parents)
    for parent in parents:
        jobroll("trigger", parent, "--wait")
    newer, older = map(str.split, jobroll("waiting", "list", child).stdout.splitlines()[1:])
    assert {newer[-1], older[-1]} == {f"{app}/left", f"{app}/right"}
    assert older[0] in jobroll("waiting", "release", child, exits=1).stderr
    jobroll("waiting", "dismiss", child, older[0])
    assert "Queued run" in jobroll("waiting", "release", child).stdout
    assert "No fire" in jobroll("waiting", "dismiss", child, exits=1).stderr


def test_a_run_outlives_a_wait_that_gives_up_and_can_be_killed(jobroll, admin, make_job, worker):
    trigger = "trigger", make_job("hold", "hold"), "--idempotency-key", "月末"
    jobroll(*trigger, "--timeout", 0, exits=124)
    [run] = json.loads(jobroll(*trigger, "--json").stdout)["runs"]
    admin.wait_for_run(run, "running")
    assert "stopping" in jobroll("kill", run).stdout
    jobroll(*trigger, "--wait", exits=4)


def test_waiting_says_once_that_there_is_no_executor(jobroll, admin, app, make_job, request):
    job = make_job("early", shards=3)
    with running(admin, "trigger", job, "--wait", stderr=subprocess.PIPE) as waiter:
        assert "Queued 3 runs" in waiter.stderr.readline()
        reason = waiter.stderr.readline().partition(": ")[2]
        assert "executor" in reason
        request.getfixturevalue("worker")
        assert reason not in waiter.stderr.read()
        assert waiter.wait() == 0


def test_a_log_is_followed_while_the_run_goes_on(jobroll, admin, make_job, worker):
    [run] = admin.post(f"/jobs/{make_job('hold', 'hold')}/trigger")["runs"]
    with running(admin, "logs", run, "--follow") as follower:
        first = follower.stdout.readline()
        assert "first" in first
        worker.release.set()
        rest = follower.stdout.read()
        assert (follower.wait(), "last" in rest) == (0, True)
    assert jobroll("logs", f"{worker.app}/hold").stdout == first + rest


def test_what_people_wrote_never_steers_the_terminal(jobroll, make_job, worker):
    job = make_job("nasty")
    waited = jobroll("trigger", job, "--params", NASTY, "--wait")
    as_json = jobroll("runs", job, "--json")
    assert json.loads(as_json.stdout)[0]["message"] == NASTY
    refused = jobroll("pause", NASTY, exits=1)
    for result in (waited, as_json, refused, jobroll("runs", job), jobroll("logs", "nasty")):
        assert "[red]x[/red]" in result.output
        assert not set("\x1b\x07\x9b\u202e") & set(unstyle(result.output))


def test_a_backfill_asks_first_and_reads_dates_in_the_jobs_zone(jobroll, admin, make_job):
    job = make_job("nightly", cron="0 2,23 * * *", timezone="Asia/Shanghai")
    backfill = "backfill", job, "2020-01-01", "2020-01-01"
    assert "2 due times" in jobroll(*backfill, input="n\n", exits=1).stdout
    assert admin.get("/runs", job=job)["items"] == []
    jobroll(*backfill, "--yes")
    times = [run["scheduled_at"] for run in admin.get("/runs", job=job)["items"]]
    assert times == ["2020-01-01T15:00:00Z", "2019-12-31T18:00:00Z"]
    assert "must look like" in jobroll("backfill", job, "01/02/2020", "1d", exits=2).stderr


def test_a_watcher_sees_an_executor_drained_and_resumed(jobroll, admin, app, make_stub):
    stub = make_stub(admin, app).register()
    with running(admin, "executors", "--app", app, "--watch") as watcher:
        rows = (line.split() for line in watcher.stdout if stub.address in line)
        id, _, _, state, *_ = next(rows)
        assert state == "active"
        jobroll("executors", "drain", f"127.0.0.1:{stub.port}")
        assert next(rows)[3] == "draining"
        jobroll("executors", "resume", id)
        assert next(rows)[3] == "active"


def test_a_wrong_url_or_token_is_named_with_the_fix(jobroll, admin):
    nobody = f"http://127.0.0.1:{free_port()}"
    assert "connection refused" in jobroll("list", exits=1, JOBROLL_ADMIN_URL=nobody).stderr
    assert "JOBROLL_API_TOKEN" in jobroll("list", exits=1, JOBROLL_API_TOKEN="wrong").stderr
    for path in ("/console", "/api"):
        assert "without /api" in jobroll("list", exits=1, JOBROLL_ADMIN_URL=admin.url + path).stderr


def test_the_commands_need_nothing_of_the_admin():
    code = """
import sys
from jobroll_executor.cli import COMMANDS, main
for name in COMMANDS:
    main.get_command(None, name)
heavy = {"jobroll_admin", "flask", "pydantic", "sqlalchemy", "aiohttp", "requests"}
print(heavy & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_job_follows_the_live_workers_code_until_it_is_adopted(jobroll, admin, app):
    def make_worker(**job):
        executor = Executor(app, admin=admin.url, token=ACCESS_TOKEN, pull=True, grace=0)
        executor.handler("report", **job)(lambda: None)
        return executor

    def listed():
        return jobroll("list", "--app", app).stdout

    with make_worker(cron="0 0 1 1 *"):
        with make_worker(cron="0 0 2 2 *"):
            wait_for(lambda: "0 0 2 2 *" in listed())
        wait_for(lambda: "0 0 1 1 *" in listed())
    with make_worker():
        wait_for(lambda: "left code" in listed())
        assert "until `jobroll adopt`" in jobroll("resume", f"{app}/report").stdout
        assert "next due at" in jobroll("adopt", f"{app}/report").stdout


def test_a_run_says_that_its_worker_lacks_the_apps_own_token(admin, app, worker, make_job):
    own = admin.post(f"/apps/{app}/token")["token"]
    command = [*JOBROLL, "token", "--app", app]
    assert subprocess.check_output(command, env=admin.env, text=True).strip() == own
    job = make_job("job")

    def explained():
        # The engine process learns of the new token up to a second later.
        admin.post(f"/jobs/{job}/trigger")
        runs = admin.get("/runs", app=app)["items"]
        return any(f"does not have the token of the app {app}" in run["message"] for run in runs)

    wait_for(explained)
    assert admin.api("DELETE", f"/apps/{app}/token").ok
