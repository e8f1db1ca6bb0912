"""Real clients of Eureka follow a real admin."""

import json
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
    found = [each for app in client.applications.applications for each in app.up_instances]
    zones = {f"http://{each.ipAddr}:{each.port.port}/": each.metadata["zone"] for each in found}
    print(json.dumps(zones), flush=True)
"""


@pytest.fixture
def prometheus(admin, tmp_path):
    """A function that gives the addresses and zones that Prometheus has discovered."""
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
    listen = f"127.0.0.1:{free_port()}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]

    def discovered():
        with suppress(requests.RequestException):
            reply = admin.http.get(f"http://{listen}/api/v1/targets", timeout=10).json()
            targets = [each["discoveredLabels"] for each in reply["data"]["droppedTargets"]]
            zone = "__meta_eureka_app_instance_metadata_zone"
            return {f"http://{labels['__address__']}/": labels[zone] for labels in targets}

    with subprocess.Popen([program, *options, f"--web.listen-address={listen}"], cwd=tmp_path) as p:
        yield discovered
        p.kill()


@pytest.fixture
def python_client(admin):
    """The same for py-eureka-client."""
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
    wait_until(prometheus, stays, leaves, drained)

    send("registry", joins, app="search")
    wait_until(python_client, stays, leaves, drained, joins)
    send("registryRemove", leaves)
    wait_until(python_client, stays, drained, joins)
    [executor] = (each for each in admin.get("/executors")["items"] if each["address"] == drained)
    admin.post(f"/executors/{executor['id']}/drain")
    wait_until(python_client, stays, joins)
    # Prometheus takes in what it has discovered only every 5 s, so it gets all three at once.
    wait_until(prometheus, stays, joins)
