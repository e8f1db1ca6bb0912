"""The parent process of `jobroll worker --processes` and `--reload`.

It never imports the application. Each worker is a fresh interpreter, so workers share no
connection, and a reload leaves no old module behind.
"""

import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from jobroll_executor.cli.output import say
from jobroll_executor.errors import JobrollError

# Also the shortest time between restarts, so that a worker that keeps crashing takes little CPU.
POLL_SECONDS = 0.5
# A worker's exit code for a mistake in its code or settings.
CANNOT_START = 3


class Supervisor:
    """Keeps `count` workers running. If it has folders to watch, a change restarts them all."""

    def __init__(self, arguments: Sequence[str], count: int, watched: Sequence[Path]) -> None:
        self._arguments, self._count, self._watched = arguments, count, watched
        self._workers: list[subprocess.Popen[bytes]] = []
        self._replacements: set[int] = set()
        self._stopping = threading.Event()

    def run(self) -> int:
        """Returns the exit code."""
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, lambda number, frame: self._stopping.set())
        try:
            # The watch begins before the workers import anything, so that no edit is missed.
            for turn, changed in enumerate(self._poll_for_changes()):
                exits = self._exit_codes()
                if turn == 0:
                    self._restart_workers()
                elif changed:
                    say(f"Reloading, because {min(changed)} changed.", err=True)
                    self._restart_workers()
                elif self._start_failed(exits):
                    if not self._watched:
                        return 1
                    self._stop_workers()
                    say("Waiting for a file to change.", err=True)
                else:
                    self._replace_workers(exits)
            return 0
        finally:
            self._stop_workers()

    def _poll_for_changes(self) -> Iterator[set[str]]:
        """Yields the Python files that changed, if any, at intervals until a signal comes."""
        if not self._watched:
            while not self._stopping.is_set():
                yield set()
                time.sleep(POLL_SECONDS)
            return
        import watchfiles

        for changes in watchfiles.watch(
            *self._watched,
            watch_filter=watchfiles.PythonFilter(),
            stop_event=self._stopping,
            rust_timeout=int(POLL_SECONDS * 1000),
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            yield {path for _, path in changes}

    def _exit_codes(self) -> dict[int, int]:
        """Those of the workers that have exited, by their index."""
        codes = enumerate(worker.poll() for worker in self._workers)
        return {index: code for index, code in codes if code is not None}

    def _start_failed(self, exits: dict[int, int]) -> bool:
        """A replacement does not count: the code has started before, and the others are serving."""
        return any(exits[index] == CANNOT_START for index in exits.keys() - self._replacements)

    def _replace_workers(self, exits: dict[int, int]) -> None:
        for index, code in exits.items():
            if not self._stopping.is_set():
                pid = self._workers[index].pid
                say(f"Worker {pid} exited with code {code}. Starting another.", err=True)
                self._workers[index] = self._start_worker()
                self._replacements.add(index)

    def _restart_workers(self) -> None:
        self._stop_workers()
        while len(self._workers) < self._count and not self._stopping.is_set():
            self._workers.append(self._start_worker())

    def _start_worker(self) -> subprocess.Popen[bytes]:
        # Python reuses bytecode after an edit that keeps a file's size and its time in seconds.
        no_bytecode = ["-B"] if self._watched else []
        command = [sys.executable, *no_bytecode, "-m", "jobroll_executor", "worker"]
        return subprocess.Popen([*command, *self._arguments, f"--supervisor={os.getpid()}"])

    def _stop_workers(self) -> None:
        # A terminal sends Ctrl-C to the workers too. Passed on as SIGINT, it would count as the
        # second one, which ends the grace.
        for worker in self._workers:
            worker.terminate()
        for worker in self._workers:
            worker.wait()
        self._workers, self._replacements = [], set()


@contextmanager
def supervised_by(pid: int) -> Iterator[None]:
    """In a worker: report a failed start by the exit code, and stop if the supervisor dies."""

    def stop_when_orphaned() -> None:
        while os.getppid() == pid:
            time.sleep(POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_when_orphaned, name="jobroll-supervised", daemon=True).start()
    try:
        yield
    except JobrollError as error:
        say(f"Error: {error}", err=True)
        sys.exit(CANNOT_START)
    except (Exception, SystemExit):
        traceback.print_exc()
        sys.exit(CANNOT_START)
