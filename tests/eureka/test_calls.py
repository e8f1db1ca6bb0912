import gzip
from xml.etree import ElementTree

from harness.admin import ACCESS_TOKEN, API_TOKEN
from jobroll_admin.eureka.calls import DELTA_SECONDS
from tests.api.conftest import any_api, api  # noqa: F401 - fixtures

# ruff: noqa: F811 - the imported fixtures are arguments too

ONE, TWO, THREE = (f"http://127.0.0.1:{port}/" for port in (1, 2, 3))


def fetch(api, path, token=API_TOKEN, method="GET", **headers):
    auth = ("anyone", token) if token else None
    return api.client.open(f"/eureka{path}", method=method, auth=auth, headers=headers)


def summary(api, path, token=API_TOKEN):
    """The hash code, and the app, address and action of each instance."""
    body = fetch(api, path, token, Accept="application/json").json["applications"]
    return body["apps__hashcode"], [
        (app["name"], each["homePageUrl"], each["actionType"])
        for app in body["application"]
        for each in app["instance"]
    ]


def test_a_delta_has_the_last_change_to_each_executor_of_three_minutes(any_api, monkeypatch):
    api = any_api
    assert summary(api, "/apps") == summary(api, "/apps/delta") == ("", [])
    for address in ONE, TWO, THREE:
        api.register(address, boot=address)
    api.register("pull://host", boot="pull")
    api.register(TWO, boot=TWO, metadata={"zone": "eu"})
    [first] = (each for each in api.get("/executors")["items"] if each["address"] == ONE)
    api.ok("POST", f"/executors/{first['id']}/drain")
    changes = [(TWO, "MODIFIED"), (THREE, "ADDED"), (ONE, "DELETED")]
    assert summary(api, "/apps/delta") == ("UP_2_", [("BILLING", *each) for each in changes])
    listed = [("BILLING", TWO, "ADDED"), ("BILLING", THREE, "ADDED")]
    assert summary(api, "/apps") == summary(api, "/apps/") == ("UP_2_", listed)

    later = api.ctx.db.now() + (DELTA_SECONDS + 60) * 1000
    monkeypatch.setattr(api.ctx.db, "now", lambda: later)
    assert summary(api, "/apps/delta") == ("UP_2_", [])


def test_xml_and_json_say_the_same_whatever_the_names_hold(api):
    metadata = {"zone": "<Zürich> & \r\x01", "1 odd:key": "x"}
    api.register("https://[::1]/a&b", app="R&D/ops", boot="b", metadata=metadata)
    reply = fetch(api, "/apps/r&d/OPS", **{"Accept-Encoding": "gzip"})
    assert (reply.content_type, reply.content_encoding) == ("application/xml", "gzip")
    in_xml = ElementTree.fromstring(gzip.decompress(reply.data)).find("instance")
    [in_json] = fetch(api, "/apps/R&D/OPS", Accept="application/json").json["application"][
        "instance"
    ]

    assert [each.tag.lower() for each in in_xml] == [key.lower() for key in in_json]
    expected = {"app": "R&D/OPS", "vipAddress": "R&D/ops", "hostName": "::1", "status": "UP"}
    for key, value in expected.items():
        assert in_xml.findtext(key) == in_json[key] == value
    assert in_json["securePort"] == {"$": 443, "@enabled": "true"}
    assert (in_xml.findtext("securePort"), in_xml.find("port").get("enabled")) == ("443", "false")
    assert in_json["metadata"] == metadata
    assert {each.tag: each.text for each in in_xml.find("metadata")} == {
        "zone": "<Zürich> & \r\ufffd",
        "_x0031__x0020_odd_x003A_key": "x",
    }


def test_a_token_sees_and_counts_its_own_apps_only(api):
    api.register(ONE)
    api.register(TWO, app="Billing")
    own = api.ok("POST", "/apps/Billing/token", status=201)["token"]
    for path in "/apps", "/apps/delta":
        assert summary(api, path)[0] == "UP_2_"
        assert summary(api, path, own) == ("UP_1_", [("BILLING", TWO, "ADDED")])
        assert summary(api, path, ACCESS_TOKEN) == ("UP_1_", [("BILLING", ONE, "ADDED")])
    assert ONE not in fetch(api, "/apps/billing", own).text
    assert fetch(api, "/apps/billing", api.token(other="viewer")).status_code == 404
    for token in None, "wrong":
        reply = fetch(api, "/apps", token)
        assert (reply.status_code, reply.www_authenticate.type) == (401, "basic")


def test_a_client_that_registers_is_told_how_to_fetch_only(api, caplog):
    api.client.environ_base["REMOTE_ADDR"] = "127.0.0.20"
    for method, path in ("POST", "/apps/A"), ("PUT", "/apps/A/1"), ("DELETE", "/apps/A/1"):
        reply = fetch(api, path, method=method)
        assert reply.status_code == 405
        assert "register-with-eureka=false" in reply.text
    [warning] = (line for line in caplog.messages if "127.0.0.20" in line)
    assert "register-with-eureka=false" in warning
    assert "/eureka/apps" in fetch(api, "/vips/a").text
