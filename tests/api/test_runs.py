from harness.waiting import wait_for
from jobroll_executor.wire import LOG_HEAD


def test_a_trigger_makes_a_run_for_each_shard_once_for_each_key(any_api):
    job = any_api.job(shards=2, enabled=False)
    body = {"params": "p", "scheduled_at": "2020-05-01T02:00:00+02:00"}
    ids = any_api.trigger(job, body, headers={"Idempotency-Key": "k"})
    assert any_api.trigger(job, body, headers={"Idempotency-Key": "k"}) == ids
    runs = any_api.get(f"/runs?job={job}&state=queued,Running&since=1970-01-01T00:00:00Z")["items"]
    assert [(run["id"], run["shard"], run["shard_total"]) for run in runs] == [
        (ids[1], 1, 2),
        (ids[0], 0, 2),
    ]
    expected = {"params": "p", "scheduled_at": "2020-05-01T00:00:00Z", "address": None}
    assert expected.items() <= any_api.get(f"/runs/{ids[0]}").items()
    log = any_api.get(f"/runs/{ids[0]}/log")
    assert (log["text"], log["done"]) == ("", False)


def test_the_outcome_of_a_rerun_leaves_out_what_went_before(any_api):
    first, second = any_api.trigger(any_api.job(shards=2))
    assert any_api.ok("POST", f"/runs/{first}/kill")["state"] == "killed"
    assert any_api.get(f"/runs/{first}/outcome")["done"] is False
    [again] = any_api.ok("POST", f"/runs/{first}/rerun", status=202)["runs"]
    assert [run["id"] for run in any_api.get(f"/runs/{first}/outcome")["runs"]] == [again, second]
    any_api.ok("POST", f"/runs/{again}/kill")
    outcome = any_api.get(f"/runs/{again}/outcome")
    assert (outcome["done"], outcome["state"], len(outcome["runs"])) == (True, "killed", 1)


def test_a_backfill_counts_before_it_fires(api):
    path = f"/jobs/{api.job(cron='0 2 * * *')}/backfill"
    days = {"start": "2020-01-01T00:00:00Z", "end": "2020-01-03T02:00:00Z"}
    shown = api.ok("POST", path, days | {"dry_run": True}, 202)
    assert (shown["count"], shown["runs"], shown["last"]) == (3, [], "2020-01-03T02:00:00Z")
    ids = api.ok("POST", path, days, 202)["runs"]
    times = [api.get(f"/runs/{id}")["scheduled_at"] for id in ids]
    assert times == [f"2020-01-0{day}T02:00:00Z" for day in (1, 2, 3)]
    assert len(api.get("/runs")["items"]) == 3


def test_a_job_shows_which_parents_it_waits_for(admin, app, make_stub):
    stub = make_stub(admin, app, auto=False).register()
    graph = {"extract": [], "a": ["extract"], "load": ["extract", "a"]}
    jobs = [{"app": app, "name": n, "handler": "h", "after": after} for n, after in graph.items()]
    extract, a, load = admin.post("/jobs", jobs)["ids"]
    [run] = admin.post(f"/jobs/{extract}/trigger")["runs"]
    running = admin.wait_for_run(run, "running")
    assert running["address"] == stub.address
    assert running["late_seconds"] >= 0
    stub.finish(run)
    [waiting] = wait_for(lambda: admin.get(f"/jobs/{load}")["waiting"])
    assert (waiting["parents"], waiting["scheduled_at"]) == ([a], running["scheduled_at"])


def test_a_follower_gets_the_end_of_a_cut_log_once_it_has_stopped_changing(admin, app, make_stub):
    stub = make_stub(admin, app)
    stub.replies["/jobroll/work"] = lambda _: {}
    presence = {"boot": "boot", "handlers": ["h"]}
    beat = {"registryGroup": "EXECUTOR", "registryKey": app, "registryValue": stub.address}
    admin.xxl("registry", beat | {"jobroll": presence})
    job = admin.post("/jobs", {"app": app, "name": "n", "handler": "h"})["id"]
    [run] = admin.post(f"/jobs/{job}/trigger")["runs"]
    admin.wait_for_run(run, "running")
    chunks = [{"id": run, "offset": 0, "text": "ab"}, {"id": run, "offset": LOG_HEAD, "text": "z"}]
    admin.xxl("jobroll/report", {"logs": chunks, "progress": [{"id": run, "done": 1, "total": 4}]})
    assert admin.get(f"/runs/{run}")["progress"] == {"done": 1, "total": 4}
    assert admin.get(f"/runs/{run}/log")["text"] == "abz"
    part = admin.get(f"/runs/{run}/log", offset=1)
    assert (part["text"], part["offset"], part["done"]) == ("b", 2, False)
    assert admin.post(f"/runs/{run}/kill")["stopping"] is True
    admin.xxl("jobroll/report", {"results": [{"id": run, "outcome": "killed"}]})
    part = admin.get(f"/runs/{run}/log", offset=2)
    assert (part["text"], part["done"]) == ("z", True)
