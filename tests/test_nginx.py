"""Two nodes behind nginx with TLS, configured as docs/production.md says."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests

from harness.admin import ACCESS_TOKEN, API_TOKEN, JOBROLL, PASSWORD
from harness.databases import find_program
from harness.waiting import free_port, wait_for
from jobroll_admin.node.supervisor import IDLE_SECONDS

GUIDE = Path(__file__).parents[1] / "docs/production.md"
WORKER = """
from jobroll_executor import Executor

executor = Executor("billing", pull=True)

@executor.handler("invoice", cron="0 2 * * *")
def invoice():
    return "sent"

executor.serve()
"""


@pytest.fixture
def certificate(tmp_path):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=jobroll"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    command = [find_program("openssl"), *request.split(), *files.split()]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    return str(tmp_path / "cert.pem")


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def nginx(folder, port, prefix, nodes):
    site = re.search(r"```nginx\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    for old, new in {
        "10.0.0.11:8080": nodes[0].settings["listen"],
        "10.0.0.12:8080": nodes[1].settings["listen"],
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/ssl/jobroll": str(folder),
        "location /jobroll/": f"location {prefix}/",
    }.items():
        assert old in site
        site = site.replace(old, new)
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}"
        f"http {{ access_log off; {temporary} {site} }}"
    )
    program = find_program("nginx", "/usr/sbin")
    return running([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])


def answers(browser, url):
    try:
        return browser.get(url).ok
    except requests.ConnectionError:
        return False


def sign_in(browser, url):
    form = browser.get(f"{url}/")
    fields = dict(re.findall(r'name="(csrf_token|next)"[^>]* value="([^"]*)"', form.text))
    home = browser.post(form.url, data=fields | {"username": "admin", "password": PASSWORD})
    assert (home.status_code, home.url) == (200, f"{url}/")
    return home


def xxl_login_cookie(url, certificate):
    with requests.Session() as script:
        script.trust_env, script.verify = False, certificate
        script.post(f"{url}/auth/doLogin", data={"userName": "admin", "password": PASSWORD})
        assert script.post(f"{url}/jobinfo/pageList").json()["code"] == 200
        [cookie] = script.cookies
        script.post(f"{url}/auth/logout")
        assert not script.cookies
        return cookie


def test_nginx_gives_up_an_idle_connection_well_before_the_node_closes_it():
    upstream = re.search(r"upstream jobroll \{(.*?)\}", GUIDE.read_text(), re.DOTALL)[1]
    assert int(re.search(r"keepalive_timeout (\d+)s", upstream)[1]) <= IDLE_SECONDS - 5


@pytest.mark.parametrize("prefix", ["", "/jobroll"])
def test_the_console_workers_and_the_cli_work_through_nginx(
    make_admin, server, certificate, tmp_path, prefix
):
    port = free_port()
    url = f"https://127.0.0.1:{port}{prefix}"
    shared = {"database_url": server("postgres").create_database(), "public_url": url}
    nodes = [make_admin(**shared, trusted_proxies="127.0.0.1").start(wait=False) for _ in range(2)]
    env = os.environ | {
        "JOBROLL_ADMIN_URL": url,
        "JOBROLL_ACCESS_TOKEN": ACCESS_TOKEN,
        "JOBROLL_API_TOKEN": API_TOKEN,
        "SSL_CERT_FILE": certificate,
    }
    browser = requests.Session()
    browser.trust_env, browser.verify = False, certificate
    for node in nodes:
        node.wait_until_healthy()
    with nginx(tmp_path, port, prefix, nodes), running([sys.executable, "-c", WORKER], env=env):
        wait_for(lambda: answers(browser, f"{url}/healthz"), "nginx")
        home = sign_in(browser, url)
        [cookie] = browser.cookies
        assert cookie.secure
        assert cookie.path.rstrip("/") == prefix
        links = set(re.findall(r'(?:href|src)="(/[^"#]*)', home.text))
        assert any(link.endswith(".css") or ".css?" in link for link in links)
        for link in links:
            page = browser.get(urljoin(url, link))
            assert page.ok, link
            assert page.url.startswith(f"{url}/"), link

        for base, secure in ((url, True), (nodes[1].url, False), (nodes[1].url + prefix, False)):
            assert xxl_login_cookie(f"{base}/xxl-job-admin", certificate).secure == secure

        wait_for(lambda: nodes[0].get("/jobs")["items"], "the worker to declare its job")
        assert nodes[0].stop() == 0
        command = [*JOBROLL, "trigger", "billing/invoice", "--wait"]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "invoice" in browser.get(f"{url}/jobs").text

        # More than nginx takes by default.
        results = [{"logId": 10**9, "handleCode": 200, "handleMsg": "x" * 50_000}] * 40
        headers = {"XXL-JOB-ACCESS-TOKEN": ACCESS_TOKEN}
        reply = browser.post(f"{url}/api/callback", json=results, headers=headers)
        assert reply.json()["code"] == 200
