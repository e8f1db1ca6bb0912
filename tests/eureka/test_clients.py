"""Real clients of Eureka follow a real admin."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
import requests

from harness.admin import ACCESS_TOKEN
from harness.waiting import free_port, wait_for

# In a process of its own, because the client's thread cannot be stopped.
PYTHON_CLIENT = """
import asyncio, json, sys
from py_eureka_client.eureka_client import EurekaClient

client = EurekaClient(sys.argv[1], should_register=False, renewal_interval_in_secs=0.2)
asyncio.run(client.start())
for _ in sys.stdin:
    apps = client.applications.applications if client.applications else []
    found = [each for app in apps for each in app.up_instances]
    zones = {f"http://{each.ipAddr}:{each.port.port}/": each.metadata["zone"] for each in found}
    print(json.dumps(zones), flush=True)
"""


class Prometheus:
    def __init__(self, http):
        self.http, self.listen = http, f"127.0.0.1:{free_port()}"

    def get(self, path):
        with suppress(requests.RequestException):
            return self.http.get(f"http://{self.listen}{path}", timeout=10) or None

    def fetches(self):
        """How often it has read the registry with no error."""
        reply = self.get("/metrics")
        pattern = r'^prometheus_sd_received_updates_total{name="scrape"} (\d+)'
        return sum(map(int, re.findall(pattern, reply.text if reply else "", re.MULTILINE)))

    def discovered(self):
        """Each address, with its zone."""
        reply = self.get("/api/v1/targets")
        targets = reply.json()["data"]["droppedTargets"] if reply else []
        zone = "__meta_eureka_app_instance_metadata_zone"
        found = (each["discoveredLabels"] for each in targets)
        return {f"http://{labels['__address__']}/": labels[zone] for labels in found}


@pytest.fixture(scope="module")
def admin(make_module_admin):
    """Its executors send no heartbeats, and must stay listed however long the test takes."""
    return make_module_admin(dead_seconds=3600).start()


@pytest.fixture
def prometheus(admin, tmp_path):
    program = shutil.which("prometheus") or pytest.skip("prometheus is not installed")
    discovery = {
        "server": f"{admin.url}/eureka",
        "basic_auth": {"username": "prometheus", "password": ACCESS_TOKEN},
        "refresh_interval": "200ms",
    }
    # A dropped target is still reported, and is not scraped.
    job = {
        "job_name": "j",
        "eureka_sd_configs": [discovery],
        "relabel_configs": [{"action": "drop"}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    server = Prometheus(admin.http)
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    options.append(f"--web.listen-address={server.listen}")
    with subprocess.Popen([program, *options], cwd=tmp_path) as process:
        yield server
        process.kill()


@pytest.fixture
def python_client(admin):
    """A function that gives each address that py-eureka-client has discovered, with its zone."""
    url = admin.url.replace("://", f"://python:{ACCESS_TOKEN}@") + "/eureka"
    command = [sys.executable, "-c", PYTHON_CLIENT, url]

    def discovered():
        print(file=client.stdin, flush=True)
        return json.loads(client.stdout.readline())

    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as client:
        yield discovered
        client.kill()


def test_clients_follow_joins_removals_and_drains(admin, prometheus, python_client, make_stub):
    stays, leaves, drained, joins = (make_stub(None, auto=False).address for _ in range(4))

    def send(call, address, app="billing"):
        body = {"registryGroup": "EXECUTOR", "registryKey": app, "registryValue": address}
        presence = {"boot": address, "metadata": {"zone": "eu"}}
        assert admin.xxl(call, body | {"jobroll": presence})["code"] == 200

    def wait_until(client, *addresses):
        wait_for(lambda: client() == dict.fromkeys(addresses, "eu"), f"{addresses} in {client}")

    for address in stays, leaves, drained:
        send("registry", address)
    wait_until(python_client, stays, leaves, drained)
    # Prometheus shows what it has read only every 5 s, so this waits just until it has read these
    # three. The first fetch to be counted may have begun before they joined.
    before = prometheus.fetches()
    wait_for(lambda: prometheus.fetches() >= before + 2)

    send("registry", joins, app="search")
    wait_until(python_client, stays, leaves, drained, joins)
    send("registryRemove", leaves)
    wait_until(python_client, stays, drained, joins)
    [executor] = (each for each in admin.get("/executors")["items"] if each["address"] == drained)
    admin.post(f"/executors/{executor['id']}/drain")
    wait_until(python_client, stays, joins)
    wait_until(prometheus.discovered, stays, joins)
