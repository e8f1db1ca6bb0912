"""Reading and copying the logs that other people's executors keep."""

import pytest
from sqlalchemy import select

from harness.admin import ACCESS_TOKEN, PASSWORD
from harness.waiting import free_port, wait_for
from jobroll_admin.access.principal import SYSTEM, Principal
from jobroll_admin.db.tables.xxl import log_copies
from jobroll_admin.delivery import transport as connection
from jobroll_admin.errors import NotFound
from jobroll_admin.runs.logs import load_log
from jobroll_admin.services.apps import save_app
from jobroll_admin.services.executors import count_executors
from jobroll_admin.xxl.log_copier import AGAIN_MS, GIVE_UP_MS, copy_logs
from jobroll_admin.xxl.remote_log import CUT
from jobroll_executor import Executor
from jobroll_executor.wire import LOG_HEAD, LOG_TAIL
from tests.support.world import APP
from tests.xxl.helpers import Jobs

# For each: the reply's key, the most lines in a page, and toLineNum when there is nothing new.
STYLES = {
    "java 2": ("content", 10**9, lambda first, count: count),
    "java 3.3": ("data", 10**9, lambda first, count: 0),
    "pyxxl": ("content", 2, lambda first, count: first),
}


def serve(stub, lines, style="java 2"):
    key, most, when_empty = STYLES[style]

    def answer(body):
        first = body["fromLineNum"]
        page = lines[first - 1 :][:most]
        last = first + len(page) - 1 if page else when_empty(first, len(lines))
        return {"code": 200, key: {"toLineNum": last, "logContent": "".join(page)}}

    stub.replies["/log"] = answer


@pytest.fixture
def jobs(admin, app):
    return Jobs(admin, app)


@pytest.fixture
def stub(admin, app, make_stub):
    return make_stub(admin, app, auto=False).register()


def copied(ctx, run_id):
    with ctx.db.read() as conn:
        return load_log(conn, run_id)


def waiting(ctx):
    with ctx.db.read() as conn:
        return conn.scalars(select(log_copies.c.run_id)).all()


@pytest.mark.parametrize("style", STYLES)
def test_a_follower_gets_each_line_once(jobs, stub, style):
    lines = ["一\n", "two\n", "three\n"]
    serve(stub, lines, style)
    run_id = jobs.running(jobs.start()).id
    first = jobs.log(run_id)
    assert (first.head, first.done) == ("一\ntwo\nthree\n", False)
    assert jobs.log(run_id, first.offset).head == ""
    lines.append("four\n")
    stub.finish(run_id)
    stub.calls.clear()
    rest = jobs.log(run_id, first.offset)
    assert (rest.head, rest.done, stub.bodies("/log")[0]["fromLineNum"]) == ("four\n", True, 4)
    assert jobs.log(run_id, 2).head == "two\nthree\nfour\n"
    with pytest.raises(NotFound):
        jobs.logs.read(Principal("outsider"), run_id)


@pytest.mark.parametrize(
    "page",
    [
        {"toLineNum": 0, "logContent": "readLog fail, logFile not exists", "isEnd": True},
        {"toLineNum": 1, "logContent": "No such logid logs.", "isEnd": False},
    ],
)
def test_a_log_not_yet_begun_is_empty(jobs, stub, page):
    stub.replies["/log"] = lambda _: {"code": 200, "content": page}
    log = jobs.log(jobs.running(jobs.start()).id)
    assert (log.head, log.problem) == ("", None)


def test_only_a_failed_runs_log_outlives_its_executor_and_it_is_capped(jobs, stub):
    serve(stub, ["x" * 999 + "\n"] * 1500 + ["the cause\0\n"])
    failed, succeeded = (jobs.running(jobs.start()).id for _ in range(2))
    stub.finish(succeeded)
    stub.finish(failed, 500)
    wait_for(lambda: copied(jobs.ctx, failed).head)
    stub.close()
    log = jobs.log(failed)
    assert len(log.head) == LOG_HEAD
    assert "characters cut" in log.tail[:-LOG_TAIL]
    assert log.tail.endswith("the cause?\n")
    assert "cannot be reached" in str(jobs.log(succeeded).problem)
    assert "keep_logs" in str(jobs.log(succeeded).problem)
    assert [(b["logId"], b["fromLineNum"]) for b in stub.bodies("/log")] == [
        (failed, 1),
        (failed, 1502),
    ]


def test_a_successful_runs_log_outlives_its_executor_if_the_job_asks(jobs, stub):
    serve(stub, ["all done\n"])
    kept, other = (jobs.running(jobs.start(keep_logs=keep)).id for keep in (True, False))
    stub.finish(kept), stub.finish(other)
    wait_for(lambda: copied(jobs.ctx, kept).head)
    # As when a container has been replaced, on the same address.
    serve(stub, [])
    assert (jobs.log(kept).head, jobs.log(kept, 4).head) == ("all done\n", "done\n")
    assert "has no log of this run" in str(jobs.log(other).problem)
    stub.close()
    assert (jobs.log(kept).head, jobs.log(kept).problem) == ("all done\n", None)


@pytest.mark.parametrize("spelling", ["http://127.0.0.1:{}", "http://LocalHost:{}/"])
def test_our_worker_at_a_hand_entered_address_is_one_executor_with_its_log(
    admin, jobs, app, spelling
):
    def members():
        return admin.ctx.mirror.current().of(app)

    port = free_port()
    executor = Executor(app, admin=admin.url, token=ACCESS_TOKEN, port=port)
    executor.handler("work")(lambda: print("it ran"))
    save_app(admin.ctx, SYSTEM, app, addresses=[spelling.format(port)])
    executor.start()
    try:
        wait_for(lambda: any(m.manual and m.details.boot for m in members().in_order))
        run = admin.wait_for_run(jobs.start(handler="work"), "succeeded")
        assert jobs.run(run["id"]).protocol.sends_logs
        assert "it ran" in jobs.log(run["id"]).head
        assert [each["address"] for each in admin.get("/executors", app=app)["items"]] == [
            run["address"]
        ]
        assert count_executors(admin.ctx, SYSTEM)[app] == 1
    finally:
        executor.stop()


@pytest.mark.parametrize("style", ["java 2", "java 3.3"])
def test_of_a_log_too_long_for_one_reply_the_end_is_read(jobs, stub, style, monkeypatch):
    monkeypatch.setattr(connection, "REPLY_LIMIT", 3 * LOG_TAIL)
    lines = [f"{number:99}\n" for number in range(20_000)]
    serve(stub, lines, style)
    run_id = jobs.running(jobs.start()).id
    log = jobs.log(run_id)
    assert (log.head, log.problem) == (CUT + "".join(lines)[-LOG_TAIL:], None)
    lines.append("more\n")
    assert jobs.log(run_id, log.offset).head == "more\n"


def test_a_page_that_goes_missing_once_cuts_nothing(jobs, stub):
    serve(stub, ["x" * LOG_TAIL + "\n"] * 3)
    answer = stub.replies["/log"]
    stub.replies["/log"] = lambda body: answer(body) if stub.bodies("/log")[1:] else None
    assert len(jobs.log(jobs.running(jobs.start()).id).head) == 3 * (LOG_TAIL + 1)


def test_a_script_reads_a_log_by_lines_until_its_end(admin, jobs, stub):
    serve(stub, ["a\n", "b\n"])
    run_id = jobs.running(jobs.start()).id
    admin.http.post(f"{admin.url}/login", data={"userName": "admin", "password": PASSWORD})

    def read(line):
        fields = {"logId": run_id, "fromLineNum": line}
        page = admin.http.post(f"{admin.url}/joblog/logDetailCat", data=fields).json()["content"]
        return page["logContent"], page["toLineNum"], page["end"]

    assert [read(2), read(3)] == [("b\n", 2, False), ("", 2, False)]
    stub.finish(run_id)
    assert read(3) == ("", 2, True)


def test_a_copy_is_tried_again_later_by_any_node_and_then_given_up(world, make_stub):
    ctx, stub = world.ctx, make_stub(None)
    save_app(ctx, SYSTEM, APP, addresses=[stub.address])
    run_ids = [world.start(world.job(name)) for name in ("one", "other")]
    world.finish(*run_ids, outcome="failed")
    stub.replies["/log"] = lambda body: None
    for _ in range(2):
        copy_logs(ctx)
    assert (len(stub.bodies("/log")), len(waiting(ctx))) == (4, 2)

    page = {"code": 200, "content": {"toLineNum": 1, "logContent": "why", "isEnd": True}}
    stub.replies["/log"] = lambda body: page if body["logId"] == run_ids[0] else None
    world.time += AGAIN_MS
    copy_logs(ctx)
    assert (copied(ctx, run_ids[0]).head, waiting(ctx)) == ("why\n", run_ids[1:])

    world.time += GIVE_UP_MS
    copy_logs(ctx)
    assert waiting(ctx) == []
