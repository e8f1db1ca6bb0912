"""SQLite, through sqlite3. A statement for each row costs no round trip."""

import fcntl
import io
import os
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import json
from sqlalchemy import Connection, Table
from sqlalchemy.exc import OperationalError

from jobroll_admin.db.backends import Rows

# A plain BEGIN that reads and then writes fails at once if another has written.
BEGIN = "BEGIN IMMEDIATE"
RETRY_SECONDS = 0.0003


class LockingConnection(sqlite3.Connection):
    """Holds a file lock from the start of a write until its commit has returned.

    SQLite releases its own write lock before the checkpoint that a commit may run. If another
    connection commits during that checkpoint, versions up to 3.51.2 can corrupt the database
    (the "WAL-reset bug" of sqlite.org/wal.html). This lock covers the checkpoint too.
    """

    def __init__(self, database: str, **options: Any) -> None:
        super().__init__(database, **options)
        # The file is empty, and readable by all so that a command run as root locks nobody out.
        path = f"{Path(database).resolve()}.write.lock"
        try:
            self._lock_file = io.FileIO(os.open(path, os.O_RDONLY | os.O_CREAT, 0o644))
        except OSError as error:
            super().close()
            raise sqlite3.OperationalError(f"cannot open {path}: {error.strerror}") from error
        self._is_writing = False

    def begin_writing(self, seconds: int) -> None:
        deadline = time.monotonic() + seconds
        while not self._is_writing:
            try:
                fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._is_writing = True
            except BlockingIOError:
                # A blocking flock has no time limit.
                if time.monotonic() > deadline:
                    raise sqlite3.OperationalError("database is locked") from None
                time.sleep(RETRY_SECONDS)
        self.execute(BEGIN)

    def commit(self) -> None:
        super().commit()
        self._unlock()

    def rollback(self) -> None:
        super().rollback()
        self._unlock()

    def close(self) -> None:
        super().close()
        self._lock_file.close()

    def _unlock(self) -> None:
        if self._is_writing:
            self._is_writing = False
            fcntl.flock(self._lock_file, fcntl.LOCK_UN)


def begin_writing(conn: Connection, seconds: int) -> None:
    """Start a write transaction, waiting at most this long for another process's to end."""
    conn.begin()
    driver: Any = conn.connection.driver_connection
    try:
        driver.begin_writing(seconds)
    except sqlite3.OperationalError as error:
        raise OperationalError(BEGIN, None, error) from error


def insert(conn: Connection, table: Table, columns: Sequence[str], rows: Rows) -> list[int]:
    names, marks = ", ".join(f'"{name}"' for name in columns), ", ".join("?" * len(columns))
    statement = f"INSERT INTO {table.name} ({names}) VALUES ({marks})"
    conn.exec_driver_sql(statement, list(map(tuple, rows)))
    # There is one writer at a time, so the ids are consecutive.
    last: int = conn.exec_driver_sql("SELECT last_insert_rowid()").scalar_one()
    return list(range(last - len(rows) + 1, last + 1))


def update(conn: Connection, table: Table, columns: Sequence[str], rows: Rows) -> None:
    changes = ", ".join(f'"{name}" = ?' for name in columns)
    conn.exec_driver_sql(
        f"UPDATE {table.name} SET {changes} WHERE id = ?", [(*row[1:], row[0]) for row in rows]
    )


def array(values: Sequence[Any]) -> str:
    return json.encode(values).decode()
