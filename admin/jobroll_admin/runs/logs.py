"""The logs and progress that executors send for their runs."""

from collections.abc import Iterable

from msgspec import Struct
from sqlalchemy import Connection, func, select

from jobroll_admin.db.sets import upsert
from jobroll_admin.db.tables.runs import run_logs, run_progress
from jobroll_admin.text import LARGEST_INTEGER, storable
from jobroll_executor.wire import LOG_HEAD, LOG_TAIL, LogChunk, Progress

# The tail opens with a line that marks the cut.
TAIL_LIMIT = LOG_TAIL + 1000


class Log(Struct):
    head: str
    """From the offset asked for. It only ever grows, so a follower appends it."""
    tail: str
    """The end of a log that was cut. It is replaced as the run goes on."""
    offset: int
    """Where to ask from next time."""


def store_logs(conn: Connection, chunks: Iterable[LogChunk]) -> None:
    rows = {
        (chunk.id, chunk.offset): {
            "run_id": chunk.id,
            "position": chunk.offset,
            "text": storable(chunk.text, LOG_HEAD - chunk.offset or TAIL_LIMIT),
        }
        for chunk in chunks
        if 0 <= chunk.offset <= LOG_HEAD
    }
    upsert(conn, run_logs, list(rows.values()), replace=["text"])


def load_log(conn: Connection, run_id: int, offset: int = 0) -> Log:
    logs = run_logs.c
    of_run = logs.run_id == run_id
    start = select(func.coalesce(func.max(logs.position), 0)).where(of_run, logs.position <= offset)
    query = select(logs.position, logs.text).where(of_run, logs.position >= start.scalar_subquery())
    parts, tail = [], ""
    for position, text in conn.execute(query.order_by(logs.position)):
        if position == LOG_HEAD:
            tail = text
        elif position + len(text) > offset:
            parts.append(text[max(offset - position, 0) :])
            offset = position + len(text)
    return Log("".join(parts), tail, offset)


def store_progress(conn: Connection, reports: Iterable[Progress]) -> None:
    rows = {
        each.id: {"run_id": each.id, "done": each.done, "total": each.total}
        for each in reports
        if 0 <= each.done <= LARGEST_INTEGER and 0 <= each.total <= LARGEST_INTEGER
    }
    upsert(conn, run_progress, list(rows.values()), replace=["done", "total"])
