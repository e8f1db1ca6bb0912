import re

import pytest
from werkzeug import Request, Response
from werkzeug.test import Client

from harness.admin import ACCESS_TOKEN, API_TOKEN, PASSWORD
from jobroll_admin.config import Settings, load_settings
from jobroll_admin.errors import Invalid
from jobroll_admin.proxy import behind_proxy
from tests.access.visitors import take_csrf_token

PUBLIC_URL = "https://localhost/ops/jobroll"


@Request.application
def echo(request):
    return Response(f"{request.remote_addr} {request.url}")


def seen(peer, headers, **settings):
    client = Client(behind_proxy(echo, Settings(**settings)))
    return client.get("/x", headers=headers, environ_base={"REMOTE_ADDR": peer}).text.split()


def test_by_default_no_forwarded_header_is_believed():
    names = {"For": "192.0.2.1", "Proto": "https", "Host": "example.com", "Prefix": "/p"}
    headers = {f"X-Forwarded-{name}": value for name, value in names.items()}
    assert seen("127.0.0.1", headers) == ["127.0.0.1", "http://localhost/x"]
    headers["Host"] = "example.com"
    assert seen("127.0.0.1", headers, public_url=PUBLIC_URL) == ["127.0.0.1", f"{PUBLIC_URL}/x"]


@pytest.mark.parametrize(
    ("peer", "forwarded", "client"),
    [
        ("10.0.0.1", "192.0.2.1", "192.0.2.1"),
        ("::ffff:10.0.0.1", "192.0.2.66, 192.0.2.1:4711,10.0.0.2", "192.0.2.1"),
        ("10.0.0.1", "[2001:db8::1]:4711", "2001:db8::1"),
        ("10.0.0.1", "2001:db8::1", "2001:db8::1"),
        ("10.0.0.1", "192.0.2.66, unknown", "10.0.0.1"),
        ("10.0.0.1", "", "10.0.0.1"),
        ("192.0.2.9", "10.0.0.1", "192.0.2.9"),
    ],
)
def test_the_client_is_the_first_stranger_behind_trusted_proxies(peer, forwarded, client):
    assert seen(peer, {"X-Forwarded-For": forwarded}, trusted_proxies="10.0.0.0/8")[0] == client


def test_under_a_prefix_links_and_cookies_stay_there_and_every_edge_answers(make_ctx, make_site):
    site = make_site(make_ctx(public_url=" HTTPS://LocalHost:443/ops/jobroll/"))
    client = take_csrf_token(site.test_client(), "/ops/jobroll")
    login = {"username": "admin", "password": PASSWORD, "next": "/another-product"}
    assert client.post("/ops/jobroll/sign-in", data=login).location == "/ops/jobroll/"
    assert client.get_cookie("jobroll_session", path="/ops/jobroll").secure
    links = re.findall('(?:href|src|action)="(/.*?)"', client.get("/ops/jobroll/users").text)
    assert links and all(link.startswith("/ops/jobroll/") for link in links)

    beat = {"registryGroup": "EXECUTOR", "registryKey": "a", "registryValue": "http://127.0.0.1:9/"}
    headers = {"XXL-JOB-ACCESS-TOKEN": ACCESS_TOKEN, "Authorization": f"Bearer {API_TOKEN}"}
    for base in ("/ops/jobroll", ""):
        assert client.post(f"{base}/api/registry", json=beat, headers=headers).json["code"] == 200
        assert "a" in client.get(f"{base}/api/v1/registry", headers=headers).json["apps"]
    assert client.get("/ops/jobrolls/api/v1/registry", headers=headers).status_code == 404


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"public_url": "example.com/jobroll"}, "public_url: it must be a URL like"),
        ({"public_url": "https://me:hunter2@example.com"}, "with no user"),
        ({"public_url": "https://example.com/a b"}, "its path may hold only"),
        ({"trusted_proxies": "nginx"}, "trusted_proxies"),
        ({"oidc_issuer": "http://example.com", "oidc_client_id": "a"}, "must start with https"),
        ({"oidc_issuer": "https://example.com", "oidc_client_secret": "hunter2"}, "together"),
        ({"oidc_roles": {"example.com": "viewer"}}, "a key must be like"),
        ({"oidc_roles": {"@example.com": "boss"}}, "oidc_roles.@example.com"),
        ({"oidc_roles": "group:sre=admin"}, "must be JSON"),
    ],
)
def test_a_bad_setting_is_refused_with_the_cause_and_no_secret(settings, cause):
    with pytest.raises(Invalid, match=cause) as refusal:
        load_settings(**settings)
    assert "hunter2" not in str(refusal.value)
