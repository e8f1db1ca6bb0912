"""Each scenario inflicts one kind of failure, and yields its rows of the table."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import NamedTuple

import click

from bench.failures.stage import Stage
from harness.faults.checker import History, check
from harness.faults.cluster import Cluster
from harness.faults.journal import HOLD
from harness.faults.mistakes import find_dropped
from harness.stub import Stub
from harness.waiting import wait_for

APPS = {"ours": "Jobroll executors", "theirs": "XXL-JOB executors"}


class Row(NamedTuple):
    scenario: str
    figure: str
    target: str
    met: bool


def membership(stage: Stage) -> Iterator[Row]:
    cluster = stage.cluster()
    [node] = cluster.nodes
    stub = stage.enter_context(closing(Stub(node, "theirs")))
    waiting = cluster.trigger("theirs")
    wait_for(lambda: cluster.wait_for_run(waiting, "queued").message)
    arrivals: list[float] = []

    def note_arrival(_: object) -> dict[str, int]:
        arrivals.append(time.time())
        return {"code": 200}

    stub.replies["/run"] = note_arrival
    joined = time.time()
    stub.register()
    delay = wait_for(lambda: arrivals)[0] - joined
    yield Row("A join to its first run", f"{delay:.3f} s", "0.1 s", delay < 0.1)

    cluster.xxl_executor()
    cluster.add_jobs("theirs", 200, every=1, jitter=1, overlap="allow")
    wait_for(lambda: cluster.journal.runs() and len(arrivals) > 100)
    stub.deregister()
    removed = cluster.ctx.db.now()
    time.sleep(2)
    late = sum(run.address == stub.address and run.claim > removed for run in cluster.runs())
    yield Row("Runs claimed for an executor after its removal", f"{late}", "0", not late)


def replacement(stage: Stage) -> Iterator[Row]:
    cluster = stage.cluster()
    old = [(add(), add) for add in (cluster.worker, cluster.xxl_executor) for _ in range(3)]
    cluster.wait_for_executors()
    for app in APPS:
        cluster.add_jobs(app, 20, every=1)
    for executor, add in old:
        time.sleep(stage.seconds(30) / len(old))
        executor.stop()
        add()
    cluster.wait_for_progress()
    until = cluster.ctx.db.now() - 1000
    history = _settled(cluster)
    for app, kind in APPS.items():
        # The pause at the end skips whatever has only just fallen due.
        fires = [run for run in history.runs.values() if run.app == app and run.due_at < until]
        nowhere = sum(run.state != "succeeded" for run in fires)
        scenario = f"Replace 3 {kind} one by one: fires that reach nobody"
        yield Row(scenario, f"{nowhere} of {len(fires)}", "0", not nowhere)


def only_node(stage: Stage) -> Iterator[Row]:
    history = _kill_amid_daily_jobs(stage, nodes=1)
    verdict = check(history)
    never = verdict.fires - verdict.executed - verdict.lost_in_sending
    figure = f"{never} of {verdict.fires}, and {verdict.lost_in_sending} lost mid-send"
    yield Row("SIGKILL and restart the only node: never run", figure, "0", not never)


def one_of_two(stage: Stage) -> Iterator[Row]:
    history = _kill_amid_daily_jobs(stage, nodes=2)
    verdict, late = check(history), _worst_lateness(history)
    never = verdict.fires - verdict.executed
    yield Row("SIGKILL one of two nodes: never run", f"{never} of {verdict.fires}", "0", not never)
    yield Row("The same: worst lateness", f"{late:.2f} s", "2 s", late <= 2)


def database_away(stage: Stage) -> Iterator[Row]:
    cluster = stage.cluster()
    [node] = cluster.nodes
    cluster.worker(), cluster.xxl_executor()
    cluster.wait_for_executors()
    held = {cluster.trigger(app, params=HOLD) for app in APPS for _ in range(50)}
    wait_for(lambda: held <= cluster.journal.runs())
    cluster.add_jobs("theirs", 10, every=1)
    node.relay.cut()
    cluster.journal.release()
    time.sleep(stage.seconds(40))
    node.kill()
    node.relay.mend()
    node.start()
    cluster.wait_for_progress()
    verdict = check(cluster.settle())
    unrecorded, dropped = len(verdict.violations["fires"]), len(verdict.violations["result"])
    scenario = f"Database away {stage.seconds(40)} s: due times with no run and no record"
    yield Row(scenario, f"{unrecorded} of {verdict.fires}", "0", not unrecorded)
    scenario = "The same, and the admin restarts: results acknowledged, then lost"
    yield Row(scenario, f"{dropped} of {verdict.executed}", "0", not dropped)


def copies(stage: Stage) -> Iterator[Row]:
    cluster = stage.cluster()
    for _ in range(3):
        cluster.xxl_executor()
    cluster.wait_for_executors()
    cluster.add_jobs("theirs", every=1, params="3.5", overlap="skip")
    time.sleep(max(stage.seconds(12), 4))
    steps = ({"start": 1, "end": -1}.get(entry.kind, 0) for entry in _settled(cluster).journal)
    most = max(itertools.accumulate(steps))
    yield Row('Copies at once of a "discard later" job on 3 executors', f"{most}", "1", most == 1)


def silent_executor(stage: Stage) -> Iterator[Row]:
    cluster = stage.cluster()
    silent = cluster.xxl_executor("silent", "silent")
    cluster.xxl_executor()
    cluster.wait_for_executors()
    cluster.add_jobs("silent", 300, every=1, overlap="allow")
    cluster.add_jobs("theirs", 20, every=1)
    time.sleep(stage.seconds(30))
    silent.kill()
    late = _worst_lateness(cluster.settle(seconds=2))
    scenario = "Worst lateness of healthy jobs beside an executor that never answers"
    yield Row(scenario, f"{late:.2f} s", "0.5 s", late < 0.5)


def restart(stage: Stage) -> Iterator[Row]:
    cluster = stage.cluster()
    sweep = 30 * stage.scale
    executors = cluster.worker(), cluster.xxl_executor()
    held = [cluster.hold(executor.app) for executor in executors]
    for executor in executors:
        executor.kill()
        executor.start()
    restarted = time.time()
    # Ours heartbeats as soon as it is up, which is given two seconds here.
    targets = [(2.0, "its first heartbeat"), (2 * sweep + 1, f"two sweeps, {2 * sweep:g} s")]
    for run, kind, (limit, target) in zip(held, APPS.values(), targets, strict=True):
        took = cluster.wait_for_run(run, "lost", seconds=300).finished_at / 1000 - restarted
        scenario = f"One of the {kind} is killed and restarted: until its open run is lost"
        yield Row(scenario, f"{took:.1f} s", target, took <= limit)


def mistakes(stage: Stage) -> Iterator[Row]:
    [node] = stage.cluster().nodes
    stub = stage.enter_context(closing(Stub(node, auto=False)))
    dropped, tried = find_dropped(node, stub.register())
    scenario = f"{len(tried)} ordinary client mistakes: answered 200, then dropped or garbled"
    yield Row(scenario, ", ".join([f"{len(dropped)}", *dropped]), "0", not dropped)


def _kill_amid_daily_jobs(stage: Stage, nodes: int) -> History:
    cluster, seconds = stage.cluster(nodes), stage.seconds(20)
    for _ in range(3):
        cluster.xxl_executor()
    cluster.wait_for_executors()
    stage.add_daily_jobs(cluster, "theirs", 20 * seconds, seconds)
    time.sleep(seconds / 3)
    cluster.nodes[0].kill()
    if nodes == 1:
        cluster.nodes[0].start()
    time.sleep(seconds * 2 / 3 + 1)
    return _settled(cluster)


def _settled(cluster: Cluster) -> History:
    history = cluster.settle(seconds=300)
    if (verdict := check(history)).violations:
        raise click.ClickException(verdict.summary())
    return history


def _worst_lateness(history: History) -> float:
    starts = (entry for entry in history.journal if entry.kind == "start")
    return float(max(entry.at - history.runs[entry.run].due_at / 1000 for entry in starts))


SCENARIOS: dict[str, Callable[[Stage], Iterator[Row]]] = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in (
        membership,
        replacement,
        only_node,
        one_of_two,
        database_away,
        copies,
        silent_executor,
        restart,
        mistakes,
    )
}
