"""An executor whose jobs are the lines of a crontab, for as long as the file says so."""

import threading
import time
from asyncio import AbstractEventLoop
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import tzlocal

from jobroll_executor.background import log
from jobroll_executor.crontab.names import name_jobs
from jobroll_executor.crontab.reader import MOST_JOBS, Crontab, known_zone, read_crontab, read_file
from jobroll_executor.errors import JobrollError
from jobroll_executor.executor import Executor
from jobroll_executor.handlers.handler import Handler
from jobroll_executor.worker.declaration import declare_job
from jobroll_executor.worker.lifecycle import ServiceThread
from jobroll_executor.worker.program import Creator
from jobroll_executor.zones import load_zone

POLL_SECONDS = 0.5


class CrontabExecutor(Executor):
    def __init__(self, app: str, path: Path, timezone: str | None) -> None:
        # Cron starts every line that is due, however many are running.
        program = Creator("crontab", path.absolute()).program
        super().__init__(app, concurrency=MOST_JOBS, program=program)
        self.configure(gains_commands=True)
        self._path, self._timezone = path, choose_zone(timezone)
        self._content = read_file(path)
        self._crontab = read_crontab(path, self._content, self._timezone)
        self.handlers, self.jobs = _handlers_and_jobs(self._crontab)

    def _start(self, loop: AbstractEventLoop | None) -> ServiceThread:
        _log_warnings(self._crontab)
        service = super()._start(loop)
        # A pipe, as from `<(crontab -l)`, would be empty when it is read again.
        if self._path.is_file():
            threading.Thread(target=self._follow_file, args=[service], daemon=True).start()
        return service

    def _follow_file(self, service: ServiceThread) -> None:
        """Reading it is the one check that sees a swapped link, a mount and NFS alike."""
        last: bytes | str = self._content
        handled = last
        while not service.stopped.wait(POLL_SECONDS):
            # Two reads must agree, so that a file is not taken while it is being written.
            previous, last = last, self._read_again()
            if last == previous and last != handled:
                handled = last
                try:
                    self._apply(service, last)
                except JobrollError as error:
                    log.error(
                        "The edit was not applied, and the old crontab is in force. %s", error
                    )

    def _read_again(self) -> bytes | str:
        """Its content, or why it cannot be read."""
        try:
            return read_file(self._path)
        except JobrollError as error:
            return str(error)

    def _apply(self, service: ServiceThread, content: bytes | str) -> None:
        if isinstance(content, str):
            raise JobrollError(content)
        crontab = read_crontab(self._path, content, self._timezone)
        handlers, jobs = _handlers_and_jobs(crontab)
        _keep_histories(self._crontab, crontab, jobs)
        if service.replace_jobs(handlers, list(jobs.values())):
            self._crontab = crontab
            _log_warnings(crontab)
            log.info("Applied the edit to %s. Jobs: %s.", self._path, ", ".join(jobs) or "none")


def declared_jobs(crontab: Crontab) -> dict[str, dict[str, Any]]:
    """By name, in the order of their lines. Each job has a handler of the same name."""
    return {job["name"]: declare_job(job["name"], job) for job in name_jobs(crontab.entries)}


def choose_zone(given: str | None) -> str:
    """The host's, unless one is given."""
    if given:
        return known_zone(given)
    try:
        name = known_zone(tzlocal.get_localzone_name() or "UTC")
    except (JobrollError, LookupError, ValueError):
        name = "UTC"
    # The name is a guess, from files that may be stale, so it is held against the host's clock.
    for days in 0, 182:
        moment = datetime.now(UTC) + timedelta(days)
        offset = moment.astimezone(load_zone(name)).utcoffset()
        if offset != timedelta(seconds=time.localtime(moment.timestamp()).tm_gmtoff):
            raise JobrollError("Cannot tell the name of this host's time zone. Give --timezone.")
    return name


def _handlers_and_jobs(crontab: Crontab) -> tuple[dict[str, Handler], dict[str, dict[str, Any]]]:
    if crontab.mistakes:
        raise JobrollError("\n".join(crontab.mistakes))
    jobs = declared_jobs(crontab)
    handlers = {
        name: Handler(name, entry.command, process=True)
        for name, entry in zip(jobs, crontab.entries, strict=True)
    }
    return handlers, jobs


def _keep_histories(old: Crontab, new: Crontab, jobs: dict[str, dict[str, Any]]) -> None:
    """A line whose name an edit has changed, as by rewording its comment, keeps its job."""
    old_jobs = declared_jobs(old)
    gone = defaultdict(list)
    for name, entry in zip(old_jobs, old.entries, strict=True):
        if name not in jobs:
            gone[entry.text].append(name)
    for (name, job), entry in zip(jobs.items(), new.entries, strict=True):
        if name not in old_jobs and len(gone[entry.text]) == 1:
            job["renamed_from"] = gone.pop(entry.text)


def _log_warnings(crontab: Crontab) -> None:
    for warning in crontab.warnings:
        log.warning("%s", warning)
