"""Unchanged Java, Go and Python executors of XXL-JOB, under our admin."""

import shutil
import subprocess
import sys
from pathlib import Path
from secrets import token_hex

import pytest

from harness.databases import find_program
from harness.waiting import free_port, wait_for
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.runs.logs import load_log
from jobroll_admin.services.jobs.scripts import Script, save_script
from tests.xxl.helpers import Jobs

SOURCES = Path(__file__).with_name("executors")
# The Java library listens on every interface, whatever it is told.
TOKEN = token_hex(24)
LONG_NAP = "600000"


def build_java(folder):
    shutil.copytree(SOURCES / "java", folder, dirs_exist_ok=True)
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:build-classpath"
    run(folder, find_program("mvn"), "--batch-mode", goal, "-Dmdep.outputFile=classpath")
    classpath = (folder / "classpath").read_text()
    return [find_program("java"), "-XX:TieredStopAtLevel=1", "-cp", classpath, "Worker.java"]


def build_go(folder):
    shutil.copytree(SOURCES / "go", folder, dirs_exist_ok=True)
    run(folder, find_program("go"), "build")
    return [folder / "worker"]


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


BUILDS = {
    "java": build_java,
    "go": build_go,
    "pyxxl": lambda folder: [sys.executable, SOURCES / "with_pyxxl.py"],
}


@pytest.fixture(scope="module")
def admin(make_module_admin):
    return make_module_admin(access_token=TOKEN).start()


@pytest.fixture(scope="module", params=BUILDS)
def jobs(request, admin, tmp_path_factory):
    """Jobs in an app that has one real executor, and is named for its kind."""
    app, folder = request.param, tmp_path_factory.mktemp(request.param)
    command = [*BUILDS[app](folder), admin.url, app, str(free_port()), TOKEN]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            wait_for(lambda: admin.ctx.mirror.current().of(app).by_address, f"{app} to register")
            yield Jobs(admin, app)
        finally:
            process.kill()


def only(kind):
    return pytest.mark.parametrize("jobs", [kind], indirect=True)


def napping(jobs, run_id):
    jobs.running(run_id)
    wait_for(lambda: "napping" in jobs.log(run_id).head, "the handler to start")
    return run_id


def test_params_go_out_and_the_result_comes_back(jobs):
    run = jobs.ended(jobs.start("echo", "对账 & more", route="broadcast"))
    assert (run.state, run.text) == ("succeeded", "对账 & more 0/1")


def test_shards_take_turns_on_one_executor(jobs):
    runs = [jobs.ended(id) for id in jobs.trigger(jobs.create("echo", shards=3), "x")]
    assert [run.text for run in runs] == ["x 0/3", "x 1/3", "x 2/3"]


def test_an_unknown_handler_fails_the_run(jobs):
    run = jobs.ended(jobs.start("absent"))
    assert run.state == "failed"
    assert "refused it" in run.text


def test_a_failure_is_reported_and_its_log_is_copied(jobs):
    run = jobs.ended(jobs.start("fail"))
    assert run.state == "failed"
    assert "out of stock" in run.text

    def copy():
        with jobs.ctx.db.read() as conn:
            return load_log(conn, run.id).head

    assert "about to fail" in wait_for(copy)


def test_a_log_is_read_live_and_a_kill_ends_the_run(jobs):
    run_id = napping(jobs, jobs.start("nap", LONG_NAP, retries=1))
    first = jobs.log(run_id)
    assert not first.done
    assert jobs.log(run_id, first.offset).head == ""
    jobs.kill(run_id)
    assert jobs.ended(run_id).state == "killed"
    assert jobs.log(run_id).done


def test_a_timeout_is_recorded_as_one(jobs):
    assert jobs.ended(jobs.start("nap", LONG_NAP, timeout=1)).state == "timed_out"


def test_queued_runs_go_one_after_another(jobs):
    job = jobs.create("nap")
    ids = [jobs.trigger(job, str(length))[0] for length in (200, 1, 2)]
    assert [jobs.ended(id).text for id in ids] == ["slept 200", "slept 1", "slept 2"]


def test_replace_kills_the_old_run_and_the_new_one_has_its_own_result(jobs):
    job = jobs.create("nap", overlap="replace")
    old = napping(jobs, jobs.trigger(job, LONG_NAP)[0])
    [new] = jobs.trigger(job, "100")
    assert jobs.ended(old).state == "killed"
    assert jobs.ended(new).text == "slept 100"


def test_a_kill_spares_an_overlapping_run_of_the_same_job(jobs):
    job = jobs.create("nap", overlap="allow")
    first = napping(jobs, jobs.trigger(job, LONG_NAP)[0])
    [second] = jobs.trigger(job, "1")
    jobs.wait(second, lambda run: run.text.startswith("Waiting"))
    jobs.kill(first)
    assert jobs.ended(first).state == "killed"
    assert jobs.ended(second).text == "slept 1"


def test_two_jobs_with_one_handler_get_their_own_results(jobs):
    ids = [jobs.start("nap", length) for length in ("300", "600")]
    assert [jobs.ended(id).text for id in ids] == ["slept 300", "slept 600"]


@only("pyxxl")
def test_a_handler_that_returns_a_dict_has_succeeded(jobs):
    run = jobs.ended(jobs.start("tally"))
    assert (run.state, run.text) == ("succeeded", '{"rows": 3}')


@only("java")
def test_each_saved_version_of_a_shell_script_is_the_one_that_runs(jobs):
    job = jobs.create("script")
    for word in ("first", "second"):
        save_script(jobs.ctx, SYSTEM, job, Script("GLUE_SHELL", f'echo "{word} [$1]"'))
        run = jobs.ended(jobs.trigger(job, "a b")[0])
        assert run.state == "succeeded"
        assert f"{word} [a b]" in jobs.log(run.id).head


@only("java")
def test_groovy_passes_through(jobs):
    job = jobs.create("script")
    source = """
        class Hello extends com.xxl.job.core.handler.IJobHandler {
            void execute() { com.xxl.job.core.context.XxlJobHelper.handleSuccess("groovy") }
        }
    """
    save_script(jobs.ctx, SYSTEM, job, Script("GLUE_GROOVY", source))
    assert jobs.ended(jobs.trigger(job)[0]).message == "groovy"
