"""The dialects and quirks of executors that CI cannot run, played by stubs."""

import pytest

from harness.admin import ACCESS_TOKEN
from harness.waiting import wait_for
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.services.apps import save_app
from tests.xxl.helpers import Jobs

BUSY = {"code": 500, "msg": "job thread is running or has trigger queue."}


@pytest.fixture(scope="module")
def admin(make_module_admin):
    return make_module_admin(sweep_seconds=0.5, dead_seconds=2).start()


@pytest.fixture
def jobs(admin, app):
    return Jobs(admin, app)


@pytest.fixture
def stub(admin, app, make_stub):
    """At a hand-entered address, which needs no heartbeats."""
    stub = make_stub(admin, app, auto=False)
    save_app(admin.ctx, SYSTEM, app, addresses=[stub.address])
    return stub


def unknown_path(path):
    return lambda _: {"code": 500, "msg": f"invalid request, uri-mapping({path}) not found."}


@pytest.mark.parametrize(
    ("callback", "state", "message"),
    [
        (lambda id: [{"logId": id, "executeResult": {"code": 200, "msg": "a"}}], "succeeded", "a"),
        (lambda id: [{"logId": id, "handleCode": 502, "handleMsg": "b"}], "timed_out", "b"),
        (lambda id: {"callbackList": [{"logId": id, "handleCode": 500}]}, "failed", "code 500"),
    ],
)
def test_each_dialect_of_callback_ends_a_run(admin, jobs, stub, callback, state, message):
    run_id = jobs.running(jobs.start()).id
    assert admin.xxl("callback", callback(run_id))["code"] == 200
    assert jobs.run(run_id).state == state
    assert message in jobs.run(run_id).message


def test_a_run_is_twelve_keys_with_no_null_and_both_headers(jobs, stub):
    jobs.running(jobs.start())
    [request] = stub.runs
    assert len(request) == 12
    assert None not in request.values()
    assert (stub.headers["XXL-JOB-ACCESS-TOKEN"], stub.headers["XXL-JOB-APPNAME"]) == (
        ACCESS_TOKEN,
        stub.app,
    )


def test_a_heartbeat_that_names_its_app_gets_runs_at_trigger(admin, jobs, app, make_stub):
    stub = make_stub(admin, app)
    body = {"registryGroup": "EXECUTOR", "registryKey": app, "registryValue": stub.address}
    headers = {"XXL-JOB-ACCESS-TOKEN": ACCESS_TOKEN, "XXL-JOB-APPNAME": app}
    jobs.start()
    admin.http.post(f"{admin.url}/api/registry", json=body, headers=headers)
    wait_for(lambda: stub.bodies("/trigger"))
    assert not stub.runs


def test_the_path_of_a_hand_entered_address_is_found_and_found_again_after_an_upgrade(jobs, stub):
    stub.replies["/run"] = unknown_path("/run")
    for _ in range(2):
        jobs.running(jobs.start())
    assert (len(stub.runs), len(stub.bodies("/trigger"))) == (1, 2)
    stub.replies = {"/trigger": unknown_path("/trigger")}
    jobs.running(jobs.start())
    assert len(stub.runs) == 2


def test_no_other_path_is_tried_after_a_dropped_connection(jobs, stub):
    stub.replies["/run"] = lambda _: None
    assert jobs.ended(jobs.start()).state == "lost"
    assert (len(stub.runs), stub.bodies("/trigger")) == (1, [])


def test_a_run_in_doubt_ends_when_something_else_answers_at_its_address(jobs, stub):
    stub.replies["/run"] = lambda _: None
    stub.replies["/idleBeat"] = lambda _: {"code": 500, "msg": "The access token is wrong."}
    assert jobs.ended(jobs.start()).state == "lost"


def test_a_run_whose_callback_was_never_retried_is_lost(jobs, stub):
    run_id = jobs.running(jobs.start()).id
    stub.open.clear()
    assert jobs.ended(run_id).state == "lost"


def test_a_full_pyxxl_queue_makes_the_run_wait(jobs, stub):
    full = "Job 1 is SERIAL, queue length more than 30. Job <RunData> discard!"
    stub.replies["/run"] = lambda _: {"code": 500, "msg": full}
    run_id = jobs.start()
    wait_for(lambda: len(stub.runs) > 1)
    stub.replies.clear()
    assert jobs.running(run_id).attempt == 1


def test_a_kill_ends_on_dotxxljob_which_is_busy_for_ever(jobs, stub):
    stub.replies["/idleBeat"] = lambda _: BUSY
    run_id = jobs.running(jobs.start()).id
    jobs.kill(run_id)
    assert jobs.ended(run_id).state == "killed"


def test_node_which_cannot_kill_is_stopping_until_its_handler_ends(jobs, stub):
    stub.replies["/kill"] = lambda _: {"code": 500, "msg": "not supported"}
    run_id = jobs.running(jobs.start()).id
    jobs.kill(run_id)
    wait_for(lambda: len(stub.bodies("/kill")) > 1)
    assert jobs.run(run_id).stopping == "killed"
    stub.finish(run_id)
    assert jobs.run(run_id).state == "succeeded"


def test_nodes_timeout_is_one_and_its_second_callback_changes_nothing(jobs, stub):
    run = jobs.running(jobs.start(timeout=1))
    wait_for(lambda: jobs.ctx.db.now() > run.started_at + 1100)
    stub.finish(run.id, 500, "timeout")
    stub.finish(run.id, 200)
    assert jobs.run(run.id).state == "timed_out"


def test_the_admin_times_out_a_run_whose_executor_does_not(jobs, stub):
    assert jobs.ended(jobs.start(timeout=1)).state == "timed_out"
    assert stub.bodies("/kill")


def test_a_cover_that_drops_the_old_run_silently_still_ends_it(jobs, stub):
    job = jobs.create(overlap="replace")
    old = jobs.running(jobs.trigger(job)[0])
    jobs.running(jobs.trigger(job)[0])
    assert jobs.ended(old.id).state == "killed"
    assert stub.runs[1]["executorBlockStrategy"] == "COVER_EARLY"


def test_an_executor_that_only_words_a_success_like_go_runs_a_handler_twice_at_once(jobs, stub):
    def succeed(body):
        stub.open[body.get("logId")] = body.get("jobId")
        return b'{"code":200,"msg":""}'

    stub.replies["/run"] = stub.replies["/beat"] = succeed
    first = jobs.running(jobs.start())
    jobs.running(jobs.start())
    assert jobs.run(first.id).state == "running"
