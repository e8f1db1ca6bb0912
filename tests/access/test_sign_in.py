import pytest

from harness.admin import API_TOKEN, PASSWORD
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.errors import Unauthenticated
from jobroll_admin.services.accounts import sessions, users
from tests.access.visitors import is_signed_in, sign_in, skip_ahead, take_csrf_token, try_sign_in

COOKIE = "jobroll_session"


def copy_of(client, site):
    twin = site.test_client()
    twin.set_cookie(COOKIE, client.get_cookie(COOKIE).value)
    return twin


def test_signing_in_leads_to_the_page_that_was_wanted(site):
    client = site.test_client()
    form = client.get("/audit?cursor=7", follow_redirects=True)
    assert 'name="next" value="/audit?cursor=7"' in form.text
    wrong = try_sign_in(client, "admin", "a guess", next="/audit?cursor=7")
    assert wrong.status_code == 401 and "a guess" not in wrong.text
    assert 'value="admin"' in wrong.text and 'value="/audit?cursor=7"' in wrong.text
    assert try_sign_in(client, "admin", next="/audit?cursor=7").location == "/audit?cursor=7"
    cookie = client.get_cookie(COOKIE)
    assert (cookie.http_only, cookie.same_site, cookie.secure) == (True, "Lax", False)


def test_signing_in_never_leads_to_another_site(site):
    client = sign_in(site.test_client())
    for target in (
        "https://example.com/",
        "//example.com",
        "///example.com",
        "/\\example.com",
        "/\t/example.com",
        " //example.com",
        "javascript:alert(1)",
        "/ok\r\nSet-Cookie: a=b",
    ):
        assert client.get("/sign-in", query_string={"next": target}).location == "/"
    assert try_sign_in(site.test_client(), "admin", next="//example.com").location == "/"


def test_a_session_works_on_every_node_and_a_copy_of_it_ends_with_sign_out(
    ctx, make_ctx, database_url, make_site
):
    client = sign_in(make_site(ctx).test_client())
    copy = copy_of(client, make_site(make_ctx(database_url=database_url)))
    assert is_signed_in(copy)
    assert client.post("/sign-out").location == "/sign-in"
    assert not is_signed_in(client) and not is_signed_in(copy)


@pytest.mark.parametrize("how", ["reset", "deletion", "age"])
def test_every_session_ends(ctx, add_user, how):
    user = add_user(ctx)
    held = {kind: sessions.sign_in(ctx, "ada", PASSWORD, None, kind) for kind in ("console", "xxl")}
    assert sessions.principal_for_session(ctx, held["xxl"], "xxl").name == "ada"
    if how == "reset":
        users.update_user(ctx, SYSTEM, user.id, password="a new password")
    elif how == "deletion":
        users.delete_user(ctx, SYSTEM, user.id)
        add_user(ctx)
    else:
        skip_ahead(ctx, sessions.SESSION_MS)
    for kind, token in held.items():
        with pytest.raises(Unauthenticated):
            sessions.principal_for_session(ctx, token, kind)


def test_each_credential_opens_only_its_own_door(site, sqlite_ctx):
    for issued, tried in (("console", "xxl"), ("xxl", "console")):
        token = sessions.sign_in(sqlite_ctx, "admin", PASSWORD, None, issued)
        with pytest.raises(Unauthenticated):
            sessions.principal_for_session(sqlite_ctx, token, tried)
    assert sign_in(site.test_client()).get("/api/v1/jobs").status_code == 401
    bearer = {"Authorization": f"Bearer {API_TOKEN}"}
    assert site.test_client().get("/users", headers=bearer).status_code == 302


def test_changing_ones_password_needs_the_old_one_and_ends_the_other_sessions(site):
    client, elsewhere = sign_in(site.test_client()), sign_in(site.test_client())
    stolen = copy_of(client, site)
    form = {"old": PASSWORD, "new": "a new password", "again": "a new password"}
    assert "not your current" in client.post("/account", data=form | {"old": "a guess"}).text
    assert "differ" in client.post("/account", data=form | {"again": "a typo"}).text
    assert is_signed_in(elsewhere)
    assert "is changed" in client.post("/account", data=form, follow_redirects=True).text
    assert [is_signed_in(each) for each in (client, elsewhere, stolen)] == [True, False, False]
    assert try_sign_in(elsewhere, "admin").status_code == 401
    sign_in(elsewhere, "admin", "a new password")


def test_a_change_of_rights_holds_in_an_open_session(site, sqlite_ctx, add_user):
    user = add_user(sqlite_ctx, is_admin=True)
    client = sign_in(site.test_client(), "ada")
    assert client.get("/users").status_code == 200
    users.update_user(sqlite_ctx, SYSTEM, user.id, is_admin=False)
    assert client.get("/users").status_code == 403


def test_a_form_needs_this_sessions_token_and_this_sites_page(site):
    client = take_csrf_token(site.test_client(), "/sign-in")
    from_before = {"X-CSRFToken": client.environ_base["HTTP_X_CSRFTOKEN"]}
    sign_in(client)
    assert client.post("/apps/new", data={"name": "a"}, headers=from_before).status_code == 400
    sibling = {"Sec-Fetch-Site": "same-site"}
    assert client.post("/apps/new", data={"name": "a"}, headers=sibling).status_code == 403
    assert client.post("/apps/new", data={"name": "a"}).status_code == 303
    bare = site.test_client()
    assert (
        bare.post("/sign-in", data={"username": "admin", "password": PASSWORD}).status_code == 400
    )
    assert not is_signed_in(bare)


def test_the_form_says_when_to_try_again_and_refuses_a_huge_body(site):
    client = site.test_client()
    for _ in range(10):
        try_sign_in(client, "admin", "a guess")
    refused = try_sign_in(client, "admin")
    assert refused.status_code == 429 and "Try again in 10 min" in refused.text
    assert try_sign_in(client, "admin", "x" * 100_000).status_code == 413
