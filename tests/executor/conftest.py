import json
import os
import signal
from contextlib import ExitStack, suppress

import pytest

from harness.admin import ACCESS_TOKEN
from jobroll_executor import Executor
from tests.executor.harness import App, Worker


@pytest.fixture(autouse=True)
def state_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("JOBROLL_STATE_DIR", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
def on(admin, app):
    return App(admin, app)


@pytest.fixture
def make_executor(admin, app):
    """An executor in this process, stopped when the test ends."""
    with ExitStack() as stack:

        def make(**options):
            defaults = {"app": app, "admin": admin.url, "token": ACCESS_TOKEN, "grace": 0}
            executor = Executor(**defaults | options)
            stack.callback(executor.stop)
            return executor

        yield make


@pytest.fixture
def start_worker(app, tmp_path):
    """A process, by default the sample worker with these options, killed when the test ends."""
    workers = []

    def start(admin, /, command=None, env=None, **options):
        env = admin.env | {"SAMPLE": json.dumps({"app": app, **options})} | (env or {})
        workers.append(Worker(command, env, tmp_path, tmp_path / f"worker-{len(workers)}.log"))
        return workers[-1]

    yield start
    for worker in workers:
        if worker.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(worker.process.pid, signal.SIGKILL)
            worker.process.wait()
        print(worker.output)
