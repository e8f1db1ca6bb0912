"""The commands and the client's methods for later calls, limits, holds and redoing."""

import json
import runpy
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from harness.admin import ACCESS_TOKEN, API_TOKEN
from harness.waiting import wait_for
from jobroll_executor import Pool
from jobroll_executor.client import Client

PIPELINE = Path(__file__).parents[2] / "examples/pipeline.py"


@pytest.fixture
def client(admin):
    with Client(admin.url, API_TOKEN) as client:
        yield client


def test_a_later_trigger_is_found_and_cancelled_by_its_key(jobroll, make_job, client):
    job = make_job("later", timezone="Asia/Tokyo")
    jobroll("trigger", job, "--delay=3d", "--key=order 7", "--priority=-5", "--expires=90")
    jobroll("trigger", job, "--run-at=2027-12-31T09:00", "--key=other")
    [run] = json.loads(jobroll("runs", job, "--key", "order 7", "--json").stdout)
    assert (run["state"], run["priority"]) == ("queued", -5)
    assert datetime.fromisoformat(run["due_at"]) > datetime.now(UTC) + timedelta(days=2)
    assert "Cancelled 1 run." in jobroll("cancel", job, "--key", "order 7").stdout
    assert next(client.list_runs(job, key="other")).due_at == datetime(2027, 12, 31, tzinfo=UTC)
    assert "use --delay" in jobroll("trigger", job, "--run-at=2h", exits=2).stderr
    assert "like 90m" in jobroll("trigger", job, "--delay=soon", exits=2).stderr


def test_a_held_job_keeps_its_triggers_until_it_is_released(jobroll, app, make_job, worker, client):
    job = make_job("held")
    jobroll("hold", job)
    assert " held " in jobroll("list", "--app", app).stdout.replace("\x1b[33m", "").replace(
        "\x1b[0m", ""
    )
    assert "Queued 2 runs" in jobroll("trigger", job, "--each=-", input="one\r\n\ntwo\n").stdout
    jobroll("cancel", job, "--waiting", input="n\n", exits=1)
    assert "Cancelled 2 runs." in jobroll("cancel", job, "--waiting", "--yes").stdout
    runs = client.trigger_many(job, [{"params": {"n": 1}}, {"params": "two", "delay": 0}])
    jobroll("release", job)
    assert [run.message for run in client.wait(runs).runs] == ['{"n":1}', "two"]
    assert (client.hold_job(job).held, client.release_job(job).held) == (True, False)


def test_pools_are_set_listed_exported_and_deleted(jobroll, app, client):
    jobroll("pools", "set", app, "mail?out", "--concurrency=2", "--rate=9/s")
    changed = jobroll("pools", "set", app, "mail?out", "--rate=None")
    assert "Concurrency: 2. Rate: no limit." in changed.stdout
    jobroll("pools", "set", app, "mail?out", "--rate=5/s")
    assert f"{app}/mail?out  2            5/s" in jobroll("pools", "--app", app).stdout
    exported = jobroll("export", "--app", app).stdout
    jobroll("pools", "delete", app, "mail?out")
    assert client.list_pools(app) == []
    assert f"+ pool {app}/mail?out" in jobroll("apply", "-", input=exported).stdout
    assert [(pool.concurrency, pool.rate) for pool in client.list_pools(app)] == [(2, "5/s")]


def test_a_schedule_is_created_and_then_updated_by_its_name(admin, app, client):
    first = client.save_job(app, "report-7", "report", cron="@daily", retries=2, params={"id": 7})
    again = client.save_job(app, "report-7", "report", every=timedelta(1), pool=Pool("db", 3))
    job = admin.get(f"/jobs/{first.id}")
    assert (again.id, job["cron"], job["every"], job["retries"]) == (first.id, None, 86400, 0)
    assert [(pool.name, pool.jobs) for pool in client.list_pools(app)] == [("db", 1)]


def test_the_example_pipelines_bad_day_is_mended_and_redone(
    jobroll, admin, client, monkeypatch, tmp_path
):
    def totals():
        return [run.message for run in client.list_runs("sales/total", states=["succeeded"])]

    monkeypatch.setenv("JOBROLL_ADMIN_URL", admin.url)
    monkeypatch.setenv("JOBROLL_ACCESS_TOKEN", ACCESS_TOKEN)
    monkeypatch.setenv("JOBROLL_CONNECT_IN_TESTS", "1")
    monkeypatch.setenv("SALES_FOLDER", str(tmp_path))
    days = "2020-01-06", "2020-01-08"
    executor = runpy.run_path(PIPELINE)["executor"]
    # Its schedule must not add a day of its own if the test runs at two in the morning.
    executor.jobs["list_files"]["ends_at"] = "2021-01-01T00:00:00Z"
    with executor:
        wait_for(lambda: admin.get("/jobs", app="sales")["items"])
        assert "for each item of list_files" in jobroll("list", "--app=sales").stdout
        said = jobroll("backfill", "sales/list_files", *days, "--parallel=2", "--yes").stdout
        assert "3 due times to run in that range. They are from 2020-01-0" in said
        assert "Each runs list_files, parse, total." in said
        wait_for(lambda: len(totals()) == 2 and any(client.list_failures(app="sales")))
        wait_for(lambda: not any(client.list_runs(app="sales", states=["queued", "running"])))

        said = jobroll("backfill", "sales/parse", *days, "--only-failed", "--dry-run").stdout
        assert "has 1 due time to run" in said
        said = jobroll("backfill", "sales/total", *days, "--dry-run").stdout
        assert "For 1 more, its parents have not succeeded." in said
        [failed] = client.list_failures(app="sales")
        assert failed.item.endswith("/geneva.csv")
        jobroll("rerun", failed.id, "--wait")
        wait_for(lambda: len(totals()) == 3)

        said = jobroll("rerun", failed.id, "--downstream", "--dry-run").stdout
        assert "Would run parse, total." in said
        jobroll("rerun", failed.id, "--downstream")
        wait_for(lambda: len(totals()) == 4)
        assert totals()[0] == totals()[1] != totals()[2]
    jobroll("delete", "sales/list_files", "sales/parse", "sales/total")
