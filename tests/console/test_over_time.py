"""What must hold while a person takes their time: through refreshes, Back, and others' changes.

These run on PostgreSQL, with the colleague on a second node. The other browser tests use SQLite.
"""

import re
import threading
from contextlib import closing

import pytest
from playwright.sync_api import expect
from sqlalchemy import func, insert, literal, select

from harness.admin import PASSWORD
from harness.waiting import wait_for
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.services.runs.listing import SCAN_LIMIT
from tests.alerts.receivers import Webhook
from tests.support.browser import fill, open_page, press, sign_in, skip_to_refresh


@pytest.fixture(scope="module")
def nodes(make_module_admin, server):
    url = server("postgres").create_database()
    started = [make_module_admin(database_url=url).start(wait=False) for _ in range(2)]
    return [node.wait_until_healthy() for node in started]


@pytest.fixture(scope="module")
def admin(nodes):
    return nodes[0]


@pytest.fixture
def page(make_page):
    page = make_page()
    page.clock.install()
    return page


@pytest.fixture(scope="module")
def colleague(browser, nodes):
    """In another session and another time zone."""
    with open_page(browser, nodes[-1].url, timezone_id="Asia/Tokyo") as page:
        yield sign_in(page)


def test_ticks_and_focus_last_through_a_refresh_and_new_rows_wait(page, admin, app, add_job):
    ids = [add_job(name, cron="0 2 * * *") for name in ("one", "two", "three")]
    page.goto(f"jobs?app={app}")
    page.get_by_label("Select one").check()
    add_job("new")
    admin.post(f"/jobs/{ids[1]}/pause")
    skip_to_refresh(page)
    expect(page.get_by_role("row", name="two")).to_contain_text("Paused")
    expect(page.locator("#held-back")).to_be_visible()
    expect(page.get_by_label("Select one")).to_be_focused()
    expect(page.get_by_label("Select new")).to_have_count(0)

    page.get_by_label("Select three").check()
    press(page, "Pause")
    expect(page.get_by_text("Paused 2 jobs.")).to_be_visible()
    assert [admin.get(f"/jobs/{id}")["enabled"] for id in ids] == [False] * 3


def test_back_and_save_keeps_a_pause_and_a_real_conflict_is_shown(page, colleague, admin, add_job):
    job = add_job(cron="0 2 * * *")
    page.goto(f"jobs/{job}/edit")
    fill(page, params="mine")
    page.get_by_role("link", name="Runs", exact=True).click()
    colleague.goto(f"jobs/{job}")
    colleague.get_by_role("button", name="Pause").dblclick(delay=100)
    expect(colleague.get_by_text("Paused 1 job.")).to_be_visible()
    page.go_back()
    expect(page.locator("#params")).to_have_value("mine")
    press(page, "Save")
    expect(page.get_by_text("Saved the job.")).to_be_visible()
    saved = admin.get(f"/jobs/{job}")
    assert (saved["params"], saved["enabled"]) == ("mine", False)

    page.get_by_role("link", name="Edit").click()
    expect(page.locator(".restored")).to_be_hidden()
    fill(page, cron="0 3 * * *")
    admin.api("PATCH", f"/jobs/{job}", json={"every": 60, "owner": "ada"})
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Schedule Interval → Cron")
    assert admin.get(f"/jobs/{job}")["every"] == 60
    page.reload()
    press(page, "Save")
    expect(page.get_by_text("Saved the job.")).to_be_visible()
    saved = admin.get(f"/jobs/{job}")
    assert (saved["cron"], saved["every"], saved["owner"]) == ("0 3 * * *", None, "ada")


def test_a_link_to_runs_shows_the_same_runs_in_another_zone(page, colleague, admin, add_job):
    job = add_job(at="2020-01-01T17:30:00Z", misfire="skip")
    wait_for(lambda: admin.get("/runs", job=job)["items"])
    colleague.goto(f"runs?job={job}")
    colleague.get_by_text("Any time").click()
    fill(colleague, since="2020-01-02T02:00", until="2020-01-02T03:00")
    press(colleague, "Filter")
    expect(colleague.locator("tbody")).to_contain_text("2020-01-02 02:30:00")
    expect(colleague.locator("footer")).to_contain_text("Asia/Tokyo (UTC+09:00)")

    page.goto(f"runs?{colleague.url.partition('?')[2]}")
    expect(page.locator(".period summary")).to_have_text("Due 2020-01-01 17:00 → 2020-01-01 18:00")
    expect(page.locator("tbody")).to_contain_text("2020-01-01 17:30:00")


def test_one_click_searches_back_until_it_finds_a_run(page, admin, app, add_job, trigger):
    [old] = trigger(job := add_job())
    admin.post(f"/runs/{old}/kill")
    since = admin.get(f"/runs/{old}")["finished_at"]
    # Copies of it, as if they had been recorded later and had ended long ago.
    series = func.generate_series(2, 2 * SCAN_LIMIT + 2).table_valued("n").render_derived()
    columns = {column.name: column for column in runs.c if column is not runs.c.id}
    columns |= {"attempt": series.c.n, "finished_at": literal(1)}
    copies = select(*columns.values()).select_from(runs.join(series, runs.c.id == old))
    admin.ctx.db.write(lambda conn: conn.execute(insert(runs).from_select(columns, copies)))

    page.goto(f"runs?job={job}&time=ended&since={since}")
    expect(page.locator(".pager")).to_contain_text("have not been searched yet")
    page.get_by_role("link", name="Search further back").click()
    expect(page.locator(f"#run-{old}")).to_be_visible()
    expect(page.get_by_role("link", name="Search further back")).to_have_count(0)


def test_failures_are_rerun_and_dismissed_many_at_once(
    page, admin, app, executor, add_job, trigger
):
    mended = threading.Event()
    executor.handler("work")(lambda: 1 / mended.is_set())
    executor.start()
    for name in ("one", "two", "three"):
        admin.wait_for_run(*trigger(add_job(name, handler="work")))
    mended.set()
    page.goto(f"failures?app={app}")
    expect(page.get_by_text("3 open failures")).to_be_visible()
    page.get_by_label("Select three").check()
    press(page, "Dismiss")
    press(page.get_by_role("dialog"), "Dismiss")
    expect(page.get_by_text("Dismissed 1 failure.")).to_be_visible()
    page.get_by_label("Select all").check()
    press(page, "Rerun")
    press(page.get_by_role("dialog"), "Rerun")
    expect(page.get_by_text("Queued 2 reruns.")).to_be_visible()
    wait_for(lambda: not admin.get("/failures", app=app)["items"])


def test_kill_does_not_turn_into_rerun_under_the_pointer(page, admin, executor, add_job, trigger):
    released = threading.Event()
    executor.handler("slow")(lambda: print("working") or released.wait(120))
    executor.start()
    [run] = trigger(job := add_job("slow"))
    admin.wait_for_run(run, "running")
    page.goto(f"runs/{run}")
    page.locator(".log pre", has_text="working").select_text()
    page.get_by_role("button", name="Kill").hover()
    released.set()
    admin.wait_for_run(run)
    skip_to_refresh(page)
    expect(page.locator(".outcome h2")).to_contain_text("Succeeded")
    expect(page.get_by_role("button", name="Kill")).to_be_disabled()
    assert page.evaluate("getSelection().toString()").strip() == "working"
    page.mouse.down()
    page.mouse.up()

    page.mouse.move(0, 0)
    press(page, "Rerun")
    expect(page.get_by_role("dialog")).to_contain_text("This has already succeeded.")
    assert len(admin.get("/runs", job=job)["items"]) == 1


def test_a_stale_user_form_gives_no_right_back(page, admin, app):
    rights = {"grants": {app: "editor"}, "is_admin": True}
    user = admin.post("/users", {"name": app, "password": PASSWORD} | rights)["id"]
    page.goto(f"users/{user}")
    page.get_by_label("Password").fill("never kept")
    admin.api("PATCH", f"/users/{user}", json={"grants": {}, "is_admin": False})
    page.reload()
    expect(page.get_by_label("Administrator")).to_be_checked()
    expect(page.get_by_label("Password")).to_be_empty()
    fill(page, password="another password")
    press(page, "Save")
    expect(page.get_by_role("row", name=app)).to_contain_text("No access")


def test_typing_lasts_through_the_end_of_a_session(page, admin, add_job):
    job = add_job()
    page.goto(f"jobs/{job}/edit")
    page.context.clear_cookies(name="jobroll_session")
    with page.expect_response("**/jobs/preview*") as preview:
        fill(page, params="typed slowly")
    assert preview.value.header_value("set-cookie") is None
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Your session had ended")
    fill(page, username="admin", password=PASSWORD)
    press(page, "Sign in")
    expect(page.locator(".restored")).to_be_visible()
    press(page, "Save")
    expect(page.get_by_text("Saved the job.")).to_be_visible()
    assert admin.get(f"/jobs/{job}")["params"] == "typed slowly"


def test_a_half_typed_date_is_shown_or_dropped(page, app):
    page.goto(f"jobs/new?app={app}")
    fill(page, name="dated", handler="work")
    page.get_by_text("Once", exact=True).click()
    page.locator("#at").press_sequentially("12")
    page.get_by_text("None", exact=True).click()
    page.get_by_text("Calendar").click()
    page.locator("#starts_at").press_sequentially("12")
    page.get_by_text("Calendar").click()
    press(page, "Create job")
    expect(page.locator("#starts_at")).to_be_focused()
    fill(page, starts_at="2030-01-01T00:00")
    press(page, "Create job")
    expect(page.get_by_text("Created the job.")).to_be_visible()


def test_a_test_message_goes_to_the_url_on_screen(page, admin, app):
    channel = admin.post("/channels", {"name": app, "url": "ops@example.com"})["id"]
    with closing(Webhook()) as typed:
        page.goto(f"channels/{channel}")
        fill(page, url=typed.url)
        press(page, "Send a test")
        expect(page.locator(".flashes")).to_have_text(
            re.compile("was delivered.*not been saved", re.S)
        )
        expect(page.locator("#url")).to_have_value(typed.url)
    assert admin.get(f"/channels/{channel}")["url"] == "ops@example.com"
