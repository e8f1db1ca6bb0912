"""Worker processes through kills, crashes, deploys and outages."""

import re
import signal
import sys

import psutil
import pytest

from harness.waiting import free_port, wait_for
from tests.executor.harness import SAMPLE, App

SHORT_NOTICE = {"NOTICE_SECONDS": "0.2"}


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_handler_in_its_own_process_logs_is_cancelled_and_crashes_alone(admin, on, start_worker):
    worker = start_worker(admin).ready()
    crashed = on.trigger("crash")
    assert on.ending(crashed) == ("failed", "The handler's process was ended by SIGKILL.")
    assert on.log(crashed) == "about to crash\n"

    assert on.ending(on.trigger("signalled")) == ("failed", "It got SIGTERM. stopped early")

    state, pid = on.ending(run := on.trigger("isolated", '{"word": "中"}'))
    assert (state, int(pid) != worker.process.pid) == ("succeeded", True)
    assert re.fullmatch(
        r"\S+ \S+ INFO root: logged 中\nfrom a subprocess\nbytes \ufffd\n", on.log(run)
    )

    on.wait_for_log(run := on.trigger("isolated_async"), "waiting")
    on.kill(run)
    assert on.ending(run)[0] == "killed"
    assert "cleaned up" in on.log(run)

    descendants = psutil.Process(worker.process.pid).children(recursive=True)
    assert worker.stop() == 0
    wait_for(lambda: all(has_ended(each.pid) for each in descendants))


def test_runs_still_get_processes_after_the_fork_server_or_its_supervisor_is_killed(
    admin, on, start_worker
):
    (supervisor,) = psutil.Process(start_worker(admin).ready().process.pid).children()
    (fork_server,) = wait_for(supervisor.children)
    for killed in fork_server, supervisor:
        killed.kill()
        wait_for(lambda: has_ended(killed.pid))  # noqa: B023
        assert on.ending(on.trigger("isolated", '{"word": "hi"}'))[0] == "succeeded"


def test_a_grandchild_that_ignores_sigterm_ends_with_its_run_or_its_worker(admin, on, start_worker):
    worker = start_worker(admin, env=SHORT_NOTICE).ready()
    runs = [on.trigger("ignores_sigterm") for _ in range(2)]
    killed, orphaned = (int(on.wait_for_log(run, "waiting").split()[1]) for run in runs)
    on.kill(runs[0])
    assert on.ending(runs[0])[0] == "killed"
    wait_for(lambda: has_ended(killed))
    assert not has_ended(orphaned)
    worker.process.kill()
    wait_for(lambda: has_ended(orphaned))


@pytest.mark.parametrize("pull", [False, True], ids=["pushed", "pulled"])
def test_after_sigterm_it_is_gone_from_the_registry_but_finishes_and_obeys_kills(
    admin, on, start_worker, tmp_path, pull
):
    worker = start_worker(admin, pull=pull).ready()
    finished, killed = on.trigger("until_file", "go"), on.trigger("until_file", "never")
    worker.wait_for_output("waiting", 2).process.terminate()
    wait_for(lambda: not admin.get("/registry", app=on.name)["apps"].get(on.name))
    worker.wait_for_output("Shutting down")
    on.kill(killed)
    assert on.ending(killed)[0] == "killed"
    (tmp_path / "go").touch()
    assert on.ending(finished) == ("succeeded", "done")
    assert on.log(finished) == "waiting\nreleased\n"
    assert worker.process.wait(60) == 0


def test_a_second_ctrl_c_ends_the_grace_and_even_a_stuck_run_is_reported(admin, on, start_worker):
    worker = start_worker(admin, env=SHORT_NOTICE).ready()
    run = on.trigger("stuck")
    worker.wait_for_output("waiting").process.send_signal(signal.SIGINT)
    worker.wait_for_output("Shutting down").process.send_signal(signal.SIGINT)
    assert worker.process.wait(60) == 0
    assert on.ending(run) == ("failed", "The worker shut down before the run ended.")


def test_an_embedded_executor_stops_by_itself_when_its_program_ends(admin, on, start_worker):
    program = f"""if True:
        import pathlib, runpy, time
        runpy.run_path({SAMPLE!r})["executor"].start()
        print("started")
        while not pathlib.Path("exit").exists():
            time.sleep(0.02)
    """
    by_name = {"JOBROLL_ADMIN_URL": admin.url.replace("127.0.0.1", "localhost")}
    worker = start_worker(admin, [sys.executable, "-c", program], by_name, grace=0.1)
    worker.wait_for_output("started")
    run = on.trigger("until_file", "never")
    worker.wait_for_output("waiting")
    (worker.folder / "exit").touch()
    assert worker.process.wait(60) == 0
    assert on.ending(run) == ("failed", "The worker shut down before the run ended. done")
    assert on.executors() == []


def test_serve_async_shares_its_loop_and_returns_after_sigterm_once_runs_have_ended(
    admin, on, start_worker
):
    program = f"""if True:
        import asyncio, pathlib, runpy
        executor = runpy.run_path({SAMPLE!r})["executor"]

        async def main():
            loop = asyncio.get_running_loop()

            @executor.handler
            async def shared():
                print("waiting")
                while not pathlib.Path("go").exists():
                    await asyncio.sleep(0.02)
                return asyncio.get_running_loop() is loop

            await executor.serve_async()

        asyncio.run(main())
    """
    worker = start_worker(admin, [sys.executable, "-c", program]).ready()
    run = on.trigger("shared")
    worker.wait_for_output("waiting").process.terminate()
    worker.wait_for_output("Shutting down")
    (worker.folder / "go").touch()
    assert worker.process.wait(60) == 0
    assert on.ending(run) == ("succeeded", "True")


def test_it_fails_over_past_a_dead_node_and_ignores_proxies(admin, on, start_worker):
    dead = f"http://127.0.0.1:{free_port()}"
    env = {"JOBROLL_ADMIN_URL": f"{dead}, {admin.url}/", "http_proxy": dead, "no_proxy": ""}
    start_worker(admin, env=env).ready()
    assert on.ending(on.trigger("until_file", ".")) == ("succeeded", "done")


def test_results_outlive_an_outage_and_a_killed_worker(make_admin, app, start_worker, state_dir):
    admin = make_admin().start()
    on = App(admin, app)
    workers = [start_worker(admin, port=free_port()) for _ in range(2)]
    survivor, killed = (worker.ready() for worker in workers)
    address = re.search(r" at (\S+) for", killed.output)[1]
    on.trigger("until_file", "go", route="broadcast")
    for worker in workers:
        worker.wait_for_output("waiting")

    admin.kill()
    (killed.folder / "go").touch()
    wait_for(lambda: len(list(state_dir.glob("*/*.json"))) == 2)
    killed.process.kill()
    killed.process.wait()
    start_worker(admin, address=address).wait_for_output("does not answer")
    admin.start()

    wait_for(lambda: not list(state_dir.glob("*/*.json")))
    runs = admin.get("/runs", app=app)["items"]
    assert [(run["state"], on.log(run["id"])) for run in runs] == [
        ("succeeded", "waiting\nreleased\n")
    ] * 2
    survivor.wait_for_output("Able to deliver results again")


def test_a_long_run_outlasts_the_lease_while_its_worker_leaves(make_admin, app, start_worker):
    admin = make_admin(dead_seconds=3, sweep_seconds=0.5).start()
    on = App(admin, app)
    worker = start_worker(admin, env={"JOBROLL_HEARTBEAT_SECONDS": "0.2"}).ready()
    run = on.trigger("until_file", "go")
    worker.wait_for_output("waiting").process.terminate()
    worker.wait_for_output("Shutting down")

    # An executor that registers now and falls silent shows when a lease has passed.
    silent = {"registryKey": "clock", "registryValue": f"http://127.0.0.1:{free_port()}/"}
    admin.xxl("registry", {"registryGroup": "EXECUTOR", **silent})
    wait_for(lambda: not App(admin, "clock").executors())
    assert on.run(run)["state"] == "running"
    (worker.folder / "go").touch()
    assert on.ending(run) == ("succeeded", "done")
