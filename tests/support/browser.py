"""A real Chromium, driven by Playwright, that fails a test on any error in a page."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from harness.admin import PASSWORD
from harness.databases import find_program

PATIENCE_MS = 30_000
DESKTOP = {"width": 1360, "height": 860}
PHONE = {"width": 390, "height": 844}


@contextmanager
def open_browser():
    # The headless shell opens a page in half the time.
    program = shutil.which("chromium-headless-shell") or find_program("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])
        yield browser
        browser.close()


@contextmanager
def open_page(browser, url, **options):
    """`options` are those of Playwright's `new_context`. Paths are taken from `url`."""
    defaults = {"viewport": DESKTOP, "locale": "en-US", "timezone_id": "UTC"}
    problems = []

    def on_message(message):
        if "Content Security Policy" in message.text:
            problems.append(message.text)

    def on_response(response):
        if response.status == 500 or not response.url.startswith(url):
            problems.append(f"{response.status} from {response.url}")

    with browser.new_context(base_url=f"{url}/", **defaults | options) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda error: problems.append(str(error.error)))
        context.on("console", on_message)
        context.on("response", on_response)
        yield context.new_page()
    assert problems == []


def sign_in(page, name="admin", password=PASSWORD):
    page.goto("sign-in")
    page.fill("[name=username]", name)
    page.fill("[name=password]", password)
    page.keyboard.press("Enter")
    page.wait_for_selector("#main")
    return page


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def fill(page, **values):
    for name, value in values.items():
        page.fill(f"#{name}", value)


def skip_to_refresh(page):
    """Move the page's clock past its next live refresh. Call `page.clock.install()` first."""
    page.clock.fast_forward(10_000)
