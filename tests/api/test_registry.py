from harness.admin import ACCESS_TOKEN

ONE, TWO = "http://127.0.0.1:1/", "http://127.0.0.1:2/"


def test_a_drain_shows_in_the_list_the_registry_and_the_delta(api):
    api.register(ONE, boot="b", handlers=["work"], metadata={"zone": "a"})
    listing = api.get("/registry")
    assert listing["apps"] == {"billing": [{"address": ONE, "metadata": {"zone": "a"}}]}
    [executor] = api.get("/executors?app=billing")["items"]
    assert (executor["handlers"], executor["running"]) == (["work"], 0)
    assert api.ok("POST", f"/executors/{executor['id']}/drain")["draining"] is True
    delta = api.get(f"/registry/delta?since={listing['revision']}")
    assert [(each["action"], each["address"]) for each in delta["events"]] == [("remove", ONE)]
    assert api.get("/registry") == {
        "revision": delta["revision"],
        "hash": delta["hash"],
        "apps": {},
    }
    assert api.ok("POST", f"/executors/{executor['id']}/resume")["draining"] is False
    assert api.get("/registry")["hash"] == listing["hash"]
    for unknown in (-5, 99, 10**30):
        api.refusal("GET", f"/registry/delta?since={unknown}", status=410)


def test_executors_page_by_a_cursor_that_is_text(api):
    api.ok("PUT", "/apps/billing", {"addresses": [ONE, TWO]})
    first = api.get("/executors?limit=1")
    second = api.get("/executors?limit=1&cursor=" + first["next"])
    assert {each["address"] for each in first["items"] + second["items"]} == {ONE, TWO}


def test_each_kind_of_token_reads_the_registry_of_its_own_apps_only(api):
    api.register(ONE)
    api.register(TWO, app="team/secret")
    own = api.ok("POST", "/apps/team/secret/token", status=201)["token"]

    def seen(path="/registry", **options):
        return list(api.get(path, **options)["apps"])

    assert seen() == ["billing", "team/secret"]
    assert seen(token=ACCESS_TOKEN) == seen(token=api.token(billing="viewer")) == ["billing"]
    assert seen(token=None, headers={"XXL-JOB-ACCESS-TOKEN": own}) == ["team/secret"]
    assert seen("/registry?app=billing", token=own) == []
    events = api.get("/registry/delta?since=0", token=own)["events"]
    assert [event["app"] for event in events] == ["team/secret"]
    api.refusal("GET", "/registry", status=401, token="wrong")
    api.refusal("GET", "/executors", status=401, token=ACCESS_TOKEN)
    api.ok("DELETE", "/apps/team/secret/token", status=204)
    api.refusal("GET", "/registry", status=401, token=own)


def test_a_long_poll_that_finds_no_place_says_when_to_ask_again(api):
    assert "Retry-After" not in api.send("GET", "/registry/delta?since=0&wait=0.01").headers
    api.intake.end_polls()
    response = api.send("GET", "/registry/delta?since=0&wait=60")
    assert (response.status_code, response.headers["Retry-After"]) == (200, "1")
