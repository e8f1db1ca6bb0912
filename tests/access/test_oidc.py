from urllib.parse import parse_qs, urljoin, urlsplit

import pytest
import requests

from harness.waiting import free_port
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.services.accounts import oidc, tokens, users
from tests.access.provider import running_provider
from tests.access.visitors import is_signed_in, sign_in, skip_ahead, try_sign_in
from tests.support.tls import Authority

pytestmark = pytest.mark.filterwarnings("ignore::authlib.deprecate.AuthlibDeprecationWarning")

SECRET = "the client's secret"
ROLES = {
    "group:sre": "admin",
    "@Example.com": "viewer",
    "group:pay": {"billing": "editor"},
    "eve@example.net": {"billing": "operator"},
}


@pytest.fixture(scope="module")
def issuer():
    with running_provider() as url:
        yield url


@pytest.fixture
def sqlite_ctx(make_ctx, sqlite_url, issuer):
    return make_ctx(**client_of(issuer), oidc_roles=ROLES, database_url=sqlite_url)


def client_of(issuer):
    return {"oidc_issuer": issuer, "oidc_client_id": "jobroll", "oidc_client_secret": SECRET}


def verified(email, **claims):
    return {"email": email, "email_verified": True, **claims}


def answer_of_provider(client, subject, claims, start="/sign-in/oidc", ca=True):
    """The URL that the provider sends the browser back to."""
    form = client.get(start).location
    requests.put(urljoin(form, f"/users/{subject}"), json=claims, verify=ca).raise_for_status()
    return requests.post(form, {"sub": subject}, allow_redirects=False, verify=ca).headers[
        "Location"
    ]


def arrive(site, subject, claims):
    client = site.test_client()
    return client, client.get(answer_of_provider(client, subject, claims))


def rights(ctx, name):
    user = users.find_user(ctx, SYSTEM, name)
    return user and ("admin" if user.is_admin else user.grants)


def test_by_default_only_the_invited_get_in_and_an_invitation_is_used_once(
    make_ctx, make_site, issuer, database_url
):
    ctx = make_ctx(**client_of(issuer), database_url=database_url)
    site = make_site(ctx)
    client, reply = arrive(site, "ada", verified("ada@example.com"))
    assert reply.status_code == 403 and "ada@example.com has no access" in reply.text
    assert not is_signed_in(client) and rights(ctx, "ada@example.com") is None

    invitation = {"name": " Ada@example.com", "app": "billing", "role": "operator"}
    assert sign_in(site.test_client()).post("/users/new", data=invitation).status_code == 303
    assert arrive(site, "mallory", {"email": "ada@example.com"})[1].status_code == 403
    client, _ = arrive(site, "ada", verified("ADA@example.com"))
    assert "billing · Operator" in client.get("/account").text
    assert is_signed_in(arrive(site, "ada", verified("renamed@example.com"))[0])
    assert arrive(site, "successor", verified("ada@example.com"))[1].status_code == 403
    assert try_sign_in(site.test_client(), "ada@example.com", "").status_code == 401
    skip_ahead(ctx, oidc.SESSION_MS)
    assert not is_signed_in(client)


def test_rules_give_the_most_that_any_of_them_allows(site, sqlite_ctx):
    cases = [
        (verified("a@example.com"), {"*": "viewer"}),
        (verified("b@example.com", groups=["pay"]), {"*": "viewer", "billing": "editor"}),
        (verified("eve@example.net"), {"billing": "operator"}),
        ({"preferred_username": "c", "groups": "sre"}, "admin"),
        (verified("d@not-example.com", groups=["SRE", "pay-interns"]), None),
        ({"preferred_username": "e", "email": "e@example.com", "email_verified": "false"}, None),
    ]
    for number, (claims, expected) in enumerate(cases):
        client, _ = arrive(site, f"person-{number}", claims)
        assert rights(sqlite_ctx, claims.get("preferred_username") or claims["email"]) == expected
        assert is_signed_in(client) == (expected is not None)


def test_leaving_a_group_takes_its_rights_unless_an_administrator_has_set_them(site, sqlite_ctx):
    earlier, _ = arrive(site, "bob", {"groups": ["sre"]})
    bob = users.find_user(sqlite_ctx, SYSTEM, "bob")
    _, secret = tokens.create_token(sqlite_ctx, bob.principal(), "t", {}, is_admin=True)
    assert arrive(site, "bob", {"groups": []})[1].status_code == 403
    assert not is_signed_in(earlier)
    assert not tokens.principal_for_token(sqlite_ctx, secret).can("viewer", "billing")
    users.update_user(sqlite_ctx, SYSTEM, bob.id, grants={"mail": "viewer"})
    assert is_signed_in(arrive(site, "bob", {"groups": []})[0])
    assert rights(sqlite_ctx, "bob") == {"mail": "viewer"}


def test_nobody_becomes_a_password_user_by_having_the_same_name(site):
    client, reply = arrive(site, "x", {"preferred_username": "Admin", "groups": ["pay"]})
    assert reply.status_code == 409 and not is_signed_in(client)


def test_an_answer_works_once_and_only_in_the_browser_that_asked(site, caplog):
    client, other = site.test_client(), site.test_client()
    asked = parse_qs(urlsplit(other.get("/sign-in/oidc").location).query)
    assert asked["code_challenge_method"] == ["S256"] and asked["nonce"]
    answer = answer_of_provider(client, "ada", {"groups": ["pay"]}, "/sign-in/oidc?next=/tokens")
    assert other.get(answer).status_code == 401 and not is_signed_in(other)
    assert client.get(answer).location == "/tokens"
    assert client.get(answer).status_code == 401
    assert client.get("/sign-in/oidc/callback?error=access_denied").status_code == 401
    code = parse_qs(urlsplit(answer).query)["code"][0]
    assert "Single sign-on failed" in caplog.text
    assert code not in caplog.text and SECRET not in caplog.text


def test_the_provider_sends_people_back_to_the_public_url(make_ctx, make_site, issuer):
    ctx = make_ctx(**client_of(issuer), oidc_roles=ROLES, public_url="https://localhost/jobroll")
    client = make_site(ctx).test_client()
    answer = answer_of_provider(client, "ada", {"groups": ["pay"]}, "/jobroll/sign-in/oidc")
    assert answer.startswith("https://localhost/jobroll/sign-in/oidc/callback?")
    assert client.get(answer).location == "/jobroll/"


def test_passwords_work_while_the_provider_is_down(make_ctx, make_site):
    client = make_site(make_ctx(**client_of(f"http://localhost:{free_port()}"))).test_client()
    reply = client.get("/sign-in/oidc")
    assert reply.status_code == 502 and "Single sign-on failed" in reply.text
    assert is_signed_in(sign_in(client))


@pytest.mark.parametrize("iss", oidc.GOOGLE)
def test_at_google_a_domain_rule_fits_only_the_accounts_that_the_domain_manages(sqlite_ctx, iss):
    def at_google(email, **claims):
        return oidc.sign_in(sqlite_ctx, verified(email, iss=iss, sub=email, **claims), {}, None)

    oidc.invite_user(sqlite_ctx, SYSTEM, "invited@example.com", {"billing": "editor"})
    for email in "ada@example.com", "invited@example.com":
        for claims in {}, {"hd": "example.org"}:
            with pytest.raises(oidc.PrivateAccount):
                at_google(email, **claims)
    assert rights(sqlite_ctx, "ada@example.com") is None
    assert at_google("ada@example.com", hd="Example.com")
    assert at_google("eve@example.net")


@pytest.mark.parametrize("pointer", [{"_claim_names": {"groups": "src1"}}, {"hasgroups": True}])
def test_groups_that_were_left_out_of_the_token_change_no_right(site, sqlite_ctx, pointer):
    earlier, _ = arrive(site, "bob", verified("bob@example.com", groups=["sre"]))
    client, reply = arrive(site, "bob", verified("bob@example.com", **pointer))
    assert reply.status_code == 403 and "left your groups out" in reply.text
    assert not is_signed_in(client) and is_signed_in(earlier)
    assert rights(sqlite_ctx, "bob@example.com") == "admin"

    oidc.invite_user(sqlite_ctx, SYSTEM, "ada@example.org", {"billing": "viewer"})
    assert is_signed_in(arrive(site, "ada", verified("ada@example.org", **pointer))[0])


def test_a_providers_bad_answer_is_named_and_changes_no_right(make_ctx, make_site, caplog):
    answers, bob = {}, verified("bob@example.com", groups=["sre"])
    with running_provider(answers) as issuer:
        ctx = make_ctx(**client_of(issuer), oidc_roles=ROLES)
        site = make_site(ctx)
        for bad in "<html>Please wait</html>", [], {}:
            answers["/.well-known/openid-configuration"] = bad
            assert "discovery endpoint" in site.test_client().get("/sign-in/oidc").text
        answers.clear()
        assert is_signed_in(arrive(site, "bob", bob)[0])

        answers["/userinfo"] = "Down", 500
        assert is_signed_in(arrive(site, "bob", bob)[0])
        _, reply = arrive(site, "bob", verified("bob@example.com"))
        assert reply.status_code == 502 and "userinfo endpoint" in reply.text

        for bad in "<html>Please wait</html>", [], {"access_token": "a", "id_token": "a.b.c"}:
            answers["/oauth2/token"] = bad
            _, reply = arrive(site, "bob", bob)
            assert reply.status_code in (401, 502) and "token endpoint" in reply.text
    assert "not a JSON object" in caplog.text
    assert rights(ctx, "bob@example.com") == "admin"


def test_a_provider_with_a_private_ca_is_trusted_through_ssl_cert_file(
    make_ctx, make_site, tmp_path, monkeypatch, caplog
):
    authority = Authority(tmp_path)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", requests.certs.where())
    with running_provider(tls=authority.server_context) as issuer:
        settings = client_of(issuer) | {"oidc_roles": ROLES}
        assert make_site(make_ctx(**settings)).test_client().get("/sign-in/oidc").status_code == 502
        assert "CERTIFICATE_VERIFY_FAILED" in caplog.text

        monkeypatch.setenv("SSL_CERT_FILE", str(authority.file))
        client = make_site(make_ctx(**settings)).test_client()
        client.get(answer_of_provider(client, "ada", {"groups": ["pay"]}, ca=str(authority.file)))
        assert is_signed_in(client)
