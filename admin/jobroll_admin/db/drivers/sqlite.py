"""sqlite3, with writers that take turns.

SQLite waits for its lock by sleeping ever longer, up to 100 ms at a time. A process that writes
back to back would keep the other out for seconds.
"""

import sqlite3
import time
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

# A plain BEGIN that reads and then writes fails at once if another has written.
BEGIN = "BEGIN IMMEDIATE"
RETRY_SECONDS = 0.0003


def begin_writing(conn: Connection, seconds: int) -> None:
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
