"""What pages make of odd requests and of every state, with no browser."""

import html
import re
from collections import Counter
from contextlib import closing

import pytest

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.app import create_app
from jobroll_admin.console.charts import hourly_chart
from jobroll_admin.console.graph import draw
from jobroll_admin.intake import Intake
from jobroll_admin.maintenance.rescuer import Rescuer
from jobroll_admin.services.apps import save_app
from jobroll_admin.services.runs import actions
from tests.access.visitors import sign_in
from tests.support.world import APP, World, address

HUGE = "9" * 30


@pytest.fixture
def world(make_ctx):
    return World(make_ctx())


@pytest.fixture
def client(world):
    with closing(Intake(world.ctx)) as intake:
        yield sign_in(create_app(intake).test_client())


def text_of(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def test_odd_addresses_and_forms_are_answered_and_never_crash(client, world):
    job = world.job(every=1)
    for path, status, says in [
        (f"/runs/{HUGE}", 404, "Nothing is here"),
        ("/runs/7", 404, "There is no run 7."),
        (f"/runs?cursor={HUGE}&job=-1&state=nope&app=%00", 200, "No runs match"),
        ("/runs?since=yesterday", 400, "since must be a time"),
        ("/runs?until=0001-01-01", 400, "the year must be from 1971"),
        ("/runs?job=0", 200, "No runs match"),
        (f"/executors?cursor={2**63 - 1}", 200, "No executors match"),
        ("/jobs?q=%25&status=nope", 200, "No jobs match"),
        (f"/jobs/{job}/backfill?start=2021-01-01&end=2020-01-01", 400, "must not be after end"),
        (f"/jobs/{job}/backfill?start=2020-01-01&end=2021-01-01", 200, "Choose a shorter range"),
        (f"/jobs/{job}/backfill?start=2040-01-01&end=2041-01-01", 200, "no past times"),
    ]:
        response = client.get(path)
        assert (response.status_code, says in text_of(response)) == (status, True), path
    for path, form, says in [
        ("/jobs/pause", {"id": HUGE}, "Choose from 1 to 1,000 rows"),
        ("/jobs/new", {}, "app is required"),
        ("/jobs/new", {"kind": "cron"}, "Fill in the schedule"),
        (f"/jobs/{job}/edit", {"shown": "["}, "This form is damaged"),
        (f"/jobs/{job}/trigger", {"address": "elsewhere"}, "must be one of the executors"),
    ]:
        response = client.post(path, data=form)
        assert (response.status_code, says in text_of(response)) == (400, True), path


@pytest.mark.parametrize("language", ["en", "zh-CN"])
def test_every_state_of_a_run_has_its_sentence(client, world, language):
    world.join(boot="boot")
    job = world.job(overlap="allow")
    for outcome in ("succeeded", "failed", "timed_out", "killed"):
        world.finish(world.start(job), outcome=outcome)
    world.start(job)
    world.join(boot="another")
    world.trigger(job)
    world.step(5, answer=None)
    world.trigger(job)
    world.time += 120_000

    headlines = set()
    for run in world.runs():
        page = client.get(f"/runs/{run.id}", headers={"Accept-Language": language})
        headlines.add(
            re.sub(r"<[^>]*>", "", re.search("<h2>(.*?)</h2>", page.text, re.S)[1]).strip()
        )
    assert len(headlines) == len(set(world.states())) >= 7
    assert ("Failed 2 minutes ago on 127.0.0.1:9001" in headlines) == (language == "en")


def test_a_late_run_says_how_late(client, world):
    world.join()
    world.trigger(world.job())
    world.step(42)
    assert "42 s late" in text_of(client.get("/runs"))


def test_overdue_jobs_and_those_without_executors_say_so_at_home_and_on_their_pages(client, world):
    overdue = [world.job(f"overdue-{n}", expect_success_within=30) for n in range(9)]
    world.start(starved := world.job("starved"))
    world.step(40)

    home = text_of(client.get("/"))
    assert "1 without executors 9 overdue" in home
    assert (home.count("No success in the last 30 s."), "and 1 more" in home) == (8, True)
    assert text_of(client.get("/?overdue=all")).count("No success in the last") == 9
    assert "No success in the last 30 s." in text_of(client.get(f"/jobs/{overdue[0]}"))
    assert "waiting for an executor for 40 s" in text_of(client.get(f"/jobs/{starved}"))


def test_hand_entered_addresses_and_the_executors_they_shut_out_are_marked(client, world):
    world.join(1)
    save_app(world.ctx, SYSTEM, APP, addresses=[address(2)])
    page = text_of(client.get("/executors"))
    assert f"{address(1)} Not listed" in page
    assert f"{address(2)} Hand-entered" in page


def test_schedules_are_put_in_words_that_count_weekdays_as_the_expression_does(client):
    for cron, words in [
        ("0 9 * * 1", "At 09:00, only on Monday"),
        ("0 0 9 ? * 1", "At 09:00, only on Sunday"),
        ("0 9 * * *", "At 09:00, every day"),
        ("0 9 1 * 1", "on day 1 of the month, or on Monday"),
        ("@daily", "@daily"),
        ("0 0 30 2 *", "it will never fire"),
    ]:
        form = {"shown": "{}", "kind": "cron", "cron": cron}
        assert words in text_of(client.post("/jobs/preview", data=form))


def test_every_address_in_a_page_keeps_a_path_prefix(client, world):
    world.join()
    job = world.job()
    world.job("child", after=[job])
    world.finish(run := world.start(job), outcome="failed")
    for path in ("/", "/jobs", "/jobs/new", f"/jobs/{job}", "/runs", f"/runs/{run}", "/executors"):
        page = client.get(path, environ_overrides={"SCRIPT_NAME": "/ops"})
        targets = re.findall(r'(?:href|src|action|data-log|data-preview)="([^#].*?)"', page.text)
        assert len(targets) > 10
        assert [target for target in targets if not target.startswith("/ops/")] == []


def test_one_failure_among_a_million_successes_can_be_seen_in_the_chart():
    [bar] = hourly_chart({0: Counter(succeeded=999_999, lost=1)}).bars
    assert bar.pieces == [("failed", 98, 2), ("succeeded", 0, 98)]


def test_each_job_in_a_graph_is_to_the_right_of_its_parents_and_apart_from_the_others():
    links = {(5, 1), (5, 2), (1, 3), (2, 3), (5, 3), (4, 3)}
    boxes = draw(links).boxes
    assert all(boxes[parent][0] < boxes[child][0] for parent, child in links)
    assert len(set(boxes.values())) == 5


def test_the_engines_reasons_are_translated_and_a_handlers_words_are_not(client, world):
    world.join(boot="first", handlers=["work"])
    queueing, skipping = world.job("queueing"), world.job("skipping", overlap="skip")
    lost, _ = world.start(skipping), world.start(queueing)
    skipped, waiting, killed = world.start(skipping), world.start(queueing), world.start(queueing)
    actions.kill(world.ctx, SYSTEM, killed)
    mistyped = world.job("mistyped", handler="wrok", every=1, grace=1, misfire="skip")
    world.step(1)
    [missed] = world.runs(mistyped)
    starved = world.start(world.job("alone", app="<b>100%"))
    failed = world.start(world.job("failing"))
    world.finish(failed, outcome="failed", message="Killed by frost.")
    late = world.job("late", every=60, misfire="skip")
    world.step(2)
    world.join(boot="second", handlers=["work"])
    Rescuer(world.ctx, sender=None).rescue(world.ctx.mirror.current(), ask=False)

    def check(run, chinese):
        assert world.run(run).text.replace(" UTC", "") in text_of(client.get(f"/runs/{run}"))
        assert chinese in text_of(client.get(f"/runs/{run}", headers={"Accept-Language": "zh"}))

    check(waiting, "正在等待更早的运行结束")
    check(skipped, "该任务的重叠处理为跳过")
    check(killed, "终止。当时尚未开始")
    check(starved, "应用 <b>100% 没有执行器")
    check(missed.id, "但应用 billing 的执行器都没有处理函数 wrok")
    check(lost, f"{address(1)} 在执行该运行期间重启了")
    check(failed, "Killed by frost.")
    world.step(600)
    check(world.runs(late)[0].id, "个计划时间已延迟超过 60 秒")


def test_a_list_tells_backfilled_runs_apart_by_the_time_they_are_for(client, world):
    job = world.job(cron="0 2 * * *")
    actions.backfill(world.ctx, SYSTEM, job, world.time - 2 * 86_400_000, world.time)
    world.trigger(job)
    shown = re.findall(r"For (\S+ \S+)", text_of(client.get("/runs")))
    assert shown == ["2030-03-04 02:00:00", "2030-03-03 02:00:00"]


def test_a_job_in_several_kinds_of_trouble_has_one_row_on_the_home_page(client, world):
    job = world.job(grace=5, expect_success_within=1)
    world.join()
    world.finish(world.start(job), outcome="failed")
    world.leave()
    world.start(job)
    world.step(2)
    [row] = re.findall(r'<li id="\w+-\d+".*?</li>', client.get("/").text, re.DOTALL)
    assert re.findall("Failed|No executor|Overdue", row) == ["Failed", "No executor", "Overdue"]


def test_the_line_that_sets_an_executor_token_can_be_pasted_into_a_shell(make_ctx):
    ctx = make_ctx(access_token="two $words")
    save_app(ctx, SYSTEM, APP)
    with closing(Intake(ctx)) as intake:
        page = sign_in(create_app(intake).test_client()).get("/apps/1")
    assert "export JOBROLL_ACCESS_TOKEN='two $words'" in text_of(page)
