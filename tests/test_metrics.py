import json
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import delete

from harness.admin import ACCESS_TOKEN, API_TOKEN
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.app import create_app
from jobroll_admin.db.tables.runs import run_counts
from jobroll_admin.intake import Intake
from jobroll_admin.runs.totals import Totals
from jobroll_admin.services.accounts.tokens import create_token
from jobroll_admin.services.alerts.collector import collect
from jobroll_admin.services.runs.task_load import all_tasks
from tests.support.world import World


@pytest.fixture
def world(ctx):
    made = World(ctx)
    made.join()
    return made


@pytest.fixture
def client(ctx):
    intake = Intake(ctx)
    yield create_app(intake).test_client()
    intake.close()


@pytest.fixture
def scrape(ctx, world, client):
    def scrape(token=API_TOKEN):
        # A new one each time, as after a restart or on another node.
        totals = Totals(ctx.db)
        totals.unstored = world.sender.lateness
        totals.run_once()
        text = client.get("/metrics", headers={"Authorization": f"Bearer {token}"}).text
        return {
            (sample.name.removeprefix("jobroll_"), *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        }

    return scrape


@pytest.mark.parametrize("database", ["sqlite"])
def test_metrics_need_an_api_token(client):
    for headers in ({}, {"Authorization": f"Bearer {ACCESS_TOKEN}"}):
        reply = client.get("/metrics", headers=headers)
        assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_gauges_tell_the_state_of_each_app(world, scrape):
    busy = world.job("busy")
    for _ in range(3):
        world.start(busy)
    world.finish(world.start(world.job("broken", notify=["nowhere"])), outcome="failed")
    world.start(world.job(app="empty"))
    collect(world.ctx)

    assert {
        ("runs_running", "billing"): 1,
        ("runs_queued", "billing"): 2,
        ("runs_queued", "empty"): 1,
        ("jobs_failing", "billing"): 1,
        ("jobs_failing", "empty"): 0,
        ("jobs_starved", "empty"): 1,
        ("executors", "billing", "ready"): 1,
        ("executors", "empty", "ready"): 0,
        ("alerts_stuck", "billing", "nowhere"): 1,
    }.items() <= scrape().items()


def test_tasks_and_pools_tell_their_load(world, scrape):
    task = world.job("mail", task=True, overlap="allow", pool=world.pool(concurrency=2))
    world.enqueue(task, 5)
    world.trigger(task, delay=60_000)
    world.finish(world.step()[0], outcome="failed")
    world.step(10)
    world.start(world.job("no task"))

    found = {key: value for key, value in scrape().items() if key[0].startswith(("task", "pool"))}
    assert found == {
        ("task_queued", "billing", "mail"): 3,
        ("task_oldest_due_seconds", "billing", "mail"): 10,
        ("task_running", "billing", "mail"): 2,
        ("task_failures", "billing", "mail"): 1,
        ("task_held", "billing", "mail"): 0,
        ("task_starts_total", "billing", "mail"): 3,
        ("pool_running", "billing", "pool"): 2,
        ("pool_queued", "billing", "pool"): 3,
        ("pool_concurrency", "billing", "pool"): 2,
    }
    for seconds, recent in ((10, 3), (50, 1), (15, 0)):
        world.time += seconds * 1000
        assert [each.starts_in_minute for each in all_tasks(world.ctx, SYSTEM)] == [recent]
    world.start(world.job("later"))
    assert scrape()["task_starts_total", "billing", "mail"] == 3


def test_lateness_adds_up_across_passes(world, scrape):
    job = world.job(every=60, overlap="allow")
    world.step(59.52)
    scrape()
    world.step(62)
    world.trigger(job, scheduled_at=0)
    world.step()

    found = scrape()
    buckets = [found["run_lateness_seconds_bucket", "billing", le] for le in ("0.01", "1.0", "2.5")]
    assert buckets == [1, 2, 3]
    assert found["run_lateness_seconds_count", "billing"] == 3
    assert found["run_lateness_seconds_sum", "billing"] == 2.04


def test_outcomes_are_counted_once_and_never_go_down(world, scrape):
    job = world.job()
    run = world.start(job)

    def outcomes():
        found = scrape()
        return [found["runs_total", "billing", state] for state in ("lost", "succeeded")]

    world.lose(run)
    assert outcomes() == outcomes() == [1, 0]
    world.finish(run)
    assert outcomes() == [1, 1]
    for total in (2, 3, 4):
        world.step(5 * 3600)
        world.finish(world.start(job))
        assert outcomes() == outcomes() == [1, total]
    world.ctx.db.write(lambda conn: conn.execute(delete(run_counts)))
    assert outcomes() == [1, 4]


def test_a_token_sees_only_its_own_apps(world, scrape):
    odd = 'a "b" \\ 账单'
    world.job(app=odd)
    world.finish(world.start(world.job(notify=["nowhere"])), outcome="failed")
    collect(world.ctx)
    _, token = create_token(world.ctx, SYSTEM, "scraper", {odd: "viewer"})
    assert {key[1:2] for key in scrape(token)} == {(odd,)}


def test_json_logs_take_in_warnings_and_crashes():
    program = """if True:
        import threading, warnings
        from jobroll_admin.config import Settings
        from jobroll_admin.logs import configure_logging
        configure_logging(Settings(log_format="json"))
        warnings.warn("two\\nlines")
        thread = threading.Thread(target=lambda: {}["key"])
        thread.start()
        thread.join()
        1 / 0
    """
    log = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    warning, *crashes = map(json.loads, log.splitlines())
    assert "two\nlines" in warning["message"]
    causes = [crash["exception"].splitlines()[-1] for crash in crashes]
    assert causes == ["KeyError: 'key'", "ZeroDivisionError: division by zero"]
