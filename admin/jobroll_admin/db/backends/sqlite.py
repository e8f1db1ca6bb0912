"""SQLite, through sqlite3. A statement for each row costs no round trip."""

import sqlite3
import time
from collections.abc import Sequence
from typing import Any

from msgspec import json
from sqlalchemy import Connection, Table
from sqlalchemy.exc import OperationalError

from jobroll_admin.db.backends import Rows

# A plain BEGIN that reads and then writes fails at once if another has written.
BEGIN = "BEGIN IMMEDIATE"
RETRY_SECONDS = 0.0003


def begin_writing(conn: Connection, seconds: int) -> None:
    """Poll for the write lock.

    SQLite's own wait sleeps ever longer, up to 100 ms at a time, so a process that writes back to
    back would keep the other out for seconds.
    """
    conn.begin()
    driver: Any = conn.connection.driver_connection
    deadline = time.monotonic() + seconds
    driver.execute("PRAGMA busy_timeout = 0")
    try:
        while True:
            try:
                driver.execute(BEGIN)
                return
            except sqlite3.OperationalError as error:
                is_busy = error.sqlite_errorname.startswith("SQLITE_BUSY")
                if not is_busy or time.monotonic() > deadline:
                    raise OperationalError(BEGIN, None, error) from error
            time.sleep(RETRY_SECONDS)
    finally:
        driver.execute(f"PRAGMA busy_timeout = {seconds * 1000}")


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
