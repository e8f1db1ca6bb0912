"""Making and changing jobs, in a browser."""

from playwright.sync_api import expect

from harness.admin import PASSWORD
from harness.waiting import wait_for
from jobroll_executor import Run
from tests.support.browser import fill, press


def choose_from_menu(page, name):
    page.get_by_label("More actions").click()
    page.locator(".dropdown").get_by_text(name).click()


def test_the_empty_home_page_shows_the_code_and_changes_when_a_worker_starts(
    make_page, admin, app, executor
):
    admin.post("/users", {"name": "new", "password": PASSWORD, "grants": {app: "viewer"}})
    page = make_page("new")
    expect(page.locator("pre").first).to_contain_text("@executor.handler")
    executor.handler("hello", cron="0 2 * * *")(lambda: None)
    executor.start()
    expect(page.get_by_text("Nothing needs attention")).to_be_visible()
    expect(page.get_by_role("link", name="hello")).to_be_visible()


def test_the_form_offers_handlers_explains_the_schedule_and_keeps_what_was_typed(
    page, admin, app, executor
):
    executor.handler("invoice")(lambda: None)
    executor.start()
    page.goto("jobs/new")
    fill(page, app=app, name="nightly", params="\n two\nlines ", cron="61 9 * * *")
    press(page, "invoice")
    times = page.locator("#next-times")
    expect(times).to_contain_text("minute")
    fill(page, cron="30 9 * * MON-FRI", timezone="asia/tokyo")
    expect(times).to_contain_text("At 09:30, Monday through Friday")
    expect(times.get_by_text("09:30:00 UTC+09:00")).to_have_count(5)

    page.get_by_text("Timeout and retries").click()
    fill(page, timeout="5x")
    press(page, "Create job")
    expect(page.locator("#timeout-note")).to_contain_text("got '5x'")
    expect(page.locator("#timeout")).to_be_focused()
    fill(page, timeout="5")
    press(page, "Create job")

    expect(page.get_by_role("heading", level=1)).to_have_text("nightly")
    [job] = admin.get("/jobs", app=app)["items"]
    typed = {"handler": "invoice", "params": "\n two\nlines ", "cron": "30 9 * * MON-FRI"}
    assert job == job | typed | {"timezone": "Asia/Tokyo", "timeout": 5}


def test_saving_changes_only_what_was_touched(make_page, add_job):
    job = add_job(
        at="2099-11-01T06:30:00Z",
        starts_at="2030-01-01T00:00:00.123Z",
        params="a\r\nb",
        exclude_dates=["2031-02-02", "2031-01-01"],
        after_any=[add_job("parent", app="elsewhere")],
        notify=["pager", "email"],
        retry_delay=0.25,
    )
    page = make_page(timezone_id="America/New_York")
    page.goto(f"jobs/{job}")
    expect(page.locator("#settings")).to_contain_text("2099-11-01 01:30:00")
    page.get_by_role("link", name="Edit").click()
    fill(page, owner="ada")
    press(page, "Save")
    expect(page.locator("#changes li").first.locator("p .faint")).to_have_text(["Owner"])


def test_fields_set_in_code_are_locked_until_the_job_leaves_the_code(
    page, admin, app, make_executor
):
    old = make_executor()
    old.handler("report", cron="0 2 * * *")(lambda: None)
    with old:
        [job] = wait_for(lambda: admin.get("/jobs", app=app)["items"])
        page.goto(f"jobs/{job['id']}/edit")
        expect(page.get_by_label("Cron expression Set in code")).to_be_disabled()
        fill(page, params="mine")
        press(page, "Save")
        expect(page.get_by_text("Saved the job.")).to_be_visible()

    with make_executor():
        page.goto(f"jobs?app={app}")
        expect(page.get_by_text("No longer in code")).to_be_visible()
        page.goto(f"jobs/{job['id']}/edit")
        expect(page.locator("#cron")).to_be_enabled()
        page.goto(f"jobs/{job['id']}")
        expect(page.get_by_text("so it fires only when triggered")).to_be_visible()
        press(page, "Adopt")
        expect(page.get_by_text("Next fire")).to_be_visible()
        expect(page.get_by_text("No longer in code")).to_be_hidden()


def test_jobs_are_paused_resumed_and_run_in_bulk(page, admin, app, add_job):
    ids = [add_job(name, cron="0 2 * * *") for name in ("one", "two", "three")]
    page.goto(f"jobs?app={app}")
    page.get_by_label("Select all").check()
    press(page, "Pause")
    expect(page.locator("tbody").get_by_text("Paused")).to_have_count(3)

    page.get_by_label("Select two").check()
    press(page, "Resume")
    expect(page.get_by_text("Resumed 1 job.")).to_be_visible()
    assert [admin.get(f"/jobs/{id}")["enabled"] for id in ids] == [False, True, False]

    for name in ("one", "three"):
        page.get_by_label(f"Select {name}").check()
    press(page, "Run now")
    press(page.get_by_role("dialog"), "Run now")
    expect(page.get_by_text("Triggered 2 jobs.")).to_be_visible()
    assert {run["job_id"] for run in admin.get("/runs", app=app)["items"]} == {ids[0], ids[2]}


def test_a_job_is_copied_run_with_other_params_and_deleted(page, admin, app, executor, add_job):
    @executor.handler("echo")
    def echo(run: Run):
        return f"Got {run.params}."

    executor.start()
    page.goto(f"jobs/{add_job('echo', retries=4)}")
    choose_from_menu(page, "Copy")
    press(page, "Create job")
    expect(page.get_by_role("heading", level=1)).to_have_text("echo-copy")
    assert [job["retries"] for job in admin.get("/jobs", app=app)["items"]] == [4, 4]

    choose_from_menu(page, "Run with options")
    fill(page, params="CHF")
    press(page, "Run it")
    expect(page.locator(".outcome")).to_contain_text("Got CHF.")

    page.get_by_role("link", name="View job").click()
    choose_from_menu(page, "Delete")
    expect(page.get_by_role("dialog")).to_contain_text("Delete echo-copy?")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_text("Deleted the job echo-copy.")).to_be_visible()
    assert [job["name"] for job in admin.get("/jobs", app=app)["items"]] == ["echo"]


def test_a_backfill_shows_its_count_before_anything_runs(page, admin, add_job):
    job = add_job(cron="0 2 * * *")
    page.goto(f"jobs/{job}")
    choose_from_menu(page, "Backfill")
    fill(page, start="2020-03-01T00:00", end="2020-03-03T02:00")
    press(page, "Count due times")
    expect(page.get_by_role("heading", name="3 due times")).to_be_visible()
    assert admin.get("/runs", job=job)["items"] == []
    fill(page, end="2020-03-03T02:01")
    expect(page.get_by_role("button", name="Start backfill")).to_have_count(0)
    press(page, "Count due times")

    page.get_by_role("button", name="Start backfill").dblclick()
    expect(page.get_by_text("Queued 3 fires.")).to_be_visible()
    days = [run["scheduled_at"][:13] for run in admin.get("/runs", job=job)["items"]]
    assert days == ["2020-03-03T02", "2020-03-02T02", "2020-03-01T02"]
