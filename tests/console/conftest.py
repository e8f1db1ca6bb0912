from contextlib import ExitStack

import pytest

from harness.admin import ACCESS_TOKEN
from jobroll_executor import Executor
from tests.support.browser import open_browser, open_page, sign_in


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright is open, nothing else can start an event loop."""
    with open_browser() as opened:
        yield opened


@pytest.fixture(scope="module")
def _signed_in(browser, admin):
    with open_page(browser, admin.url) as page:
        return sign_in(page).context.storage_state()


@pytest.fixture
def make_page(browser, admin, _signed_in):
    """The administrator's, unless a user is named."""
    with ExitStack() as stack:

        def make(user=None, **options):
            state = None if user else _signed_in
            page = stack.enter_context(
                open_page(browser, admin.url, storage_state=state, **options)
            )
            return sign_in(page, user) if user else page

        yield make


@pytest.fixture
def page(make_page):
    return make_page()


@pytest.fixture
def make_executor(admin, app):
    """A real executor in this process. The test starts it, once it has its handlers."""
    with ExitStack() as stack:

        def make(name=app, **options):
            executor = Executor(name, admin=admin.url, token=ACCESS_TOKEN, grace=0, **options)
            stack.callback(executor.stop)
            return executor

        yield make


@pytest.fixture
def executor(make_executor):
    return make_executor(metadata={"name": "worker-1"})


@pytest.fixture
def add_job(admin, app):
    def add(name="job", **fields):
        return admin.post("/jobs", {"app": app, "name": name, "handler": name} | fields)["id"]

    return add


@pytest.fixture
def trigger(admin):
    return lambda job_id, **body: admin.post(f"/jobs/{job_id}/trigger", body)["runs"]
