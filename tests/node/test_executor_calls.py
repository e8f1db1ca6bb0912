"""What executors send to a real admin, well formed or not."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import requests

from harness.admin import ACCESS_TOKEN
from harness.waiting import wait_for

ADDRESS = "http://127.0.0.1:9/"


@pytest.fixture(scope="module")
def admins(make_module_admin, server):
    @cache
    def on(database):
        url = None if database == "sqlite" else server(database).create_database()
        return make_module_admin(database_url=url).start()

    return on


@pytest.fixture
def node(admins, database):
    return admins(database)


def beat(app, address=ADDRESS, **more):
    return {"registryGroup": "EXECUTOR", "registryKey": app, "registryValue": address} | more


def listed(node, app):
    return [entry["address"] for entry in node.get("/registry")["apps"].get(app, [])]


@pytest.mark.parametrize("prefix", ["", "/xxl-job-admin", "/xxl-job-admin/"])
def test_what_is_acknowledged_is_stored_at_either_path(node, app, prefix):
    for call, expected in (("registry", [ADDRESS]), ("registryRemove", [])):
        reply = requests.post(
            f"{node.url}{prefix}/api/{call}",
            json=beat(f" {app} ", f"{ADDRESS}\n"),
            headers={"XXL-JOB-ACCESS-TOKEN": ACCESS_TOKEN},
        )
        assert (reply.json(), reply.headers["Content-Type"]) == (
            {"code": 200, "msg": None},
            "application/json",
        )
        assert listed(node, app) == expected


def test_fifty_first_heartbeats_at_once_make_one_executor(node, app):
    with ThreadPoolExecutor(50) as pool:
        codes = set(pool.map(lambda _: node.xxl("registry", beat(app))["code"], range(50)))
    assert (codes, listed(node, app)) == ({200}, [ADDRESS])


def test_the_longest_names_in_any_script_are_stored_whole(node):
    app, address = "账😀" * 127 + "!", ADDRESS + "é" * (255 - len(ADDRESS))
    assert node.xxl("registry", beat(app, address))["code"] == 200
    assert listed(node, app) == [address]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (beat("x" * 256), "registryKey must be at most 255"),
        (beat("a", ADDRESS + "x" * 255), "registryValue must be at most 255"),
        (beat(" "), "registryKey must not be blank"),
        (beat("a\0b"), "control characters"),
        (beat("\ud800"), "not a registration"),
        (beat(7), "registryKey"),
        (beat("a", None), "registryValue"),
        (beat("a", "127.0.0.1:9999"), "must look like http://"),
        (beat("a", "pull://someone"), "must look like http://"),
        (beat("a", registryGroup="ADMIN"), "registryGroup must be EXECUTOR"),
        (beat("a", jobroll={"boot": "b", "metadata": {"k": "v" * 2000}}), "metadata value"),
        (beat("a", padding="x" * 3_000_000), "over the limit of 2 MiB"),
        ([], "not a registration"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_stored_is_refused_with_the_reason(admins, body, reason):
    node = admins("sqlite")
    before = node.get("/registry")
    reply = node.xxl("registry", body)
    assert reply["code"] == 500
    assert reason in reply["msg"]
    assert node.get("/registry") == before


@pytest.mark.parametrize("call", ["registry", "registryRemove", "callback"])
@pytest.mark.parametrize("token", ["", "wrong", "default_token", "é"])
def test_every_call_needs_the_token(admins, call, token):
    reply = admins("sqlite").xxl(call, beat("a"), token=token)
    assert reply["code"] == 500
    assert "jobroll token" in reply["msg"]


def test_a_chunked_body_is_read_and_a_bottomless_one_refused(admins, app):
    node, body = admins("sqlite"), json.dumps(beat(app)).encode()
    assert node.xxl("registry", data=iter([body[:9], body[9:]]))["code"] == 200
    assert "not valid JSON" in node.xxl("callback", data=b"[" * 100_000)["msg"]


def test_no_odd_result_sinks_the_rest_of_its_batch(node, app, make_stub):
    stub = make_stub(node, app, auto=False).register()
    job = node.post("/jobs", {"app": app, "name": "j", "handler": "h", "overlap": "allow"})["id"]
    sent_and_stored = [
        ("a\0b", "a\ufffdb"),
        ("a\ud800b", "a\ufffdb"),
        ("账" * 50_000, "账" * 50_000),
        ("x" * 60_000, "x" * 49_999 + "…"),
        ({"rows": 3}, '{"rows": 3}'),
        (None, ""),
    ]
    ids = [node.post(f"/jobs/{job}/trigger")["runs"][0] for _ in sent_and_stored]
    wait_for(lambda: len(stub.runs) == len(ids))
    batch = [
        {"logId": id, "handleCode": 200, "handleMsg": sent}
        for id, (sent, _) in zip(ids, sent_and_stored, strict=True)
    ]
    strangers = [{"logId": id, "handleCode": 200} for id in (0, -1, 10**9, 2**64)]
    assert node.xxl("callback", strangers + batch)["code"] == 200
    stored = [node.get(f"/runs/{id}") for id in ids]
    assert [(r["state"], r["message"]) for r in stored] == [
        ("succeeded", s) for _, s in sent_and_stored
    ]


def test_a_result_that_cannot_be_read_is_named_and_the_others_are_stored(admins, app, make_stub):
    node = admins("sqlite")
    stub = make_stub(node, app, auto=False).register()
    job = node.post("/jobs", {"app": app, "name": "j", "handler": "h"})["id"]
    [run] = node.post(f"/jobs/{job}/trigger")["runs"]
    wait_for(lambda: stub.runs)
    reply = node.xxl("callback", [{"logId": run, "handleCode": 502}, {"logId": "x"}])
    assert (reply["code"], reply["msg"][:8]) == (500, "Result 2")
    assert node.get(f"/runs/{run}")["state"] == "timed_out"
