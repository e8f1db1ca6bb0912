def test_an_app_keeps_what_a_change_leaves_out(api):
    api.ok("PUT", "/apps/billing", {"title": "Billing", "addresses": ["http://127.0.0.1:1/"]})
    changed = api.ok("PUT", "/apps/billing", {"addresses": []})
    assert (changed["title"], changed["addresses"]) == ("Billing", [])
    assert api.get("/apps")["items"] == [changed]
    api.ok("DELETE", "/apps/billing", status=204)
    api.refusal("GET", "/apps/billing", status=404)


def test_users_are_managed_and_their_passwords_never_shown(api):
    body = {"name": "ada", "password": "a long secret", "grants": {"billing": "viewer"}}
    path = f"/users/{api.ok('POST', '/users', body, 201)['id']}"
    api.refusal("POST", "/users", body, 409)
    assert "grants" in api.refusal("PATCH", path, {"grants": {"billing": "king"}})
    assert api.ok("PATCH", path, {"grants": {"*": "editor"}})["grants"] == {"*": "editor"}
    assert "secret" not in api.send("GET", "/users").text + api.send("GET", "/audit").text
    api.ok("DELETE", path, status=204)
    actions = [entry["action"] for entry in api.get("/audit?limit=3")["items"]]
    assert actions == ["user.delete", "user.edit", "user.create"]


def test_a_token_reaches_only_as_far_as_its_grants_until_it_is_revoked(api):
    mine, theirs = api.job(), api.job(app="other")
    token = api.token(billing="operator")
    assert [job["id"] for job in api.get("/jobs", token=token)["items"]] == [mine]
    api.trigger(mine, token=token)
    api.refusal("POST", f"/jobs/{theirs}/trigger", status=404, token=token)
    assert "editor" in api.refusal("DELETE", f"/jobs/{mine}", status=403, token=token)
    [listed] = api.get("/tokens")["items"]
    assert token not in str(listed)
    api.ok("DELETE", f"/tokens/{listed['id']}", status=204)
    response = api.send("GET", "/jobs", token=token)
    assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
