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
from jobroll_executor.wire import LogChunk, Progress, Report, Result
from jobroll_executor.worker.spool import Finished, Spool

MOST_RESULTS = 10_000
MOST_CHARACTERS = 50_000_000
BATCH_RESULTS = 500
# A batch ends with the run that passes this, which keeps it under the admin's body limit.
BATCH_CHARACTERS = 500_000
LIVE_SECONDS = 0.25
SAVE_AFTER_SECONDS = 0.1


@dataclass(slots=True)
class _Live:
    run: Run
    log: RunLog
    sent_progress: Progress | None = None


class Outbox:
    def __init__(self, send: Callable[[Report], Awaitable[None]], spool: Spool) -> None:
        self._send = send
        self._spool = spool
        self._live: dict[int, _Live] = {}
        self._live_due = 0.0
        self._waiting: deque[Finished] = deque()
        self._characters = 0
        self._delivered = 0
        # Each file, with the count of deliveries at which all of it has been delivered.
        self._files: deque[tuple[Path, int]] = deque()
        self._occupied = asyncio.Event()
        self.empty = asyncio.Event()
        self.empty.set()
        for path, runs in spool.leftovers():
            for finished in runs:
                self._append(finished)
            self._files.append((path, len(self._waiting)))
        self._leftovers = len(self._waiting)
        self.leftovers_delivered = asyncio.Event()
        if not self._leftovers:
            self.leftovers_delivered.set()

    @property
    def full(self) -> bool:
        return len(self._waiting) >= MOST_RESULTS or self._characters >= MOST_CHARACTERS

    def results(self) -> list[Result]:
        return [finished.result for finished in self._waiting]

    def follow(self, run: Run, run_log: RunLog) -> None:
        """Send a run's log and progress as they come, until its result is added."""
        self._live[run.id] = _Live(run, run_log)

    def add(self, result: Result) -> None:
        live = self._live.pop(result.id, None)
        if live is None:
            self._append(Finished(result, []))
        else:
            self._append(Finished(result, live.log.unsent(), live.run.last_progress))

    async def deliver_next(self) -> None:
        """Make one call, as soon as there is something to say."""
        if not self._waiting:
            await wait_for(self._occupied, LIVE_SECONDS)
        report, size = Report(), 0
        for finished in itertools.islice(self._waiting, BATCH_RESULTS):
            report.results.append(finished.result)
            report.logs += finished.logs
            if finished.progress:
                report.progress.append(finished.progress)
            size += finished.size()
            if size >= BATCH_CHARACTERS:
                break
        news = self._add_live_news(report, BATCH_CHARACTERS - size)
        if report.results or news:
            await self._send(report)
            for live, chunks, progress in news:
                live.log.mark_sent(chunks)
                live.sent_progress = progress
            self._forget(len(report.results), size)

    async def save_next(self) -> None:
        """Copy to disk what has waited too long."""
        await self._occupied.wait()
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

    def _append(self, finished: Finished) -> None:
        self._waiting.append(finished)
        self._characters += finished.size()
        self._occupied.set()
        self.empty.clear()

    def _add_live_news(
        self, report: Report, room: int
    ) -> list[tuple[_Live, list[LogChunk], Progress | None]]:
        if time.monotonic() < self._live_due:
            return []
        self._live_due = time.monotonic() + LIVE_SECONDS
        news = []
        for live in list(self._live.values()):
            if room <= 0:
                break
            chunks, progress = live.log.unsent(), live.run.last_progress
            if chunks or progress is not live.sent_progress:
                news.append((live, chunks, progress))
                report.logs += chunks
                report.progress += [progress] if progress else []
                room -= sum(len(chunk.text) for chunk in chunks)
                # To the back of the line, so that chatty runs cannot crowd out the others.
                self._live[live.run.id] = self._live.pop(live.run.id)
        return news

    def _forget(self, count: int, size: int) -> None:
        for _ in range(count):
            self._waiting.popleft()
        self._delivered += count
        self._characters -= size
        self._delete_delivered_files()
        if self._delivered >= self._leftovers:
            self.leftovers_delivered.set()
        if not self._waiting:
            self._occupied.clear()
            self.empty.set()

    def _delete_delivered_files(self) -> None:
        while self._files and self._files[0][1] <= self._delivered:
            with contextlib.suppress(OSError):  # At worst it is delivered once more.
                self._files.popleft()[0].unlink()
