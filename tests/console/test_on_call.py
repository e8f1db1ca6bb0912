"""What someone on call does, in a browser, against a real admin and real executors."""

import threading

from playwright.sync_api import expect

from harness.admin import PASSWORD
from harness.waiting import wait_for
from jobroll_executor import Run
from tests.support.browser import PHONE, press

MARKUP = "<img src=x onerror=alert(1)>\"'&amp;"


def test_a_traceback_is_one_click_from_home_after_its_worker_has_gone(
    page, admin, app, executor, add_job, trigger
):
    executor.handler("rates")(lambda: {}["CHF"])
    with executor:
        admin.wait_for_run(*trigger(add_job("rates")))

    page.goto(".")
    page.get_by_role("link", name=f"rates {app}").click()

    expect(page.locator(".outcome h2")).to_contain_text("Failed")
    expect(page.locator(".outcome")).to_contain_text("KeyError: 'CHF'")
    expect(page.get_by_role("region", name="Log")).to_contain_text("Traceback (most recent call")


def test_one_click_reruns_the_failed_shard_and_releases_the_job_that_waits_for_it(
    page, admin, executor, add_job, trigger
):
    seen = []

    @executor.handler("transform")
    def transform(run: Run):
        seen.append((run.shard_index, run.scheduled_at.isoformat()))
        assert (run.shard_index, run.attempt) != (1, 1), "bad row"

    executor.handler("load")(lambda: "loaded")
    executor.start()
    parent = add_job("transform", shards=3)
    child = add_job("load", after=[parent])
    for run in trigger(parent, scheduled_at="2020-05-06T02:00:00Z"):
        admin.wait_for_run(run)

    page.goto(f"jobs/{child}")
    waits = page.locator("#waits")
    expect(waits).to_contain_text("The fire for 2020-05-06 02:00:00 is waiting for transform")
    expect(page.locator("#graph a")).to_contain_text(["Failed", "Waiting for parents"])
    press(waits, "Rerun")

    expect(page.locator(".outcome h2")).to_contain_text("Succeeded")
    assert seen[3:] == [(1, "2020-05-06T02:00:00+00:00")]
    wait_for(lambda: admin.get("/runs", job=child, state="succeeded")["items"])
    page.goto(f"jobs/{child}")
    expect(page.locator("#graph a")).to_contain_text(["Succeeded", "Succeeded"])
    expect(waits).to_have_count(0)


def test_a_run_shows_its_log_and_progress_live_and_is_still_stopping_until_it_has_stopped(
    page, executor, add_job, trigger
):
    watched, released = threading.Event(), threading.Event()

    @executor.handler("stubborn")
    def stubborn(run: Run):
        print("first")
        watched.wait(120)
        print("second")
        run.progress(3, 8)
        released.wait(120)
        return "stopped early" if run.cancelled else "finished"

    executor.start()
    page.goto(f"runs/{trigger(add_job('stubborn'))[0]}")
    log, headline = page.locator(".log pre"), page.locator(".outcome h2")
    expect(log).to_have_text("first")
    watched.set()
    expect(log).to_have_text("first second")
    expect(page.locator(".progress")).to_have_text("3 of 8")

    press(page, "Kill")
    press(page.get_by_role("dialog"), "Cancel")
    expect(headline).to_contain_text("Running for")
    press(page, "Kill")
    press(page.get_by_role("dialog"), "Kill")
    expect(headline).to_have_text("Still stopping on worker-1")
    released.set()
    expect(headline).to_contain_text("Killed")


def test_a_run_says_what_it_waits_for_and_its_failure_can_be_dismissed(
    page, admin, app, make_stub, add_job, trigger
):
    [run] = trigger(job := add_job())
    page.goto(f"runs/{run}")
    expect(page.locator(".outcome")).to_contain_text(f"Waiting: the app {app} has no executors")
    stub = make_stub(admin, app, auto=False).register()
    wait_for(lambda: stub.open)
    stub.finish(run, code=500)
    page.reload()
    press(page, "Dismiss")
    expect(page.get_by_role("button", name="Dismiss")).to_have_count(0)
    assert admin.get(f"/jobs/{job}")["failing_run"] is None


def test_the_log_of_someone_elses_executor_is_read_from_it(
    page, admin, app, make_stub, add_job, trigger
):
    stub = make_stub(admin, app, auto=False).register()
    content = {"fromLineNum": 1, "toLineNum": 1, "logContent": "from Java\n", "isEnd": False}
    stub.replies["/log"] = lambda body: {"code": 200, "content": content}
    [run] = trigger(add_job())
    admin.wait_for_run(run, "running")
    page.goto(f"runs/{run}")
    expect(page.locator(".log pre")).to_contain_text("from Java")


def test_the_executors_page_follows_a_join_a_drain_and_a_departure(page, admin, app, executor):
    page.goto(f"executors?app={app}")
    expect(page.locator("pre").first).to_contain_text(f"Executor('{app}')")

    executor.handler("report")(lambda: None)
    executor.start()
    row = page.get_by_role("row").filter(has_text="worker-1")
    expect(row).to_contain_text("report")
    press(row, "Drain")
    expect(row).to_contain_text("Drained")
    assert admin.get("/registry", app=app)["apps"].get(app, []) == []
    press(row, "Resume")
    expect(row.get_by_role("button")).to_have_text("Drain")

    page.mouse.move(0, 0)
    executor.stop()
    expect(row).to_have_count(0)
    expect(page.locator("#changes .state")).to_have_text(
        ["Left", "Resumed", "Told to drain", "Joined"]
    )


def test_runs_are_filtered_by_job_state_and_time(page, admin, app, executor, add_job, trigger):
    executor.handler("sound")(lambda: "fine")
    executor.handler("broken")(lambda: 1 / 0)
    executor.start()
    for name in ("sound", "broken"):
        admin.wait_for_run(*trigger(add_job(name)))
    jobs = page.locator("tbody strong")

    page.goto(f"runs?app={app}")
    expect(jobs).to_have_text(["broken", "sound"])
    page.get_by_label("State").select_option("Any failure")
    expect(jobs).to_have_text(["broken"])

    page.goto(f"runs?app={app}")
    page.get_by_label("Job name").fill("SOU")
    page.keyboard.press("Enter")
    expect(jobs).to_have_text(["sound"])
    page.get_by_text("Any time").click()
    page.get_by_label("To", exact=True).fill("2020-01-01T00:00")
    press(page, "Filter")
    expect(page.get_by_text("No runs match")).to_be_visible()


def test_markup_stays_text_and_every_page_fits_a_phone(
    make_page, admin, make_executor, add_job, trigger
):
    name = MARKUP + "w" * 120
    executor = make_executor(name, metadata={"name": name, "version": name, name: name})

    @executor.handler(name)
    def fails(run: Run):
        print(run.params)
        raise ValueError(run.params)

    executor.start()
    job = add_job(name, app=name, params=name, description=name, owner=name, cron="0 2 * * *")
    child = add_job("child", app=name, after=[job], notify=[name])
    [run] = trigger(job)
    admin.wait_for_run(run)

    page = make_page(viewport=PHONE)
    of_job = [f"jobs/{job}{rest}" for rest in ("", "/edit", "/trigger", "/backfill", "/calls")]
    for path in [
        ".",
        "jobs",
        "runs",
        "failures",
        "audit",
        "executors",
        f"runs/{run}",
        f"jobs/{child}",
        *of_job,
    ]:
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], path

    press(page, "Menu")
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Runs")


def test_a_job_is_found_and_run_by_keyboard_alone(page, app, executor, add_job):
    def tab_to(text):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.innerText").strip() == text:
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab does not reach {text}.")

    executor.handler(f"{app}-typed")(lambda: "by keyboard")
    executor.start()
    add_job(f"{app}-typed")
    page.goto("jobs")
    page.keyboard.type(f"/{app}-typed\n")
    page.wait_for_url("**/jobs?q=*")
    tab_to("Skip to content")
    tab_to(f"{app}-typed")
    page.wait_for_url("**/jobs/*")
    tab_to("Run now")
    expect(page.locator(".outcome")).to_contain_text("by keyboard")


def test_language_theme_and_zone_are_the_viewers(make_page, add_job):
    job = add_job(at="2099-01-01T00:00:00Z")
    page = make_page(locale="zh-CN", timezone_id="Asia/Shanghai")
    page.goto(f"jobs/{job}")
    expect(page.locator("#settings")).to_contain_text("下次触发2099-01-01 08:00:00")

    for choice in ("English", "Dark"):
        page.locator(".me summary").click()
        with page.expect_navigation():
            press(page, choice)
    expect(page.locator("#settings")).to_contain_text("Next fire")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


def test_people_see_only_the_buttons_they_may_use(make_page, admin, app, add_job, trigger):
    job = add_job()
    [run] = trigger(job)
    admin.post(f"/runs/{run}/kill")
    user = admin.post("/users", {"name": app, "password": PASSWORD})["id"]
    page = make_page(app)
    for role, on_job, on_run in [
        ("viewer", [], ["View job"]),
        ("operator", ["Pause", "Run now"], ["View job", "Rerun"]),
        ("editor", ["Edit", "Pause", "Run now"], ["View job", "Rerun"]),
    ]:
        assert admin.api("PATCH", f"/users/{user}", json={"grants": {app: role}}).ok
        buttons = page.locator(".page-head .button:visible:not(summary)")
        for path, wanted in ((f"jobs/{job}", on_job), (f"runs/{run}", on_run)):
            page.goto(path)
            expect(buttons).to_have_text(wanted)
        page.goto("jobs")
        expect(buttons).to_have_text(["New job"] if role == "editor" else [])
        expect(page.locator("[name=id]")).to_have_count(0 if role == "viewer" else 1)
