"""Each example, started as its docstring says, runs its job. Django's has a file of its own."""

import sys
from pathlib import Path

import psutil
import pytest
import requests

from harness.waiting import free_port, wait_for
from tests.executor.harness import App

EXAMPLES = Path(__file__).parents[2] / "examples"
IMPORTABLE = {"PYTHONPATH": str(EXAMPLES)}


def run_declared_job(on, name, params=""):
    wait_for(lambda: name in on.jobs() and on.executors())
    return on.ending(on.trigger(name, params))


def test_a_plain_script_is_served_and_idles_under_50_mb(admin, start_worker):
    worker = start_worker(admin, [sys.executable, EXAMPLES / "script.py"])
    ending = run_declared_job(App(admin, "billing"), "send_invoices", '{"currency": "CHF"}')
    assert ending == ("succeeded", "Sent 3 invoices in CHF")
    assert psutil.Process(worker.process.pid).memory_info().rss < 50 * 2**20
    assert worker.stop() == 0


def test_fastapi_handlers_share_the_applications_state(admin, start_worker):
    pytest.importorskip("fastapi")
    port, on = free_port(), App(admin, "newsletter")
    command = [sys.executable, "-m", "uvicorn", "fastapi_app:app", "--port", str(port)]
    worker = start_worker(admin, command, IMPORTABLE).wait_for_output("Uvicorn running")
    requests.post(f"http://127.0.0.1:{port}/signups/Ada", timeout=60).raise_for_status()
    run_declared_job(on, "welcome")
    assert "Welcomed Ada" in [run["message"] for run in admin.get("/runs", app=on.name)["items"]]
    worker.stop()
    assert on.executors() == []


def test_four_gunicorn_workers_share_one_flask_job_and_run_each_fire_once(admin, start_worker):
    pytest.importorskip("gunicorn")
    on = App(admin, "shop")
    options = ["-c", EXAMPLES / "gunicorn.conf.py", "-b", f"127.0.0.1:{free_port()}"]
    command = [sys.executable, "-m", "gunicorn", *options, "flask_app:app"]
    worker = start_worker(admin, command, IMPORTABLE)
    wait_for(lambda: len(on.executors()) == 4)
    endings = {run_declared_job(on, "expire_carts") for _ in range(8)}
    assert endings == {("succeeded", "Expired the carts older than 7 days")}

    assert worker.stop() == 0
    assert on.executors() == []
    assert list(on.jobs()) == ["expire_carts"]
    logs = [on.log(run["id"]) for run in admin.get("/runs", app="shop", state="succeeded")["items"]]
    assert worker.output.count("Expiring carts") == len(logs)
    assert len(set(logs)) == 4
