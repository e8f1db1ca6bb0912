import logging
import threading
import time

import pytest
from click.testing import CliRunner

from harness.admin import ACCESS_TOKEN, API_TOKEN
from jobroll_executor import Executor, Run
from jobroll_executor.cli import main

# Handlers log, because what they printed would mix with the output of a command.
log = logging.getLogger(__name__)


@pytest.fixture
def jobroll(admin):
    """Runs a command, and checks its exit code."""

    def invoke(*arguments, exits=0, input=None, **env):
        env = {"JOBROLL_ADMIN_URL": admin.url, "JOBROLL_API_TOKEN": API_TOKEN} | env
        # With colour on, click strips no escapes, as on a terminal.
        result = CliRunner().invoke(
            main, list(map(str, arguments)), input, env, catch_exceptions=False, color=True
        )
        assert result.exit_code == exits, result.output
        return result

    return invoke


@pytest.fixture
def make_job(admin, app):
    def make(name, handler="echo", **fields):
        return admin.post("/jobs", {"app": app, "name": name, "handler": handler, **fields})["id"]

    return make


@pytest.fixture
def worker(admin, app):
    executor = Executor(app, admin=admin.url, token=ACCESS_TOKEN, host="127.0.0.1", grace=1)
    executor.release = threading.Event()

    @executor.handler("echo")
    def echo(run: Run):
        log.warning(run.params)
        return run.params

    @executor.handler("flaky")
    def flaky(run: Run):
        if run.shard_index == run.shard_total - 1 and run.attempt <= int(run.params):
            raise KeyError("CHF")

    @executor.handler("hold")
    def hold(run: Run):
        log.warning("first")
        while not (executor.release.is_set() or run.cancelled):
            time.sleep(0.01)
        log.warning("last")

    with executor:
        yield executor
        executor.release.set()
