"""Random faults, several at a time, from a seed.

A fault is a generator: it does its damage, yields the seconds to wait, and then repairs it.
"""

import random
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil

from harness.faults.processes import STEPS

TICK_SECONDS = 0.05
# One fault in this many lasts for longer than a lease.
LONG_ONE_IN = 12


class Chaos:
    def __init__(self, cluster, seed, *, spared=None):
        """The `spared` node is cut off and frozen like the rest, but never killed."""
        self.cluster = cluster
        self.inflicted = Counter()
        self._random = random.Random(seed)
        self._open = {}
        nodes, executors = cluster.nodes, cluster.executors
        mortal = [node for node in nodes if node is not spared]
        self._menu = [
            (self.kill_node, mortal, 3),
            (self.kill_process, mortal, 3),
            (self.fail_at_a_step, mortal, 4),
            (self.restart_node, mortal, 2),
            (self.freeze_node, nodes, 2),
            (self.cut_node_off, nodes, 2),
            (self.stall_node, nodes, 2),
            (self.drop_commit_answers, nodes, 2),
            (self.kill_executor, executors, 3),
            (self.restart_executor, executors, 2),
            (self.freeze_executor, executors, 2),
            (self.restart_database, [cluster.server], 1),
            (self.cut_database_off, [cluster.server], 1),
        ]

    def inflict(self):
        """Begin one fault, on something that is not suffering one already."""
        faults, targets, weights = zip(*self._menu, strict=True)
        [number] = self._random.choices(range(len(faults)), weights)
        target = self._random.choice(targets[number])
        if target not in self._open:
            self._open[target] = 0, faults[number](target)

    def wait(self, seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            self._tick()

    def end(self):
        """Let the open faults run their course."""
        while self._open:
            self._tick()
        for node in self.cluster.nodes:
            node.revive()

    def kill_node(self, node):
        node.kill()
        yield self._a_while()
        yield from self._restart(node)

    def kill_process(self, node):
        with suppress(psutil.Error, StopIteration):
            role = self._random.choice(["web", "engine", "supervisor"])
            (node.process if role == "supervisor" else node.child(role)).kill()
        yield 1
        yield from self._restart(node)

    def fail_at_a_step(self, node):
        failure = self._random.choice(["kill node", "kill process", "freeze node"])
        plan = node.plan_failure(self._random.choice(STEPS), failure)
        yield 2
        with suppress(FileNotFoundError):
            plan.unlink()
            return "missed"
        yield self._a_while()
        node.wake()
        yield from self._restart(node)

    def restart_node(self, node):
        node.process.terminate()
        while node.process.poll() is None:
            yield 0
        yield from self._restart(node)

    def freeze_node(self, node):
        node.signal_all(signal.SIGSTOP)
        yield self._a_while()
        node.wake()

    def cut_node_off(self, node):
        node.relay.cut()
        yield self._a_while()
        node.relay.mend()

    def stall_node(self, node):
        node.relay.stall()
        yield self._a_while()
        node.relay.mend()

    def drop_commit_answers(self, node):
        before = node.relay.tripped
        node.relay.cut_after(self._random.choice([b"INSERT INTO runs", b"UPDATE runs"]), b"COMMIT")
        yield 2
        node.relay.mend()
        return "missed" if node.relay.tripped == before else None

    def kill_executor(self, executor):
        executor.kill()
        yield self._a_while()
        executor.start()
        yield 2

    def restart_executor(self, executor):
        executor.process.terminate()
        while executor.process.poll() is None:
            yield 0
        executor.stop()
        executor.start()
        yield 2

    def freeze_executor(self, executor):
        executor.process.send_signal(signal.SIGSTOP)
        yield self._a_while()
        executor.process.send_signal(signal.SIGCONT)

    def restart_database(self, _):
        with self.cluster.database_stopped():
            pass
        yield 0

    def cut_database_off(self, _):
        for node in self.cluster.nodes:
            node.relay.cut()
        yield self._a_while()
        for node in self.cluster.nodes:
            node.relay.mend()

    def _restart(self, node):
        """As a service manager would: a node that starts without its database exits."""
        while node.process.poll() is not None or node.health(seconds=0.2) != 200:
            if node.process.poll() is not None:
                node.start(wait=False)
            yield 0.3

    def _a_while(self):
        is_long = self._random.randrange(LONG_ONE_IN) == 0
        return self.cluster.lease + 2 if is_long else self._random.uniform(0.2, 3)

    def _tick(self):
        for target, (due, fault) in list(self._open.items()):
            if time.monotonic() >= due:
                try:
                    seconds = next(fault)
                    self._open[target] = time.monotonic() + seconds, fault
                except StopIteration as end:
                    del self._open[target]
                    if end.value != "missed":
                        self.inflicted[fault.__name__.replace("_", " ")] += 1
        time.sleep(TICK_SECONDS)
