import pytest

from harness.admin import API_TOKEN, PASSWORD
from jobroll_admin.access import audit
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.app import create_app
from jobroll_admin.intake import Intake
from jobroll_admin.services.accounts import tokens
from jobroll_admin.services.alerts import channels
from tests.access.visitors import sign_in
from tests.alerts.receivers import SECRET


@pytest.fixture
def site(make_ctx):
    intake = Intake(make_ctx())
    yield create_app(intake), intake.ctx
    intake.close()


def api(app, token=API_TOKEN):
    client, headers = app.test_client(), {"Authorization": f"Bearer {token}"}
    return lambda method, path="", **body: client.open(
        f"/api/v1/channels{path}", method=method, json=body, headers=headers
    )


def test_a_url_goes_in_and_never_comes_out(site, make_webhook):
    (app, ctx), webhook = site, make_webhook(500)
    call, browser = api(app), sign_in(app.test_client(), "admin", PASSWORD)
    made = call("POST", name="<b>ops</b>", url=webhook.url)
    path = f"/{made.json['id']}"
    assert (made.status_code, made.json["url"]) == (201, "json://****")

    failed = call("POST", f"{path}/test")
    assert not failed.json["delivered"]
    assert "500" in failed.json["problem"]
    pages = [browser.get("/channels"), browser.get(f"/channels{path}")]
    for page in pages:
        assert "No room for /****" in page.text
        assert "&lt;b&gt;ops" in page.text

    mended = browser.post(f"/channels{path}/test", follow_redirects=True)
    assert "The test message was delivered." in mended.text
    assert webhook.titles == ["[Jobroll] Test message"]
    assert call("GET", path).json["error"] is None
    for reply in (made, failed, *pages, call("GET")):
        assert SECRET not in reply.text

    assert call("DELETE", path).status_code == 204
    assert call("GET", path).status_code == 404
    actions = [entry.action for entry in audit.list_entries(ctx.db, SYSTEM).items]
    assert {"channel.create", "channel.test", "channel.delete"} <= {
        action.kind for action in actions
    }
    assert SECRET not in repr(actions)


def test_bad_channels_are_refused_with_the_cause(site):
    call = api(site[0])
    plain = call("POST", name="hook", url=f"https://example.com/{SECRET}")
    assert plain.status_code == 400
    assert "jsons://" in plain.json["error"]["message"]
    assert SECRET not in plain.text
    assert call("POST", name="ops", url="ops@example.com").status_code == 201
    assert call("POST", name=" ops ", url="ops@example.com").status_code == 409


def test_only_administrators_touch_channels(site):
    app, ctx = site
    path = f"/{channels.create_channel(ctx, SYSTEM, 'ops', 'ops@example.com').id}"
    call = api(app, tokens.create_token(ctx, SYSTEM, "editor", {"*": "editor"})[1])
    replies = [
        call("POST", name="mine", url="me@example.com"),
        call("PATCH", path, url="me@example.com"),
        call("POST", f"{path}/test"),
        call("DELETE", "/stuck?channel=ops"),
        call("DELETE", path),
        call("GET", path),
        call("GET"),
    ]
    assert {reply.status_code for reply in replies} == {403}


def test_importing_the_same_addresses_twice_makes_each_channel_once(ctx):
    def ensure(text):
        return ctx.db.write(lambda conn: channels.ensure_email_channels(conn, 0, SYSTEM, text))

    assert ensure("A@example.com, oncall") == (["a@example.com"], ["oncall"])
    assert ensure("b@example.com;a@example.com") == (["b@example.com", "a@example.com"], [])
    assert channels.channel_names(ctx) == ["a@example.com", "b@example.com"]
