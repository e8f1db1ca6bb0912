"""The nodes and executors of a cluster under test."""

import itertools
import json
import os
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import requests

from harness.admin import Admin
from harness.databases import MissingProgram
from harness.waiting import free_port, wait_for

ROOT = Path(__file__).parents[2]
STEPS = [
    "dispatcher-before-commit",  # Planned and claimed, and nobody knows.
    "dispatcher-after-commit",  # Claimed, and not sent.
    "recorder-before-commit",  # Sent and acknowledged, and not recorded.
    "recorder-after-commit",
    "results-before-commit",  # A result has arrived, and is not stored.
    "results-after-commit",  # Stored, and the executor has not been told.
]


def wrong_clock(offset):
    """The environment of a process whose wall clock is off by `offset`, such as "+5m"."""
    for library in Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"):
        return {
            "LD_PRELOAD": str(library),
            "FAKETIME": offset,
            "DONT_FAKE_MONOTONIC": "1",
            # Otherwise timed waits end at once, so threads spin as they wait for Python's lock.
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            # Otherwise Python takes every compiled module for out of date.
            "NO_FAKE_STAT": "1",
        }
    raise MissingProgram("faketime is not installed")


class Node(Admin):
    """`relay` stands between it and its database, unless that is SQLite."""

    def __init__(self, data_dir, relay, **settings):
        super().__init__(data_dir, **settings)
        self.relay = relay
        self.extra_env = {}
        self.constants = {}
        """New values for the product's constants, by dotted name, to shorten a long wait."""
        self._plans = data_dir.with_suffix(".plans")
        self._plans.mkdir()

    @property
    def env(self):
        path = filter(None, [str(ROOT / "harness/faults/site"), os.environ.get("PYTHONPATH")])
        faults = {"FAULT_PLANS": str(self._plans), "FAULT_CONSTANTS": json.dumps(self.constants)}
        return super().env | {"PYTHONPATH": os.pathsep.join(path)} | faults | self.extra_env

    def fail_at(self, step, failure):
        """Returns once the failure has happened."""
        plan = self.plan_failure(step, failure)
        wait_for(lambda: not plan.exists(), f"{self.url} to reach {step}")

    def plan_failure(self, step, failure):
        """site/planned_failures.py lists the failures. The file returned goes when it happens."""
        draft = self._plans / "draft"
        draft.write_text(failure)
        return draft.rename(self._plans / step)

    def wake(self):
        self.signal_all(signal.SIGCONT)

    def wait_until_frozen(self):
        wait_for(lambda: all(p.status() == psutil.STATUS_STOPPED for p in self.processes()))

    def wait_for_health(self, status):
        wait_for(lambda: self.health() == status, f"{self.url}/healthz to give {status}")

    def health(self, seconds=10):
        """The HTTP status of /healthz, or None."""
        with suppress(requests.RequestException):
            return self.http.get(f"{self.url}/healthz", timeout=seconds).status_code
        return None

    def child(self, role):
        """Its "web" or "engine" process."""
        spawned = [p for p in self.processes()[1:] if "spawn_main" in " ".join(p.cmdline())]
        port = int(self.url.rpartition(":")[2])

        def is_web(process):
            return any(each.laddr.port == port for each in process.net_connections("tcp"))

        return next(process for process in spawned if is_web(process) == (role == "web"))

    def limit_files(self, size):
        """At 0 no file can be written, as on a full disk."""
        for process in self.processes():
            process.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def revive(self):
        """Start it again if it has exited, as a service manager would."""

        def is_back():
            if self.process.poll() is not None:
                self.start(wait=False)
            return self.health() == 200

        wait_for(is_back, f"the node that logs to {self.log_path}", 120)

    def close(self):
        if self.process:
            self.signal_all(signal.SIGKILL)
        super().close()


class Executor:
    """`kind` is "worker" for ours, or "xxl_executor". It keeps its address through restarts."""

    _boots = itertools.count(1)

    def __init__(self, kind, app, habits, journal, env):
        self.kind, self.app, self.habits = kind, app, habits
        self.port = free_port()
        self.address = f"http://127.0.0.1:{self.port}/"
        self.env = os.environ | env
        self.process = None
        self._journal = journal

    def start(self):
        self.name = f"{self.kind}-{next(self._boots)}"
        arguments = [self._journal.path, self.name, self.app, str(self.port), *self.habits]
        with self._journal.path.with_name(f"{self.name}.log").open("ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", f"harness.faults.{self.kind}", *arguments],
                cwd=ROOT,
                env=self.env,
                stdout=log,
                stderr=log,
            )
        return self

    def stop(self):
        self._end(signal.SIGTERM)

    def kill(self):
        self._end(signal.SIGKILL)

    def runs(self, kind="start"):
        return [entry.run for entry in self._journal.read(kind) if entry.executor == self.name]

    def _end(self, number):
        if self.process:
            self.process.send_signal(number)
            code, self.process = self.process.wait(120), None
            self._journal.note("died" if code else "stopped", executor=self.name)
