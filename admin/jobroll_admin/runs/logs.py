"""The logs and progress that executors send for their runs."""

from collections.abc import Iterable

from msgspec import Struct
from sqlalchemy import Connection, delete, func, select

from jobroll_admin.db.sets import among, upsert
from jobroll_admin.db.tables.runs import run_logs, run_progress
from jobroll_admin.text import LARGEST_INTEGER, storable
from jobroll_executor.wire import LOG_HEAD, LOG_TAIL, LogChunk, Progress

# The tail opens with a line that marks the cut.
TAIL_LIMIT = LOG_TAIL + 1000
# An executor replaces the tail before it has added LOG_TAIL characters to it.
LOG_END = LOG_HEAD + TAIL_LIMIT + LOG_TAIL


class Log(Struct):
    head: str
    """From the offset asked for. It only ever grows, so a follower appends it."""
    tail: str
    """The end of a log that was cut. It is replaced as the run goes on."""
    offset: int
    """Where to ask from next time."""


def store_logs(conn: Connection, chunks: Iterable[LogChunk]) -> None:
    texts: dict[tuple[int, int], str] = {}
    new_tails = set()
    for chunk in chunks:
        if chunk.offset == LOG_HEAD:  # A new tail replaces the additions to the old one.
            new_tails.add(chunk.id)
            texts = {
                at: text for at, text in texts.items() if at[0] != chunk.id or at[1] < LOG_HEAD
            }
        if 0 <= chunk.offset < LOG_END:
            room = LOG_HEAD - chunk.offset if chunk.offset < LOG_HEAD else TAIL_LIMIT
            texts[chunk.id, chunk.offset] = storable(chunk.text, room)
    if new_tails:
        logs = run_logs.c
        conn.execute(
            delete(run_logs).where(among(logs.run_id, new_tails), logs.position > LOG_HEAD)
        )
    rows = [{"run_id": run, "position": at, "text": text} for (run, at), text in texts.items()]
    upsert(conn, run_logs, rows, replace=["text"])


def load_log(conn: Connection, run_id: int, offset: int = 0) -> Log:
    logs = run_logs.c
    of_run = logs.run_id == run_id
    at_or_before = logs.position <= min(offset, LOG_HEAD)
    start = select(func.coalesce(func.max(logs.position), 0)).where(of_run, at_or_before)
    query = select(logs.position, logs.text).where(of_run, logs.position >= start.scalar_subquery())
    parts, tail = [], []
    for position, text in conn.execute(query.order_by(logs.position)):
        if position >= LOG_HEAD:
            tail.append(text)
        elif position + len(text) > offset:
            parts.append(text[max(offset - position, 0) :])
            offset = position + len(text)
    return Log("".join(parts), "".join(tail), offset)


def store_progress(conn: Connection, reports: Iterable[Progress]) -> None:
    rows = {
        each.id: {"run_id": each.id, "done": each.done, "total": each.total}
        for each in reports
        if 0 <= each.done <= LARGEST_INTEGER and 0 <= each.total <= LARGEST_INTEGER
    }
    upsert(conn, run_progress, list(rows.values()), replace=["done", "total"])
