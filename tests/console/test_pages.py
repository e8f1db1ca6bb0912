"""What pages make of odd requests and of every state, with no browser."""

import html
import re
from collections import Counter
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace

from harness.admin import PASSWORD
from harness.waiting import free_port
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.app import create_app
from jobroll_admin.console.charts import hourly_chart
from jobroll_admin.console.graph import draw
from jobroll_admin.console.words import readable
from jobroll_admin.intake import Intake
from jobroll_admin.maintenance.rescuer import Rescuer
from jobroll_admin.services.apps import list_apps, save_app
from jobroll_admin.services.nodes import CheckIn
from jobroll_admin.services.runs import actions, backfills
from jobroll_executor.wire import LogChunk, Report, Result
from tests.access.visitors import sign_in
from tests.support.world import APP, World, address, millis

HUGE = "9" * 30


@pytest.fixture
def world(sqlite_ctx):
    return World(sqlite_ctx)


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
        ("/runs?since=yesterday", 400, "From must be a time"),
        ("/runs?until=0001-01-01", 400, "the year must be from 1971"),
        ("/runs?job=0", 200, "No runs match"),
        (f"/executors?cursor={2**63 - 1}", 200, "No executors match"),
        ("/jobs?q=%25&status=nope", 200, "No jobs match"),
        (f"/jobs/{job}/backfill?start=2021-01-01&end=2020-01-01", 400, "From must not be after To"),
        (f"/jobs/{job}/backfill?start=2020-01-01&end=2021-01-01", 200, "Choose a shorter range"),
        (f"/jobs/{job}/backfill?start=2040-01-01&end=2041-01-01", 200, "no past times"),
    ]:
        response = client.get(path, follow_redirects=True)
        assert (response.status_code, says in text_of(response)) == (status, True), path
    for path, form, says in [
        ("/jobs/pause", {"id": HUGE}, "Choose from 1 to 1,000 rows"),
        ("/jobs/new", {}, "App is required"),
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
        ("@daily", "At 00:00, every day"),
        ("*/15 * * * *", "Every 15 minutes"),
        ("0 0/57 * * * ?", "At 0 and 57 minutes past the hour"),
        ("0 */7 * * *", "At 00:00, 07:00, 14:00 and 21:00"),
        ("0 9 * * MON-FRI/2", "only on Monday, Wednesday, and Friday"),
        ("0 0 9 ? * MON-FRI/2", "Monday, Tuesday, Wednesday, Thursday, and Friday"),
        ("0 9 */10 * *", "on day 1, 11, 21, and 31 of the month"),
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


def test_why_a_log_or_a_node_fails_is_said_in_the_readers_language(client, world):
    world.beat(free_port() - urlsplit(address(0)).port)
    run = world.start(world.job())
    world.finish(run)
    CheckIn(world.ctx).run_once("The pruner is failing: KeyError")
    chinese = {"Accept-Language": "zh"}
    problem = client.get(f"/runs/{run}/log", headers=chinese).json["problem"]
    assert "连接被拒绝" in problem
    assert not re.search("[a-z]", re.sub(r"http\S*/", "", problem))
    assert "失败或卡住" in client.get("/nodes", headers=chinese).text
    world.time += 3_600_000
    assert "引擎已停止" in client.get("/nodes", headers=chinese).text


def test_a_browser_keeps_static_files_only_if_they_are_those_that_its_page_named(client):
    [script] = re.findall('src="(.*?js)"', client.get("/").text)
    with client.get(script) as kept, client.get("/static/older/console.js") as other:
        assert (kept.cache_control.max_age, other.cache_control.max_age) == (365 * 86_400, None)
        assert kept.text == other.text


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
        english = world.run(run).text.replace(
            "misfire policy is skip", "misfire policy is “Run none”"
        )
        assert english.replace(" UTC", "") in text_of(client.get(f"/runs/{run}"))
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
    backfills.backfill(world.ctx, SYSTEM, job, world.time - 2 * 86_400_000, world.time)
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


def page_text(client, path, language="en"):
    return text_of(client.get(path, headers={"Accept-Language": language}, follow_redirects=True))


def post(client, path, language="en", /, **form):
    headers = {"Accept-Language": language}
    return text_of(client.post(path, data=form, headers=headers, follow_redirects=True))


def link(client, path, pattern):
    """The address of the first link on a page whose markup, after the address, matches."""
    return html.unescape(re.search(rf'href="([^"]*)"[^>]*>{pattern}', client.get(path).text)[1])


def listed_runs(client, path):
    return [int(id) for id in re.findall(r'<tr id="run-(\d+)"', client.get(path).text)]


def test_an_interval_is_put_in_words_exactly(client, world):
    for seconds, words in [(3630, "Every 1 h 30 s"), (88_200, "Every 1 d 30 min")]:
        assert words in page_text(client, f"/jobs/{world.job(words, every=seconds)}")


def test_a_refusal_names_the_field_as_the_form_does_and_in_its_language(client):
    job = {"app": APP, "name": "new", "handler": "work"}
    for fields, english, chinese in [
        ({"timeout": "5x"}, "Timeout must be a valid integer", "超时时间必须是整数"),
        ({"retries": "101"}, "less than or equal to 100", "重试次数必须小于或等于 100"),
        ({"kind": "cron", "cron": "61 * * * *"}, "minute must be 0-59", "分钟必须是 0-59"),
        ({"kind": "cron", "cron": "@every 1h"}, '"Interval in seconds"', "固定间隔请以秒为单位"),
        ({"parents": "absent"}, "Parents: there is no job absent", "找不到任务 absent"),
        ({"app": "*"}, "App must not be *", "应用不能是 *"),
    ]:
        assert english in post(client, "/jobs/new", **job | fields)
        assert chinese in post(client, "/jobs/new", "zh", **job | fields)
    assert "Name must not be *" in post(client, "/apps/new", name="*")


def test_the_form_says_that_a_time_that_has_passed_fires_at_once_and_a_copy_drops_it(client, world):
    past = {"shown": "{}", "kind": "at", "at": "2030-01-01T00:00"}
    assert "Saving fires the job at once" in post(client, "/jobs/preview", **past)
    job = world.job(at="2030-01-01T00:00:00Z")
    assert len(world.step()) == 0 and len(world.runs(job)) == 1
    assert "it will never fire" in page_text(client, f"/jobs/{job}/edit")
    assert 'value="2030-01-01' not in client.get(f"/jobs/new?copy={job}").text


def test_each_count_links_to_the_runs_that_it_counted(client, world):
    world.join(1, 2)
    job = world.job(overlap="allow")
    world.finish(world.start(job), outcome="failed")
    long = world.start(job)
    world.time += 2 * 86_400_000
    world.join(1, 2)
    world.finish(long, outcome="failed")
    going = [world.start(job) for _ in range(3)]

    assert listed_runs(client, link(client, "/", '<span class="muted">Failures in 24 h')) == [long]
    on_first = [id for id in reversed(going) if world.run(id).address == address(1)]
    running = link(client, "/executors?q=9001", f"{len(on_first)}</a>")
    assert listed_runs(client, running) == on_first


def test_a_time_that_occurs_twice_says_which_it_is(client, world):
    client.set_cookie("jobroll_zone", "America/New_York")
    job = world.job(at="2030-11-03T06:30:00Z")
    assert "2030-11-03 01:30:00 UTC-05:00" in page_text(client, f"/jobs/{job}")


def test_many_missed_due_times_lead_to_a_backfill_of_exactly_those(client, world):
    job = world.job(cron="0 * * * *", timezone="Asia/Tokyo", misfire="skip")
    world.step(3 * 3600 + 600)
    [missed] = world.runs(job)
    assert "Backfill them" in post(client, f"/runs/{missed.id}/rerun")

    plan = link(client, f"/runs/{missed.id}", "<svg[^>]*><path[^>]*></svg>Backfill")
    assert "3 due times From 2030-03-04 15:00:00 UTC+09:00 to 2030-03-04 17:00" in page_text(
        client, plan
    )
    counted = dict(
        re.findall(r'hidden" name="(start|end|version)" value="(.*?)"', client.get(plan).text)
    )
    world.patch(job, cron="* * * * *")
    assert "changed since its due times were counted" in post(
        client, f"/jobs/{job}/backfill", **counted
    )
    assert len(world.runs(job)) == 1


def test_the_history_shows_the_part_that_changed_and_parents_by_name(client, world):
    parent, job = world.job("extract"), world.job("load", params=f"{'x' * 300}old{'y' * 300}")
    world.patch(job, params=f"{'x' * 300}new{'y' * 300}", after=[parent])
    for path in (f"/jobs/{job}", "/audit?q=LOAD&action=job.edit"):
        text = page_text(client, path)
        assert re.search(r"Params …x+oldy+… → …x+newy+…", text)
        assert re.search(r"Parents . → extract", text)
    assert "No entries match" in page_text(client, "/audit?q=extract&action=job.edit")


def test_a_token_is_made_once_and_shows_the_rights_that_its_owner_still_has(client, world):
    world.job()
    ada = {"name": "ada", "password": PASSWORD, "app": [APP, "biling"], "role": ["editor"] * 2}
    assert "No app is named biling, so that role gives nothing yet. Did you mean billing?" in post(
        client, "/users/new", **ada
    )
    hers = sign_in(client.application.test_client(), "ada")
    token = {"name": "deploy", "app": APP, "role": "editor", "lifetime": "7"}
    assert "Your new token" in post(hers, "/tokens/new", **token)
    assert "already have a token named deploy" in post(hers, "/tokens/new", **token)

    post(client, "/users/2", app=APP, role="viewer")
    assert "billing · Viewer Limited to its owner's rights." in page_text(client, "/tokens")
    post(client, "/tokens/1/revoke")
    assert "Revoked an API token deploy Owner ada" in page_text(client, "/audit")


def test_stale_forms_for_an_app_and_a_script_keep_what_someone_else_saved(client, world):
    def shown(path):
        return html.unescape(re.search('name="shown" value="(.*?)"', client.get(path).text)[1])

    save_app(world.ctx, SYSTEM, APP, addresses=[address(1)])
    stale = shown("/apps/1")
    save_app(world.ctx, SYSTEM, APP, addresses=[])
    post(client, "/apps/1", shown=stale, title="Billing", addresses=address(1))
    assert [(app.title, app.addresses) for app in list_apps(world.ctx, SYSTEM)] == [("Billing", [])]

    post(client, "/jobs/new-script", app=APP, name="s", language="GLUE_SHELL", source="first")
    stale = shown("/jobs/1/script")
    world.join()
    run = world.start(1)
    world.time += 1000
    post(client, "/jobs/1/script", shown=stale, source="theirs")
    assert "Source theirs → mine" in post(client, "/jobs/1/script", shown=stale, source="mine")
    assert link(client, f"/runs/{run}", "Version of") == "/jobs/1/script?version=1"


def test_fires_that_wait_for_parents_are_released_or_dismissed(client, world):
    world.join()
    parents = [world.job(name, cron="0 2 * * *") for name in ("one", "two")]
    child = world.job("child", after=parents)
    for parent in parents:
        world.finish(world.start(parent))
        world.step(1)
    page = client.get(f"/jobs/{child}").text
    newer, older = dict.fromkeys(re.findall('name="scheduled_at" value="(.*?)"', page))

    post(client, f"/jobs/{child}/waiting/dismiss", scheduled_at=newer)
    post(client, f"/jobs/{child}/waiting/release", scheduled_at=older)
    assert [run.scheduled_at for run in world.runs(child)] == [millis(older)]
    assert "Waiting for parents" not in page_text(client, f"/jobs/{child}")
    assert "No fire for" in post(client, f"/jobs/{child}/waiting/release", scheduled_at=older)


def test_deleting_names_the_children_and_a_deleted_job_stops_nothing_else(client, world):
    parent = world.job("parent")
    child = world.job("Überweisung", after=[parent])
    run = world.start(child)
    refused = client.post(f"/jobs/{parent}/delete", follow_redirects=True).text
    assert f'run after it: <a href="/jobs/{child}">Überweisung</a>' in refused

    post(client, f"/jobs/{child}/delete")
    said = post(client, "/jobs/pause", id=[child, parent])
    assert "1 of the jobs no longer exists. Paused 1 job." in said
    assert listed_runs(client, client.get("/runs?name=überweisung").location) == [run]


def test_a_run_says_when_its_executor_cannot_hear_a_kill_and_a_lost_one_is_followed(client, world):
    world.join()
    run = world.start(world.job())
    actions.kill(world.ctx, SYSTEM, run)
    assert "is being asked to stop it" in page_text(client, f"/runs/{run}")
    world.time += 60_000
    assert "Its executor is not answering" in page_text(client, f"/runs/{run}")
    world.lose(run)
    assert "data-complete" not in client.get(f"/runs/{run}").text


def test_colour_codes_and_a_java_executors_line_breaks_are_not_shown(client, world):
    world.join(boot="boot")
    run = world.start(world.job())
    world.report(
        Report([Result(run, "succeeded")], [LogChunk(run, 0, "\x1b[1;31mred\x1b[0m <br>")])
    )
    assert client.get(f"/runs/{run}/log.txt").text == "red <br>"
    assert readable(replace(world.run(run), boot=None), "a<br>b") == "a\nb"


def test_the_queue_says_how_much_waits_for_how_long_and_why(client, world):
    job = world.job("report")
    for _ in range(3):
        world.start(job)
    world.step(42)
    why = "Waiting: the app billing has no executors."
    text = page_text(client, "/queue")
    assert f"billing {why} 0 3 42 s" in text
    assert f"report billing {why} 3 42 s" in text
