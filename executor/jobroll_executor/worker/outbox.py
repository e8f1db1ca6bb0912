"""Delivers results, logs and progress to the admin, in order and one call at a time.

A result stays here until the admin has acknowledged it, and is copied to disk if that is not
prompt. Nothing is dropped to make room: a full outbox makes the executor decline new work.
"""

import asyncio
import contextlib
import itertools
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from jobroll_executor.background import wait_for
from jobroll_executor.errors import JobrollError
from jobroll_executor.handlers.runlog import RunLog
from jobroll_executor.run import Run
from jobroll_executor.wire import LogChunk, Progress, Report, Result, RunKey
from jobroll_executor.worker.spool import FinishedRun, Spool

MAX_RESULTS = 10_000
MAX_CHARACTERS = 50_000_000
BATCH_RESULTS = 1000
# A batch ends with the run that passes this, which keeps it under the admin's body limit.
BATCH_CHARACTERS = 500_000
LIVE_SECONDS = 0.25
SAVE_AFTER_SECONDS = 0.1


@dataclass(slots=True)
class _RunningRun:
    run: Run
    log: RunLog
    sent_progress: Progress | None = None


class Outbox:
    def __init__(self, send: Callable[[Report], Awaitable[None]], spool: Spool) -> None:
        self._send = send
        self._spool = spool
        self._live: dict[RunKey, _RunningRun] = {}
        self._live_due = 0.0
        self._waiting: deque[FinishedRun] = deque()
        self._characters = 0
        self._delivered = 0
        # Each saved file, with the value of `_delivered` from which it is no longer needed.
        self._files: deque[tuple[Path, int]] = deque()
        self._not_empty = asyncio.Event()
        self.empty = asyncio.Event()
        self.empty.set()
        for path, runs in spool.saved_files():
            for finished in runs:
                self._append(finished)
            self._files.append((path, len(self._waiting)))
        self._recovered = len(self._waiting)
        self.recovered_delivered = asyncio.Event()
        if not self._recovered:
            self.recovered_delivered.set()

    @property
    def full(self) -> bool:
        return len(self._waiting) >= MAX_RESULTS or self._characters >= MAX_CHARACTERS

    def results(self) -> list[Result]:
        return [finished.result for finished in self._waiting]

    def follow(self, key: RunKey, run: Run, run_log: RunLog) -> None:
        """Send a run's log and progress as they come, until its result is added."""
        self._live[key] = _RunningRun(run, run_log)

    def add(self, result: Result) -> None:
        live = self._live.pop(result.key, None)
        if live is None:
            self._append(FinishedRun(result, []))
        else:
            self._append(FinishedRun(result, live.log.unsent(), live.run.last_progress))

    async def deliver_next(self) -> None:
        """Send one report: at once if a result waits, or else when logs or progress are due."""
        if not self._waiting:
            await wait_for(self._not_empty, LIVE_SECONDS)
        report, size = Report(), 0
        for finished in itertools.islice(self._waiting, BATCH_RESULTS):
            report.results.append(finished.result)
            report.logs += finished.logs
            if finished.progress:
                report.progress.append(finished.progress)
            size += finished.size()
            if size >= BATCH_CHARACTERS:
                break
        updates = self._add_live_updates(report, BATCH_CHARACTERS - size)
        if report.results or updates:
            await self._send(report)
            for live, chunks, progress in updates:
                live.log.mark_sent(chunks)
                live.sent_progress = progress
            self._remove_delivered(len(report.results), size)

    async def save_next(self) -> None:
        """Copy to disk what has waited too long."""
        await self._not_empty.wait()
        added = self._delivered + len(self._waiting)
        await asyncio.sleep(SAVE_AFTER_SECONDS)
        if self._delivered < added:
            await self.save()

    async def save(self) -> None:
        saved = max(0, self._files[-1][1] - self._delivered) if self._files else 0
        if unsaved := list(itertools.islice(self._waiting, saved, None)):
            added = self._delivered + len(self._waiting)
            try:
                path = await asyncio.to_thread(self._spool.save, unsaved)
            except OSError as error:
                raise JobrollError(
                    f"{self._spool.folder} cannot be written ({error.strerror}), so a restart "
                    "would lose them. Set JOBROLL_STATE_DIR to a writable folder."
                ) from None
            self._files.append((path, added))
            self._delete_delivered_files()

    def _append(self, finished: FinishedRun) -> None:
        self._waiting.append(finished)
        self._characters += finished.size()
        self._not_empty.set()
        self.empty.clear()

    def _add_live_updates(
        self, report: Report, room: int
    ) -> list[tuple[_RunningRun, list[LogChunk], Progress | None]]:
        if time.monotonic() < self._live_due:
            return []
        self._live_due = time.monotonic() + LIVE_SECONDS
        updates = []
        for key, live in list(self._live.items()):
            if room <= 0:
                break
            chunks, progress = live.log.unsent(live=True), live.run.last_progress
            if chunks or progress is not live.sent_progress:
                updates.append((live, chunks, progress))
                report.logs += chunks
                report.progress += (
                    [progress] if progress and progress is not live.sent_progress else []
                )
                room -= sum(len(chunk.text) for chunk in chunks)
                # Move it to the end, so that runs which log a lot cannot starve the others.
                self._live[key] = self._live.pop(key)
        return updates

    def _remove_delivered(self, count: int, size: int) -> None:
        for _ in range(count):
            self._waiting.popleft()
        self._delivered += count
        self._characters -= size
        self._delete_delivered_files()
        if self._delivered >= self._recovered:
            self.recovered_delivered.set()
        if not self._waiting:
            self._not_empty.clear()
            self.empty.set()

    def _delete_delivered_files(self) -> None:
        while self._files and self._files[0][1] <= self._delivered:
            with contextlib.suppress(OSError):  # At worst it is delivered once more.
                self._files.popleft()[0].unlink()
