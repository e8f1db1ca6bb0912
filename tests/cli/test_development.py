"""The development loop: the worker's options, typed job fields, and the guard for test runs."""

import os
import signal
import subprocess
import sys
from datetime import UTC, timedelta, timezone
from pathlib import Path
from zoneinfo import ZoneInfo

import psutil
import pytest
import pytz

from harness.admin import JOBROLL
from harness.waiting import free_port, wait_for
from jobroll_admin.model.spec import JobSpec
from jobroll_executor import JobrollError
from jobroll_executor.worker.declaration import JobOptions, declare_job
from tests.executor.conftest import on, start_worker  # noqa: F401 - fixtures

# ruff: noqa: F811 - the imported fixtures are arguments too

SHOP = """
from jobroll_executor import Executor
from prices import VERSION

executor = Executor({app!r}, port={port})

@executor.handler(cron="0 0 1 1 *")
def version():
    return VERSION
"""
REPORT = """
from jobroll_executor import Executor, Pool, Run, Snooze

executor = Executor("shop")

@executor.handler("report", cron="0 6 * * *", timezone="Asia/Tokyo", params={"region": "eu"})
@executor.handler("report", name="report-us", after="report", params={"region": "us"})
async def report(run: Run, region: str):
    print("Working")
    return {region: run.scheduled_at}

def step(run: Run):
    if not run.item:
        raise Snooze(60)
    return [run.item, run.results["a"], run.root_params, run.previous_scheduled_at.day]
"""


@pytest.fixture
def shop(app, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP.format(app=app, port=free_port()))
    (tmp_path / "prices.py").write_text("VERSION = 'one'")
    return tmp_path


def test_a_reload_serves_the_edited_code_and_outlasts_a_syntax_error(admin, on, shop, start_worker):
    worker = start_worker(admin, [*JOBROLL, "worker", "shop", "--reload"]).ready()
    wait_for(on.jobs)
    assert on.ending(on.trigger("version")) == ("succeeded", "one")
    (shop / "prices.py").write_text("VERSION = 'two")
    worker.wait_for_output("Waiting for a file to change")
    assert "SyntaxError" in worker.output
    (shop / "prices.py").write_text("VERSION = 'two'")
    worker.ready(2)
    assert on.ending(on.trigger("version")) == ("succeeded", "two")
    assert worker.stop() == 0
    assert on.executors() == []


def test_processes_are_replaced_and_end_with_their_supervisor(admin, on, shop, start_worker):
    command = [*JOBROLL, "worker", "shop", "--processes=2", "--concurrency=3"]
    refused = start_worker(admin, command)
    assert refused.process.wait(60) == 1
    assert "a port of its own" in refused.output

    worker = start_worker(admin, [*command, "--pull"]).ready(2)
    assert [each["address"][:5] for each in on.executors()] == ["pull:", "pull:"]
    supervisor = psutil.Process(worker.process.pid)
    supervisor.children()[0].kill()
    worker.ready(3)
    os.kill(supervisor.pid, signal.SIGKILL)
    # The one that was killed stays listed until its lease ends.
    wait_for(lambda: len(on.executors()) == 1)


def test_two_services_in_modules_of_one_name_leave_each_others_jobs_alone(
    admin, app, on, tmp_path, start_worker
):
    def run(folder, job):
        (path := tmp_path / folder / "main.py").parent.mkdir(exist_ok=True)
        path.write_text(
            "from jobroll_executor import Executor\n"
            f"executor = Executor({app!r})\n"
            f"executor.handler({job!r}, cron='@yearly')(lambda: None)"
        )
        worker = start_worker(admin, [*JOBROLL, "worker", str(path)]).ready()
        wait_for(lambda: job in on.jobs())
        worker.stop()
        return [name for name, fields in on.jobs().items() if fields["left_code"]]

    assert run("shop", "sell") == run("mailer", "mail") == []
    assert run("shop", "restock") == ["sell"]


def test_call_runs_a_handler_as_its_job_declares_it(tmp_path):
    (tmp_path / "report.py").write_text(REPORT)

    def call(*arguments):
        command = [*JOBROLL, "call", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, " ".join((done.stdout + done.stderr).split())

    assert call("report.py:report", "--scheduled-at=2027-01-31") == (
        0,
        'Working { "eu": "2027-01-31T00:00:00+09:00" }',
    )
    assert call("report:report-us")[1].startswith('Working { "us"')
    code, output = call("report:report", "--params", '{"regoin": "eu"}')
    assert (code, "regoin" in output) == (1, True)
    inputs = '--results={"a": 2}', "--root-params=3", "--previous-scheduled-at=2027-01-04"
    assert call("report:step", "--item=1", *inputs) == (0, '[ 1, 2, "3", 4 ]')
    assert call("report:step") == (1, "Snoozed for 60 s.")
    assert call("report:nope") == (1, "Error: report has no handler nope. Its handlers: report.")


@pytest.mark.parametrize(
    "missing", [[], ["pydantic", "sqlalchemy", "flask"]], ids=["admin", "plain"]
)
def test_check_lists_next_times_and_names_each_mistake(tmp_path, missing):
    def check(source):
        (tmp_path / "report.py").write_text(source)
        code = f"import sys; sys.modules.update(dict.fromkeys({missing}))\n"
        code += "import jobroll_executor.__main__"
        command = [sys.executable, "-B", "-c", code, "check", "report"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    done = check(REPORT + "executor.handler('once', at='2099-01-01 09:00+08:00')(lambda: 0)")
    assert (done.returncode, done.stdout.count("06:00:00 JST")) == (0, 3)
    assert "after report" in done.stdout
    assert "Thu 2099-01-01 01:00:00 UTC" in done.stdout

    mistakes = {
        "corn='@daily'": "corn is not a known name. Did you mean cron?",
        "retries='three'": "'three'",
        "cron='61 * * * *'": "61",
        "every=5, timezone='Berlin'": "Europe/Berlin",
        "every=5, cron='@daily'": "at most one of cron, every, at and",
        "rate='5/day'": "like 100/s",
        "concurrency=0": "concurrency must be",
        "map_over='report', shards=2": "map_over cannot go with",
        "retries=-1": "retries must be",
        "timeout=0.5": "timeout",
        "route='broadcast', shards=2": "cannot go with the broadcast route",
        "after='report', after_any='report'": "not both",
    }
    lines = [f"executor.handler('{n:02}', {job})(lambda: 0)\n" for n, job in enumerate(mistakes)]
    lines.append("executor.task('mail', pool=Pool('mail', rate='fast'))(lambda: 0)\n")
    done = check(REPORT + "".join(lines) + "executor.handler('loop', after='loop')(lambda: 0)")
    errors = [line for line in done.stderr.splitlines() if line.startswith("Error")]
    assert done.returncode == 1
    for cause, error in zip(
        ["Pool 'mail': rate must be", "cycle", *mistakes.values()], errors, strict=True
    ):
        assert cause in error


@pytest.mark.parametrize(
    "runner", [["-m", "pytest", "-qs"], ["-m", "unittest"], ["test_shop.py"]], ids=" ".join
)
def test_a_test_run_that_starts_the_application_changes_no_job(admin, on, shop, runner):
    with (shop / "shop.py").open("a") as file:
        file.write("executor.start()")
    (shop / "test_shop.py").write_text(
        "import unittest, shop\n"
        "class TestShop(unittest.TestCase):\n"
        "    def test_version(self): assert shop.version() == 'one'\n"
        "if __name__ == '__main__': unittest.main()"
    )
    env = admin.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run([sys.executable, *runner], cwd=shop, env=env, check=True)
    assert on.jobs() == {}
    if "unittest" in runner:
        env["JOBROLL_CONNECT_IN_TESTS"] = "1"
        subprocess.run([sys.executable, *runner], cwd=shop, env=env, check=True)
        assert list(on.jobs()) == ["version"]


def test_mypy_catches_a_misspelt_option_and_a_wrong_type(tmp_path):
    (tmp_path / "typed.py").write_text(
        "from datetime import UTC, timedelta\n"
        "from jobroll_executor import Executor\n"
        "handler = Executor('shop').handler\n"
        "handler(corn='0 2 * * *')\n"
        "handler(retries='three')\n"
        "handler('a', every=timedelta(hours=1), timezone=UTC, after=['b'], renamed_from='c')\n"
    )
    env = os.environ | {"MYPYPATH": str(Path(__file__).parents[2] / "executor")}
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-site-packages"]
    done = subprocess.run([*command, "typed.py"], cwd=tmp_path, env=env, capture_output=True)
    errors = {line.split(":")[1] for line in done.stdout.decode().splitlines() if "error:" in line}
    assert errors == {"4", "5"}


def test_every_job_field_is_a_typed_option():
    # A worker always sends its logs, so it has no use for keep_logs.
    absent = {"app", "handler", "keep_logs"}
    assert JobSpec.model_fields.keys() - JobOptions.__annotations__.keys() == absent


def test_a_time_zone_may_be_any_tzinfo_with_a_name():
    names = {
        UTC: "UTC",
        pytz.utc: "UTC",
        pytz.timezone("Europe/Oslo"): "Europe/Oslo",
        ZoneInfo("Asia/Tokyo"): "Asia/Tokyo",
        timezone(timedelta(hours=8)): "Etc/GMT-8",
    }
    assert {zone: declare_job("a", {"timezone": zone})["timezone"] for zone in names} == names
    with pytest.raises(JobrollError, match="has no IANA name"):
        declare_job("a", {"timezone": timezone(timedelta(minutes=330))})
