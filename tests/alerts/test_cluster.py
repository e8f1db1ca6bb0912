import json

import psutil

from harness.admin import API_TOKEN
from harness.waiting import wait_for
from tests.alerts.receivers import SECRET


def test_two_nodes_tell_each_channel_once_and_agree_on_metrics(
    server, make_admin, make_stub, make_webhook, mail_server
):
    settings = {
        "database_url": server("postgres").create_database(),
        "smtp_url": mail_server.url,
        "public_url": "https://ops.example.com/jobroll",
        "log_format": "JSON",
    }
    nodes = [make_admin(**settings).start(wait=False) for _ in range(2)]
    first, second = (node.wait_until_healthy() for node in nodes)
    webhook, stub = make_webhook(500), make_stub(first, auto=False).register()
    first.post("/channels", {"name": "hook", "url": webhook.url})
    first.post("/channels", {"name": "mail", "url": "ops@example.com"})
    job = {"app": "billing", "name": "invoice", "handler": "work", "notify": ["hook", "mail"]}
    [run] = second.post(f"/jobs/{first.post('/jobs', job)['id']}/trigger")["runs"]
    wait_for(lambda: stub.runs)
    stub.finish(run, 500, "KeyError: 'CHF'")

    wait_for(lambda: all(channel["sent_at"] for channel in second.get("/channels")["items"]))
    link = f"https://ops.example.com/jobroll/runs/{run}"
    assert len(webhook.calls) == 2
    assert [each["message"] for each in webhook.accepted] == [
        f"Run {run} failed: KeyError: 'CHF'\n{link}"
    ]
    [(recipients, mail)] = mail_server.messages
    assert recipients == ["ops@example.com"]
    assert link in mail.get_content()

    def scrape():
        headers = {"Authorization": f"Bearer {API_TOKEN}"}
        return set(first.http.get(f"{first.url}/metrics", headers=headers).text.splitlines())

    counted = {
        'jobroll_runs_total{app="billing",state="failed"} 1.0',
        'jobroll_run_lateness_seconds_count{app="billing"} 1.0',
    }
    # The web process sent the run, and killing it would lose a lateness not yet stored.
    wait_for(lambda: counted <= scrape())

    # Losing its web process makes Granian speak.
    port = int(second.url.rpartition(":")[2])
    [web] = [p for p in second.processes()[1:] if _listens(p, port)]
    web.kill()
    wait_for(lambda: "_granian" in second.log)
    second.wait_until_healthy().stop()

    wait_for(lambda: counted | {"jobroll_nodes 1.0"} <= scrape())
    logs = first.log + second.log
    assert SECRET not in logs
    records = [json.loads(line) for line in logs.splitlines() if not line.startswith("Jobroll is")]
    assert {"time", "level", "logger", "message"} <= records[0].keys()
    assert sum("hook will be tried again" in record["message"] for record in records) == 1


def _listens(process, port):
    try:
        return any(each.laddr.port == port for each in process.net_connections())
    except psutil.NoSuchProcess:
        return False
