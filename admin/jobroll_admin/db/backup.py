"""Copying a SQLite database while the admin goes on writing to it, and putting a copy back."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import URL

from jobroll_admin.db.connect import LOCK_SECONDS
from jobroll_admin.db.failover import RUN_ID_GAP
from jobroll_admin.errors import Conflict, Invalid


def back_up(url: URL, target: Path) -> None:
    """`target` appears whole or not at all, readable by its owner alone. Nothing is migrated."""
    source = _file_of(url)
    if target.exists():
        raise Conflict(f"{target} exists already. Give the backup a new name.")
    try:
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=target.parent) as folder:
            draft = Path(folder, target.name)
            draft.touch(0o600)
            _copy(source, draft)
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.rename(target)
    except OSError as error:
        raise Invalid(f"Cannot write {target}: {error.strerror}.") from None
    except sqlite3.Error as error:
        raise Invalid(f"Cannot copy {source} to {target}: {error}.") from None


@contextmanager
def replacing(url: URL, backup: Path) -> Iterator[tuple[Path, Path]]:
    """Yields a copy of `backup` to work on, which then takes the database's place.

    Also yields the folder that any old database will be moved to. After an error nothing changes.
    """
    if url.get_backend_name() != "sqlite":
        raise Invalid("On a server, load the dump with its own tools, and name no file here.")
    target = Path(url.database or "").resolve()
    kept = target.with_name(f"before-restore-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}")
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _require_unused(target)
        with tempfile.TemporaryDirectory(prefix=".restore-", dir=target.parent) as folder:
            draft = Path(folder, target.name)
            draft.touch(0o600)
            # Rebuilding it reads every row, so a damaged backup fails here.
            with closing(sqlite3.connect(f"{backup.resolve().as_uri()}?mode=ro", uri=True)) as db:
                # VACUUM would blame the draft for a damaged schema.
                db.execute("SELECT count(*) FROM sqlite_master")
                db.execute("VACUUM INTO ?", [str(draft)])
            yield draft, kept
            _require_unused(target)
            _checkpoint(draft)
            # An old -wal file would corrupt the new database.
            for suffix in ("", "-wal", "-shm"):
                if (old := Path(f"{target}{suffix}")).exists():
                    kept.mkdir(mode=0o700, exist_ok=True)
                    old.rename(kept / old.name)
            draft.rename(target)
    except OSError as error:
        raise Invalid(f"Cannot restore {target}: {error.strerror}.") from None
    except sqlite3.Error as error:
        raise Invalid(f"Cannot restore from {backup}: {error}.") from None


def _require_unused(database: Path) -> None:
    """In WAL mode every open connection holds a shared lock, which keeps out an exclusive one."""
    if not database.exists():
        return
    try:
        with closing(sqlite3.connect(database, timeout=1)) as db:
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            db.execute("BEGIN EXCLUSIVE")
    except sqlite3.DatabaseError as error:
        # Any other error may be the very damage that the restore is to mend.
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise Conflict(f"{database} is in use. Stop the admin first.") from None


def _checkpoint(draft: Path) -> None:
    """Leave all of it in the one file, which is all that will be moved."""
    with closing(sqlite3.connect(draft)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _file_of(url: URL) -> Path:
    if (backend := url.get_backend_name()) != "sqlite":
        tool = "pg_dump" if backend == "postgresql" else "mysqldump --single-transaction"
        raise Invalid(f"This command is for SQLite. Back up this database with {tool}.")
    source = Path(url.database or "")
    if not source.is_file():
        raise Invalid(
            f"There is no database at {source}. Give this command the admin's --config or "
            "JOBROLL_DATA_DIR."
        )
    return source


def _copy(source: Path, draft: Path) -> None:
    # One read transaction, which in WAL mode holds up no writer.
    with closing(sqlite3.connect(source, timeout=LOCK_SECONDS)) as live:
        live.execute("VACUUM INTO ?", [str(draft)])
    with closing(sqlite3.connect(draft)) as copy, copy:
        last = copy.execute("SELECT seq FROM sqlite_sequence WHERE name = 'runs'").fetchone()
        copy.execute("DELETE FROM sqlite_sequence WHERE name = 'runs'")
        next_from = RUN_ID_GAP + (last[0] if last else 0)
        copy.execute("INSERT INTO sqlite_sequence VALUES ('runs', ?)", [next_from])
