"""Starting the programs under test, and reading what they use."""

import asyncio
import os
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from bench.errors import BenchError
from bench.timing import until


class Program:
    """A child process that ends, with its own children, when its `async with` does."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], folder: Path) -> None:
        handle, log = tempfile.mkstemp(".log", dir=folder)
        self._log = Path(log)
        self._process = subprocess.Popen(
            command, env={**os.environ, **env}, cwd=folder, stdout=handle, stderr=handle
        )
        os.close(handle)
        self.pid = self._process.pid

    async def __aenter__(self) -> "Program":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def wait_for(self, what: str, condition: Callable[[], Awaitable[object]]) -> None:
        async def reached() -> object:
            if (code := self._process.poll()) is not None:
                raise BenchError(
                    f"exit code {code} before {what}:\n{self._log.read_text()[-3000:]}"
                )
            return await condition()

        await until(what, reached, every=0.02)

    async def stop(self) -> None:
        if self._process.poll() is not None:
            return
        family = Usage([self.pid]).processes
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._process.wait, 15)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()


async def output_of(command: Sequence[str], env: Mapping[str, str], folder: Path) -> str:
    """Run a command that must succeed."""
    done = await asyncio.to_thread(
        subprocess.run, command, env={**os.environ, **env}, cwd=folder, capture_output=True
    )
    if done.returncode:
        raise BenchError(f"{' '.join(command)} failed:\n{done.stderr.decode()[-3000:]}")
    return done.stdout.decode()


class Usage:
    """Totals over some processes and all their children."""

    def __init__(self, pids: Iterable[int]) -> None:
        roots = [psutil.Process(pid) for pid in pids]
        self.processes = [each for root in roots for each in (root, *root.children(recursive=True))]

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.processes)

    def pss_mb(self) -> float:
        return sum(process.memory_full_info().pss for process in self.processes) / 1e6

    def rss_mb(self) -> float:
        return sum(process.memory_info().rss for process in self.processes) / 1e6
