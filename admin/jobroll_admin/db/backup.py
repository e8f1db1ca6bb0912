"""A consistent copy of a SQLite database, taken while the admin goes on writing to it."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from sqlalchemy import URL

from jobroll_admin.db.connect import LOCK_SECONDS
from jobroll_admin.errors import Conflict, Invalid

# After a restore, executors may still report runs that the backup never knew. New runs are
# numbered from this much further on, so that none is given such a result.
RUN_ID_GAP = 1_000_000_000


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
