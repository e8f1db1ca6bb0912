"""An administrator's tasks, in a real browser on a real admin."""

import re

import pytest
from playwright.sync_api import expect

from harness.admin import ACCESS_TOKEN, API_TOKEN, PASSWORD
from harness.waiting import wait_for
from tests.access.provider import running_provider
from tests.support.browser import PHONE, open_browser, open_page, sign_in

pytestmark = pytest.mark.filterwarnings("ignore::authlib.deprecate.AuthlibDeprecationWarning")

CLIENT_SECRET = "client-secret"


@pytest.fixture(scope="module")
def admin(make_module_admin):
    with running_provider(sam={"groups": ["sre"]}) as issuer:
        yield make_module_admin(
            admin_password=None,
            oidc_issuer=issuer,
            oidc_client_id="jobroll",
            oidc_client_secret=CLIENT_SECRET,
            oidc_roles='{"group:sre": "operator"}',
        ).start()


@pytest.fixture(scope="module")
def password(admin):
    return wait_for(lambda: re.search(r"with the password (\w+)", admin.log), "the password")[1]


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def page(browser, admin, password):
    with open_page(browser, admin.url) as page:
        yield sign_in(page, password=password)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def press_and_confirm(page, name):
    press(page, name)
    page.get_by_role("dialog").get_by_role("button", name=name).click()


def test_a_new_user_makes_a_token_that_stops_when_the_user_is_deleted(
    page, browser, admin, password
):
    page.get_by_role("link", name="Users").click()
    page.get_by_role("link", name="New user").click()
    page.get_by_label("User name").fill("Admin")
    page.get_by_label("Password").fill(PASSWORD)
    expect(page.get_by_label("App 2", exact=True)).to_be_hidden()
    for row, (app, role) in enumerate([("billing", "Operator"), ("mail", "Viewer")], 1):
        page.get_by_label(f"App {row}", exact=True).fill(app)
        page.get_by_label(f"Role {row}", exact=True).select_option(label=role)
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("already a user admin")
    page.get_by_label("User name").fill("ada")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Save")
    expect(page.get_by_role("row", name="ada")).to_contain_text("billing · Operator mail · Viewer")

    with open_page(browser, admin.url, viewport=PHONE) as hers:
        sign_in(hers, "ada").goto("tokens/new")
        hers.get_by_label("Name").fill("deploy")
        hers.get_by_label("App 1", exact=True).fill("billing")
        press(hers, "Create the token")
        token = hers.locator("pre").first.inner_text()
        assert admin.api("GET", "/jobs", token).status_code == 200
        hers.reload()
        assert [each["name"] for each in admin.get("/tokens")["items"]] == ["deploy"]
        hers.goto("tokens")
        assert token not in hers.content()

        page.get_by_role("link", name="ada", exact=True).click()
        press_and_confirm(page, "Delete")
        expect(page.get_by_text("Deleted the user ada.")).to_be_visible()
        assert admin.api("GET", "/jobs", token).status_code == 401
        hers.reload()
        expect(hers.get_by_role("heading", name="Sign in")).to_be_visible()

    page.get_by_role("link", name="Audit trail").click()
    expect(page.get_by_role("row").nth(1)).to_contain_text("Deleted a user ada")
    assert admin.log.count(password) == 1
    assert not [each for each in (PASSWORD, token, API_TOKEN, ACCESS_TOKEN) if each in admin.log]


def test_an_app_gets_addresses_and_a_token_that_shuts_the_shared_one_out(page, admin, make_stub):
    def registers(app, token):
        beat = {"registryGroup": "EXECUTOR", "registryKey": app, "registryValue": stub.address}
        return admin.xxl("registry", beat, token)["code"] == 200

    stub = make_stub(admin)
    page.goto("apps/new")
    page.get_by_label("Name").fill("ledger")
    page.get_by_label("Addresses").fill("ftp://127.0.0.1/")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("must look like http://")
    page.get_by_label("Addresses").fill(f" {stub.address}\n\n")
    press(page, "Save")
    page.get_by_role("link", name="ledger").click()
    expect(page.get_by_label("Addresses")).to_have_value(stub.address)
    press_and_confirm(page, "Give it its own token")
    expect(page.get_by_text("The token has changed.")).to_be_visible()
    page.get_by_text("Show the token").click()
    token = page.locator("pre").inner_text().partition("=")[2]
    assert registers("ledger", token)
    assert not registers("ledger", ACCESS_TOKEN) and not registers("another", token)
    press_and_confirm(page, "Use the shared token")
    expect(page.get_by_role("button", name="Give it its own token")).to_be_visible()
    assert registers("ledger", ACCESS_TOKEN) and not registers("ledger", token)


def test_single_sign_on_and_signing_out_in_chinese(browser, admin):
    with browser.new_context(base_url=admin.url, locale="zh-CN") as context:
        # The mock's own form loads from the internet, so it is answered without being shown.
        page = context.new_page()
        page.goto("/account")
        start = page.get_by_role("link", name="使用单点登录").get_attribute("href")
        form = context.request.get(start, max_redirects=0).headers["location"]
        answer = context.request.post(form, form={"sub": "sam"}, max_redirects=0)
        page.goto(answer.headers["location"])
        expect(page.get_by_text("所有应用 · 操作者")).to_be_visible()
        page.locator(".me summary").click()
        page.locator("form[action$=sign-out] button").click()
        expect(page.get_by_role("heading", name="登录")).to_be_visible()
    assert CLIENT_SECRET not in admin.log
