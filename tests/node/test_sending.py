"""The real sender, against executors that speak XXL-JOB's protocol."""

import threading
from secrets import token_hex

import pytest

from harness.admin import ACCESS_TOKEN
from harness.waiting import wait_for
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.delivery import go_executors as go
from jobroll_admin.services.apps import save_app
from jobroll_admin.services.nodes import list_nodes
from jobroll_admin.services.runs.queries import get_run
from jobroll_admin.startup import prepare
from tests.xxl.helpers import Jobs

BUSY = {"code": 500, "msg": "busy"}


@pytest.fixture
def stubs(admin, app, make_stub):
    def make(count, **options):
        made = [make_stub(admin, app, **options).register() for _ in range(count)]
        return sorted(made, key=lambda stub: stub.address)

    return make


@pytest.fixture
def fire(admin, app):
    def fire(**fields):
        job = admin.post("/jobs", {"app": app, "name": token_hex(), "handler": "work"} | fields)
        return admin.post(f"/jobs/{job['id']}/trigger")["runs"][0]

    return fire


def test_a_run_goes_out_with_the_twelve_keys_and_the_token(admin, app, stubs, fire):
    [stub] = stubs(1)
    run = admin.wait_for_run(fire(params="账 x", timeout=7))
    [sent] = stub.runs
    assert sent == {
        "jobId": run["job_id"],
        "executorHandler": "work",
        "executorParams": "账 x",
        "executorBlockStrategy": "SERIAL_EXECUTION",
        "executorTimeout": 7,
        "logId": run["id"],
        "logDateTime": sent["logDateTime"],
        "glueType": "BEAN",
        "glueSource": "",
        "glueUpdatetime": 0,
        "broadcastIndex": 0,
        "broadcastTotal": 1,
    }
    assert (stub.headers["XXL-JOB-ACCESS-TOKEN"], stub.headers["XXL-JOB-APPNAME"]) == (
        ACCESS_TOKEN,
        app,
    )
    assert (run["state"], run["address"]) == ("succeeded", stub.address)


def test_an_app_with_any_name_is_sent_its_runs(admin, make_stub):
    stub = make_stub(admin, "账单 é").register()
    job = admin.post("/jobs", {"app": stub.app, "name": "j", "handler": "h", "every": 1})["id"]
    wait_for(lambda: admin.get("/runs", job=job, state="succeeded")["items"])


def test_a_refused_connection_moves_on_and_the_executor_is_used_again_once_back(
    admin, stubs, fire, make_stub
):
    dead, alive = stubs(2)
    dead.close()
    run = admin.wait_for_run(fire(route="first"))
    assert (run["state"], run["address"], run["attempt"]) == ("succeeded", alive.address, 1)
    alive.deregister()
    waiting = fire()
    wait_for(lambda: "connection refused" in admin.get(f"/runs/{waiting}")["message"])
    make_stub(admin, port=dead.port)
    assert admin.wait_for_run(waiting)["address"] == dead.address


def test_a_refusal_fails_the_run_with_the_executors_words(admin, stubs, fire):
    [stub] = stubs(1)
    stub.replies["/run"] = lambda _: {"code": 500, "msg": "job handler [work] not found."}
    run = admin.wait_for_run(fire())
    assert run["state"] == "failed"
    assert "job handler [work] not found." in run["message"]


@pytest.mark.parametrize("reply", [None, b"<html>"])
def test_no_clear_answer_leaves_the_run_unconfirmed_and_its_result_still_counts(
    admin, stubs, fire, reply
):
    first, other = stubs(2)
    first.replies["/run"] = lambda _: reply
    run = fire(route="first")
    assert "unconfirmed" in admin.wait_for_run(run, "running")["message"]
    first.finish(run)
    assert (admin.wait_for_run(run)["state"], len(first.runs), other.runs) == ("succeeded", 1, [])


@pytest.mark.parametrize(("route", "probe"), [("failover", "/beat"), ("busyover", "/idleBeat")])
def test_a_probing_route_takes_the_first_executor_that_passes(admin, stubs, fire, route, probe):
    first, second, third, last = stubs(4)
    first.replies[probe] = second.replies[probe] = lambda _: BUSY
    assert admin.wait_for_run(fire(route=route))["address"] == third.address
    assert first.runs == second.runs == last.runs == []


def test_a_kill_ends_the_run_only_when_the_executor_is_idle(admin, stubs, fire):
    [stub] = stubs(1, auto=False)
    stub.replies["/idleBeat"] = lambda _: BUSY
    run = admin.wait_for_run(fire(), "running")
    admin.post(f"/runs/{run['id']}/kill")
    wait_for(lambda: stub.bodies("/idleBeat"))
    assert (stub.bodies("/kill")[0], admin.get(f"/runs/{run['id']}")["state"]) == (
        {"jobId": run["job_id"]},
        "running",
    )
    stub.replies.clear()
    assert admin.wait_for_run(run["id"])["state"] == "killed"


def test_an_executor_that_never_answers_holds_up_no_other(admin, app, stubs, fire, make_stub):
    release, hung = threading.Event(), make_stub(admin, f"{app}-hung").register()
    hung.replies["/run"] = lambda _: release.wait() and None
    stubs(1)
    stuck = fire(app=hung.app, shards=40)
    wait_for(lambda: hung.runs)
    assert admin.wait_for_run(fire())["state"] == "succeeded"
    assert admin.get(f"/runs/{stuck}")["finished_at"] is None
    release.set()


def test_a_long_series_of_triggers_all_run_in_order(admin, app, stubs):
    [stub] = stubs(1)
    job = admin.post("/jobs", {"app": app, "name": "j", "handler": "h"})["id"]
    ids = [admin.post(f"/jobs/{job}/trigger", {"params": str(n)})["runs"][0] for n in range(150)]
    admin.wait_for_run(ids[-1], "succeeded")
    assert [run["executorParams"] for run in stub.runs] == [str(n) for n in range(150)]


def test_a_name_is_checked_against_executor_networks_once_resolved(make_admin, make_stub):
    admin = make_admin(executor_networks="10.0.0.0/8").start()
    stub = make_stub(admin)
    stub.address = f"http://localhost:{stub.port}/"
    stub.register()
    job = admin.post("/jobs", {"app": stub.app, "name": "j", "handler": "h"})["id"]
    [run] = admin.post(f"/jobs/{job}/trigger")["runs"]
    wait_for(lambda: "outside executor_networks" in admin.get(f"/runs/{run}")["message"])
    assert stub.calls == []


def test_a_run_that_was_waiting_for_a_restart_is_sent_only_once_its_result_can_be_heard(
    make_admin, make_stub
):
    admin = make_admin()
    prepare(admin.ctx)
    stub = make_stub(admin)
    save_app(admin.ctx, SYSTEM, stub.app, addresses=[stub.address])
    run = Jobs(admin, stub.app).start()
    admin.start()
    assert admin.wait_for_run(run)["state"] == "succeeded"
    assert len(stub.runs) == 1


def test_a_node_that_is_stopped_first_sends_a_trigger_and_records_the_answer(make_admin, make_stub):
    admin = make_admin().start()
    stub = make_stub(admin, auto=False).register()
    exiting = threading.Event()
    # Worded as Go words it, so that the send goes on to need a thread and the database.
    stub.replies["/beat"] = lambda _: exiting.wait(30) and go.SUCCESS
    stub.replies["/run"] = lambda _: {"code": 500, "msg": "not now"}
    fields = {"app": stub.app, "name": "job", "handler": "work", "route": "failover"}
    [run] = admin.post(f"/jobs/{admin.post('/jobs', fields)['id']}/trigger")["runs"]
    wait_for(lambda: stub.calls)
    admin.http.close()
    admin.process.terminate()
    wait_for(lambda: not list_nodes(admin.ctx, SYSTEM))
    # Nothing shows when the web process begins to exit. Answering too soon only weakens the test.
    threading.Timer(1, exiting.set).start()
    assert admin.process.wait(30) == 0
    assert "not now" in get_run(admin.ctx, SYSTEM, run).text
