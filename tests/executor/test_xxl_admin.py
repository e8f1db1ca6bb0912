"""Our executor under an XXL-JOB admin, played by a mock that keeps to each release's forms."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from harness.waiting import wait_for
from jobroll_executor import Executor


class XxlAdmin(ThreadingHTTPServer):
    def __init__(self, release):
        super().__init__(("127.0.0.1", 0), XxlCalls)
        self.release, self.paths, self.results = release, [], {}
        self.url = f"http://127.0.0.1:{self.server_port}/xxl-job-admin"
        self.address, self.code = None, 200

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    def take_results(self, body):
        for item in body["callbackList"] if self.release == "master" else body:
            assert item["logDateTime" if self.release == "master" else "logDateTim"]
            if self.release == "2.2":
                result = item["executeResult"]["code"], item["executeResult"]["msg"]
            else:
                result = item["handleCode"], item["handleMsg"]
            self.results[item["logId"]] = result

    def call(self, path, **body):
        headers = {"XXL-JOB-ACCESS-TOKEN": "token"}
        return requests.post(self.address + path, json=body, headers=headers, timeout=60).json()

    def run(self, log_id, handler, params="", block="SERIAL_EXECUTION", **extra):
        body = {"executorHandler": handler, "executorParams": params, "glueType": "BEAN"} | extra
        path = "trigger" if self.release == "master" else "run"
        return self.call(path, jobId=1, logId=log_id, executorBlockStrategy=block, **body)

    def result(self, log_id):
        return wait_for(lambda: self.results.get(log_id), f"the result of {log_id}")

    def log(self, log_id, first=1):
        reply = self.call("log", logId=log_id, logDateTim=0, fromLineNum=first)
        assert reply["content"] == reply["data"]
        return reply["data"]


class XxlCalls(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        code = self.server.code
        self.server.paths.append(path := self.path.removeprefix("/xxl-job-admin/api/"))
        if path == "registry":
            self.server.address, self.server.presence = body["registryValue"], body["jobroll"]
        elif path == "callback":
            try:
                self.server.take_results(body)
            except TypeError:
                code = 500
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"code": code, "msg": None}).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def release():
    return "3.4"


@pytest.fixture
def scripts():
    return False


@pytest.fixture
def xxl(release, scripts):
    with XxlAdmin(release) as admin:
        admin.ran, admin.gate = [], threading.Event()
        admin.executor = Executor(
            "billing", admin=admin.url, token="token", grace=0, scripts=scripts
        )

        @admin.executor.handler
        async def hold(run):
            admin.ran.append(run.id)
            print("first line\nhalf a", end="")
            while not admin.gate.is_set():
                await asyncio.sleep(0.01)
            print(" line 中")
            return run.params

        with admin.executor:
            wait_for(lambda: admin.address)
            yield admin


@pytest.mark.parametrize("release", ["2.2", "3.4", "master"])
def test_each_release_gets_results_in_its_own_form_and_no_jobroll_call(xxl):
    xxl.gate.set()
    assert xxl.call("beat")["code"] == xxl.run(1, "hold", "x")["code"] == 200
    assert xxl.result(1) == (200, "x")
    xxl.executor.stop()
    assert xxl.presence["slots"] == 32
    assert set(xxl.paths) == {"registry", "callback", "registryRemove"}


def test_a_node_that_answers_with_a_failure_is_passed_over():
    with XxlAdmin("3.4") as broken, XxlAdmin("3.4") as healthy:
        broken.code = 500
        with Executor("billing", admin=[broken.url, healthy.url], token="token"):
            wait_for(lambda: healthy.address)
        assert (broken.paths, healthy.paths) == (["registry"], ["registry", "registryRemove"])


def test_serial_runs_keep_their_order_and_a_repeated_id_never_runs_twice(xxl):
    for log_id in 1, 2, 1, 2, 3:
        assert xxl.run(log_id, "hold")["code"] == 200
    assert xxl.call("idleBeat", jobId=1)["code"] == 500
    assert xxl.call("idleBeat", jobId=2)["code"] == 200
    xxl.gate.set()
    xxl.result(3)
    xxl.run(1, "hold", block="COVER_EARLY")
    assert xxl.call("idleBeat", jobId=1)["code"] == 200
    assert xxl.ran == [1, 2, 3]


def test_discard_refuses_and_cover_replaces_the_running_and_the_queued(xxl):
    xxl.run(1, "hold")
    xxl.run(2, "hold")
    assert xxl.run(3, "hold", block="DISCARD_LATER")["code"] == 500
    xxl.run(4, "hold", block="COVER_EARLY")
    assert xxl.result(1) == (500, "Replaced by run 4 (Cover Early).")
    assert xxl.result(2) == (500, "Replaced by run 4 (Cover Early). It had not started.")
    xxl.gate.set()
    assert xxl.result(4) == (200, "")


def test_kill_timeout_and_shutdown_leave_no_run_unreported(xxl):
    xxl.run(1, "hold")
    xxl.run(2, "hold")
    assert xxl.call("kill", jobId=1)["code"] == xxl.call("kill", jobId=9)["code"] == 200
    assert (xxl.result(1), xxl.result(2)[0]) == ((500, "Killed."), 500)
    xxl.run(3, "hold", executorTimeout=1)
    assert xxl.result(3) == (502, "Timed out after 1 s.")
    xxl.run(4, "hold")
    xxl.run(5, "hold")
    xxl.executor.stop()
    assert xxl.results[4][0] == xxl.results[5][0] == 500


def test_the_log_is_read_by_whole_lines_and_survives_a_restart(xxl):
    xxl.run(1, "hold")
    live = wait_for(lambda: (page := xxl.log(1))["logContent"] and page)
    assert live == {"fromLineNum": 1, "toLineNum": 1, "logContent": "first line\n", "isEnd": False}
    xxl.gate.set()
    xxl.result(1)
    xxl.executor.stop()
    xxl.executor.start()
    wait_for(lambda: xxl.address == xxl.executor.address)
    rest = {"fromLineNum": 2, "toLineNum": 2, "logContent": "half a line 中\n", "isEnd": True}
    assert xxl.log(1, first=2) == rest


def test_what_cannot_run_is_refused_with_the_reason(xxl):
    assert xxl.run(1, "hodl")["msg"] == "This executor has no handler 'hodl'. It has: hold."
    assert "scripts=True" in xxl.run(2, "", glueType="GLUE_SHELL", glueSource="true")["msg"]
    assert "`$.logId`" in xxl.run("three", "hold")["msg"]


@pytest.mark.parametrize("scripts", [True])
def test_scripts_get_the_params_as_one_argument_and_can_be_killed(xxl):
    params = "a  b; $(echo c) 'd'"
    xxl.run(1, "", params, glueType="GLUE_SHELL", glueSource='\ufeffecho "$1"\r\necho $2 $3\r\n')
    assert (xxl.result(1), xxl.log(1)["logContent"]) == ((200, ""), f"{params}\n0 1\n")

    xxl.run(2, "", params, glueType="GLUE_PYTHON", glueSource="import sys; sys.exit(sys.argv[1])")
    assert xxl.result(2) == (500, "The script exited with code 1.")
    assert xxl.log(2)["logContent"] == f"{params}\n"

    xxl.run(3, "", glueType="GLUE_SHELL", glueSource="echo started; exec sleep 600")
    wait_for(lambda: xxl.log(3)["logContent"])
    xxl.call("kill", jobId=1)
    assert xxl.result(3) == (500, "Killed. The script was ended by SIGTERM.")

    assert "not GLUE_PHP" in xxl.run(4, "", glueType="GLUE_PHP", glueSource="")["msg"]
