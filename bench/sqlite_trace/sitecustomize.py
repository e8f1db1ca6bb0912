"""SQLite keeps no log. With this folder on PYTHONPATH, a process writes one to $SQLITE_TRACE."""

import json
import os
import sqlite3
from pathlib import Path
from typing import Any

from sqlalchemy import Pool, event

STEPS = 100


class Trace:
    def __init__(self) -> None:
        self._statement, self._steps = "", 0

    def begin(self, statement: str) -> None:
        if self._statement:
            with Path(os.environ["SQLITE_TRACE"]).open("ab", buffering=0) as log:
                log.write(f"{json.dumps([self._statement, self._steps])}\n".encode())
        self._statement, self._steps = statement, 0

    def advance(self) -> None:
        self._steps += STEPS


@event.listens_for(Pool, "connect")
def start(connection: sqlite3.Connection, record: Any) -> None:
    trace = record.info["trace"] = Trace()
    connection.set_trace_callback(trace.begin)
    connection.set_progress_handler(trace.advance, STEPS)


@event.listens_for(Pool, "checkin")
def flush(connection: sqlite3.Connection | None, record: Any) -> None:
    if connection:
        record.info["trace"].begin("")
