"""Keeps undelivered results on disk, for the next worker that starts on this host.

A file is written once, whole, and holds only finished runs. Since the admin ignores a repeated
result, any worker of the app may deliver any file and then delete it, and none needs a lock.
"""

import contextlib
import hashlib
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from jobroll_executor.background import log
from jobroll_executor.wire import LogChunk, Progress, Result


class FinishedRun(msgspec.Struct):
    """A result, with the part of its log that the admin does not have."""

    result: Result
    logs: list[LogChunk]
    progress: Progress | None = None

    def __post_init__(self) -> None:
        # In a file that release 0.1.0 wrote, only the result has the claim.
        for chunk in self.logs:
            chunk.claim = self.result.claim
        if self.progress:
            self.progress.claim = self.result.claim

    def size(self) -> int:
        return (
            len(self.result.message)
            + len(self.result.value or "")
            + sum(len(chunk.text) for chunk in self.logs)
        )


class _File(msgspec.Struct):
    admins: Sequence[str]
    runs: list[FinishedRun]


def state_folder(*names: str) -> Path:
    """A folder of its own for each list of names, which may hold any character."""
    root = os.environ.get("JOBROLL_STATE_DIR", "").strip() or os.path.join(  # noqa: PTH118
        os.environ.get("XDG_STATE_HOME") or "~/.local/state", "jobroll"
    )
    digest = hashlib.sha256("\0".join(names).encode()).hexdigest()[:16]
    # `Path.expanduser` would raise for a user with no home folder, as in many containers.
    return Path(os.path.expanduser(root), digest).absolute()  # noqa: PTH111


def write_private(path: Path, content: bytes, durable: bool) -> None:
    """Write a file that only its owner can read, and that nobody sees half of."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(descriptor)
        Path(temporary).replace(path)
    except OSError:
        Path(temporary).unlink()
        raise


class Spool:
    def __init__(self, app: str, admins: Sequence[str], boot_id: str) -> None:
        self.folder = state_folder(app)
        self._admins = [hashlib.sha256(url.encode()).hexdigest() for url in admins]
        self._boot_id = boot_id

    def save(self, runs: list[FinishedRun]) -> Path:
        path = self.folder / f"{time.time_ns()}-{self._boot_id}.json"
        write_private(path, msgspec.json.encode(_File(self._admins, runs)), durable=True)
        return path

    def saved_files(self) -> Iterator[tuple[Path, list[FinishedRun]]]:
        paths: list[Path] = []
        with contextlib.suppress(OSError):  # A save will say what is wrong with the folder.
            paths = sorted(self.folder.glob("*.json"))
        for path in paths:
            try:
                saved = msgspec.json.decode(path.read_bytes(), type=_File)
            except FileNotFoundError:
                continue  # Another worker has just delivered it.
            except (OSError, ValueError) as error:
                log.warning("Skipping the unreadable results in %s: %s", path, error)
                continue
            # Run ids mean something else to another admin, such as staging's.
            if set(saved.admins) & set(self._admins):
                yield path, saved.runs
