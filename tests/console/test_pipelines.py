"""Mending a pipeline in a browser, against a real admin and a real executor."""

from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from harness.waiting import wait_for
from jobroll_executor import Run
from tests.support.browser import PHONE, fill, press

DAYS = 30


def test_a_month_with_one_bad_day_is_mended(page, admin, executor, add_job):
    # Twelve hours from now, so that no due time comes during the test.
    next_due = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) + timedelta(hours=12)
    days = [next_due - timedelta(days=n) for n in range(DAYS, 0, -1)]
    broken, parsed, totals = {f"{days[11]:%F}/b"}, [], []

    @executor.handler("list")
    def list_files(run: Run):
        return [f"{run.scheduled_at:%F}/{name}" for name in "ab"]

    @executor.handler("parse")
    def parse(run: Run):
        parsed.append(run.item)
        assert run.item not in broken, "bad row"
        return 21

    @executor.handler("total")
    def total(run: Run):
        totals.append(run.scheduled_at)
        return sum(run.results["parse"])

    def succeeded(job):
        return len(admin.get("/runs", job=job, state="succeeded")["items"])

    executor.start()
    root = add_job("list", cron=f"0 {next_due.hour} * * *")
    last = add_job("total", after=[mapped := add_job("parse", map_over=root)])

    page.goto(f"jobs/{root}/backfill")
    fill(page, start=f"{days[0]:%FT%R}", end=f"{days[-1]:%FT%R}", parallel="10")
    press(page, "Count due times")
    expect(page.locator("#due-times li")).to_have_count(DAYS)
    expect(page.locator("#steps-to-run li")).to_have_text(["list", "parse", "total"])
    press(page, "Start backfill")
    wait_for(lambda: succeeded(last) == DAYS - 1 and succeeded(mapped) == 2 * DAYS - 1)
    wait_for(lambda: admin.get("/runs", job=mapped, state="failed")["items"])

    page.goto(f"jobs/{root}")
    expect(page.locator("#grid a.good")).to_have_count(3 * DAYS - 2)
    page.locator("#grid").get_by_role("link", name="Failed").click()
    expect(page.locator("h1")).to_contain_text(f"{days[11]:%F}")
    expect(page.locator("#graph a")).to_contain_text(["Succeeded", "Failed", "Not fired"])
    step = page.locator(f"#step-{mapped}")
    expect(step).to_contain_text("1 of 2 succeeded")
    expect(step.locator("li")).to_contain_text(["bad row"])

    broken.clear()
    step.get_by_role("link", name="Redo from here").click()
    expect(page.locator("main")).to_contain_text("the 1 item or shard that failed")
    expect(page.locator("#steps-to-run li")).to_have_text(["parse", "total"])
    assert len(parsed) == 2 * DAYS
    press(page, "Start redo")
    expect(page.get_by_text("Queued 1 rerun.")).to_be_visible()
    wait_for(lambda: succeeded(last) == DAYS)

    page.set_viewport_size(PHONE)
    page.reload()
    expect(page.locator(f"#step-{last} .result pre")).to_have_text("42")
    expect(page.locator("#timeline li")).to_have_count(3)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.goto(f"jobs/{root}")
    expect(page.locator("#grid a.good")).to_have_count(3 * DAYS)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert (parsed[2 * DAYS :], sorted(totals)) == ([f"{days[11]:%F}/b"], days)
