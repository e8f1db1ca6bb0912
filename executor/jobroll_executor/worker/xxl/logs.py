"""Keeps the logs of finished runs, which XXL-JOB reads from the executor instead of storing."""

import asyncio
import contextlib
import time
from pathlib import Path

from jobroll_executor.background import log
from jobroll_executor.calls.link import Link
from jobroll_executor.worker.spool import write_private

KEEP_SECONDS = 30 * 24 * 3600
PRUNE_EVERY_SECONDS = 3600


class Logs:
    def __init__(self, folder: Path, link: Link) -> None:
        self._folder = folder
        self._link = link

    def keep(self, run_id: int, text: str) -> None:
        if text and not self._link.is_jobroll:
            try:
                write_private(self._path(run_id), text.encode(), durable=False)
            except OSError as error:
                log.warning("Cannot keep the log of run %d: %s", run_id, error)

    def read(self, run_id: int) -> str:
        try:
            return self._path(run_id).read_bytes().decode(errors="replace")
        except OSError:
            return ""

    async def prune_next(self) -> None:
        await asyncio.to_thread(self._prune)
        await asyncio.sleep(PRUNE_EVERY_SECONDS)

    def _path(self, run_id: int) -> Path:
        return self._folder / f"{run_id}.log"

    def _prune(self) -> None:
        with contextlib.suppress(OSError):  # Another worker on this host may be pruning too.
            for path in self._folder.glob("*.log"):
                if path.stat().st_mtime < time.time() - KEEP_SECONDS:
                    path.unlink()
