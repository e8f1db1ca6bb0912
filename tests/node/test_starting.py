"""Settings, and `jobroll admin` from start to stop."""

import os
import re
import resource
import selectors
import signal
import socket
import stat
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from harness.admin import API_TOKEN, JOBROLL
from harness.waiting import free_port, wait_for
from jobroll_admin.cli.token import token
from jobroll_admin.config import Settings, load_settings
from jobroll_admin.errors import Invalid
from jobroll_admin.startup import prepare
from jobroll_executor.credentials import Credentials
from jobroll_executor.errors import JobrollError

EXAMPLE = Path(__file__).parents[2] / "config.example.toml"


def gone(processes):
    return all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in processes)


def test_the_example_config_has_every_setting_and_each_example_is_valid(tmp_path):
    examples = dict(re.findall(r"^# (\w+) = (.*)$", EXAMPLE.read_text(), re.MULTILINE))
    assert examples.keys() == Settings.model_fields.keys()
    assert load_settings(EXAMPLE) == Settings()
    (tmp_path / "all.toml").write_text("\n".join(map(" = ".join, examples.items())))
    assert load_settings(tmp_path / "all.toml").dead_seconds == 90


def test_a_file_saved_on_windows_works_and_a_variable_wins_over_it(tmp_path, monkeypatch):
    path = tmp_path / "config.toml"
    path.write_bytes(
        b'\xef\xbb\xbfListen = " 0.0.0.0:81 "\r\ndead-seconds = 5\r\nsweep_seconds = 2\r\n'
    )
    monkeypatch.setenv("JOBROLL_SWEEP_SECONDS", " 3\r")
    monkeypatch.setenv("JOBROLL_ACCESS_TOKEN", " ")
    settings = load_settings(path)
    assert (settings.bind, settings.dead_seconds, settings.sweep_seconds) == (("0.0.0.0", 81), 5, 3)
    assert settings.access_token is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"dead_second = 5", "dead_second is not a known name. Did you mean dead_seconds?"),
        (b'dead_seconds = "5x"', "dead_seconds must be a valid number.*got '5x'"),
        (b"sweep_seconds = 0", "sweep_seconds must be greater than 0"),
        (b"success_retention_days = 31", "must be at most retention_days, 30"),
        (b'listen = "8080"', "listen must be a host and a port"),
        (b'timezone = "Mars"', "timezone"),
        (b"access_token = 31337", "access_token must be a valid string(?!.*31337)"),
        (b'data_dir = "C:\\Users"', "not valid TOML.*line 1.*backslash"),
        ("listen = ''".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_setting_is_named_with_its_cause(tmp_path, text, message):
    (tmp_path / "config.toml").write_bytes(text)
    with pytest.raises(Invalid, match=message):
        load_settings(tmp_path / "config.toml")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dead_seconds": "soon"}, "dead_seconds must be"),
        ({"listen": "127.0.0.1:{busy}"}, "already in use. Set JOBROLL_LISTEN"),
        (
            {"database_url": "postgresql://me:hush@127.0.0.1:{free}/x"},
            "refused.*correct database_url",
        ),
    ],
)
def test_a_start_that_cannot_work_stops_with_one_line(make_admin, settings, message):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as busy:
        ports = {"busy": busy.getsockname()[1], "free": free_port()}
        admin = make_admin(**{name: value.format(**ports) for name, value in settings.items()})
        assert admin.start(wait=False).process.wait(60) == 1
    [line] = admin.log.splitlines()
    assert re.search(message, line)
    assert "hush" not in line


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("mysql://me:hush@127.0.0.1:{free}/x", "refused.*correct database_url"),
        ("oracle://me:hush@127.0.0.1/x", "database_url must look like"),
        (f"sqlite:///{__file__}/x", "Cannot write"),
    ],
)
def test_a_database_that_cannot_be_used_is_explained_without_its_password(make_ctx, url, message):
    with pytest.raises(JobrollError, match=message) as refusal:
        make_ctx(database_url=url.format(free=free_port()))
    assert "hush" not in str(refusal.value)


def test_generated_secrets_are_private_and_survive_a_restart(make_admin):
    admin = make_admin(access_token=None, api_token=None, admin_password=None).start()
    folder = admin.settings["data_dir"]
    first = Credentials.read(folder)
    assert stat.S_IMODE((folder / "credentials.json").stat().st_mode) == 0o600
    assert not any(
        path.stat().st_mode & 0o077 for path in folder.glob("jobroll.db*") if path.suffix != ".lock"
    )
    assert (
        subprocess.check_output([*JOBROLL, "token"], env=admin.env, text=True).strip()
        == first.access_token
    )
    prepare(admin.ctx)  # As the next start would.
    assert Credentials.read(folder) == first
    assert admin.api("GET", "/jobs", token=first.api_token).ok
    assert first.access_token not in admin.log


def test_a_token_from_a_new_database_comes_with_a_warning(tmp_path):
    runner = CliRunner(env={"JOBROLL_DATA_DIR": str(tmp_path)})
    first, second = runner.invoke(token), runner.invoke(token)
    assert f"Creating a new database in {tmp_path}" in first.stderr
    assert (second.stdout, second.stderr) == (first.stdout, "")


def test_the_demo_runs_real_jobs_and_ctrl_c_leaves_nothing_behind(make_admin):
    def succeeded(**filters):
        return admin.get("/runs", state="succeeded", **filters)["items"]

    admin = make_admin(admin_password=None).start("--demo")
    wait_for(lambda: len({r["address"] for r in succeeded(app="billing")}) == 2)
    wait_for(lambda: {"send-receipt", "total"} <= {r["job_name"] for r in succeeded(limit=1000)})
    wait_for(lambda: admin.get("/failures", app="sales")["items"], "the pipeline's bad day")
    assert Credentials.read(admin.settings["data_dir"]).demo_password in admin.log
    processes = admin.processes()
    admin.signal_all(signal.SIGINT)
    assert admin.process.wait(60) == 0
    wait_for(lambda: gone(processes))
    assert admin.ctx.mirror.current().apps == {}
    assert "Traceback" not in admin.log


def spawned_by(admin):
    """The web and engine processes, in either order."""
    first, second = (p for p in admin.processes() if "spawn_main" in " ".join(p.cmdline()))
    return [first, second]


def terminate_through_another_thread(process):
    """Linux offers a signal first to the thread whose id it was sent to."""
    os.kill(
        max(thread.id for thread in process.threads() if thread.id != process.pid), signal.SIGTERM
    )


def test_sigterm_ends_each_process_whichever_of_its_threads_receives_it(make_admin):
    admin = make_admin().start()
    supervisor, children = admin.processes()[0], spawned_by(admin)
    for child in children:
        terminate_through_another_thread(child)
    wait_for(lambda: gone(children), "the web and engine processes to exit", 30)
    admin.wait_until_healthy()
    terminate_through_another_thread(supervisor)
    assert admin.process.wait(30) == 0


def test_a_thousand_watchers_starve_no_heartbeat_and_delay_no_shutdown(make_admin, make_stub):
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    admin = make_admin().start()
    request = (
        "GET /api/v1/registry/delta?since=0&wait=60&app=quiet HTTP/1.1\r\n"
        f"Host: x\r\nAuthorization: Bearer {API_TOKEN}\r\n\r\n"
    )
    with ExitStack() as stack, selectors.DefaultSelector() as replies:
        for number in range(1000):
            watcher = stack.enter_context(socket.create_connection(admin.ctx.settings.bind))
            watcher.sendall(request.encode())
            if number % 2:
                watcher.close()
            else:
                replies.register(watcher, selectors.EVENT_READ)
        make_stub(admin).register()
        assert admin.get("/jobs")["items"] == []
        assert not replies.select(0)
        assert admin.stop() == 0
    # If the polls had delayed the shutdown, the forced exit would be in the log.
    assert "ERROR" not in admin.log
