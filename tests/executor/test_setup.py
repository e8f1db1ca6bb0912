"""Creating an executor: what it costs, and how mistakes are reported."""

import os
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner

from harness.waiting import free_port
from jobroll_executor import Executor, JobrollError
from jobroll_executor.cli import main


def test_importing_and_declaring_starts_nothing_and_loads_no_heavy_library():
    program = """if True:
        import sys, threading
        from jobroll_executor import Executor, Registry
        Executor("billing").handler(cron="0 2 * * *")(lambda: None), Registry()
        heavy = {"aiohttp", "asyncio", "flask", "pydantic", "requests", "sqlalchemy"}
        heavy &= set(sys.modules)
        print(threading.active_count(), *heavy)
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"app": " "}, "app must be 1 to 255 printable characters"),
        ({"concurrency": 0}, "concurrency must be a whole number, 1 or more; got 0"),
        ({"grace": "5x"}, "grace must be 0 or more seconds; got '5x'"),
        ({"port": 70000}, "port must be a number from 0 to 65535"),
        ({"address": "10.0.0.5:9999"}, "address must be a URL like"),
        ({"scripts": "false"}, "scripts must be True or False"),
        ({"pull": True, "port": 9999}, "With pull=True no port is opened"),
        ({"context": object()}, "context must be a function"),
        ({"middleware": print}, "middleware must be a list of functions"),
        ({"lifespan": lambda: (yield)}, "lifespan must be a function that returns a context man"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(JobrollError, match=message):
        Executor(**{"app": "billing", **settings})


def test_names_cannot_clash():
    executor = Executor("billing")
    first = executor.handler("sync", every=5)(lambda: 1)
    with pytest.raises(JobrollError, match="Two functions are registered as handler 'sync'"):
        executor.handler("sync")(lambda: 2)
    with pytest.raises(JobrollError, match="Two jobs are named 'sync'"):
        executor.handler("sync", every=6)(first)


def test_a_generator_is_refused_because_it_would_succeed_without_running():
    with pytest.raises(JobrollError, match="is a generator"):
        Executor("billing").handler("lazy")(lambda: (yield))


def test_an_argument_of_an_unknown_type_stops_the_start():
    executor = Executor("billing")

    @executor.handler
    def report(month: "Month"): ...  # noqa: F821

    with pytest.raises(JobrollError, match=r"handler 'report'.*'Month' is not defined"):
        executor.start()


@pytest.mark.parametrize("thread", [True, False])
def test_under_gevent_the_start_is_refused_and_the_host_is_unharmed(thread):
    program = f"""if True:
        from gevent import monkey
        monkey.patch_all(thread={thread})
        import asyncio
        from jobroll_executor import Executor, JobrollError
        try:
            Executor("billing").start()
        except JobrollError as error:
            print(error)
        print(asyncio.run(asyncio.sleep(0, "asyncio works")))
    """
    env = os.environ | {"JOBROLL_ADMIN_URL": f"http://127.0.0.1:{free_port()}"}
    refusal, host = subprocess.check_output([sys.executable, "-c", program], env=env).splitlines()
    assert b"gevent" in refusal and b"jobroll worker" in refusal
    assert host == b"asyncio works"


def test_a_busy_port_stops_the_start():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        executor = Executor("billing", admin=f"http://127.0.0.1:{port}", token="t", port=port)
        with pytest.raises(JobrollError, match=f"Cannot listen on 127.0.0.1:{port}: Address alr"):
            executor.start()
    assert executor.address is None


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("no_such.jobs:executor", "There is no module no_such.jobs"),
        ("missing.py", "There is no file missing.py"),
        ("jobs/", "Name a module as billing.jobs"),
        ("misnamed_worker.py", "no Executor called executor. Try misnamed_worker.py:pool."),
    ],
)
def test_the_worker_command_says_what_it_cannot_find(target, message, tmp_path, monkeypatch):
    source = "from jobroll_executor import Executor\npool = Executor('billing')"
    (tmp_path / "misnamed_worker.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    result = CliRunner().invoke(main, ["worker", target])
    assert result.exit_code == 1
    assert message in result.output
