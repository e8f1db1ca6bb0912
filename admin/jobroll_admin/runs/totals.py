"""The cluster's counters behind /metrics, kept apart from the transactions that move runs."""

import threading
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

from sqlalchemy import Connection, Table, delete, func, select

from jobroll_admin.db.database import CommitInDoubt, Database, take_lock
from jobroll_admin.db.sets import upsert
from jobroll_admin.db.tables.alerts import metric_marks, metric_totals
from jobroll_admin.db.tables.runs import run_counts
from jobroll_admin.model.records import Run
from jobroll_admin.runs.task_starts import PERIOD_MS, Starts, store_starts
from jobroll_admin.times import HOUR

BOUNDS_MS = (5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 15_000, 60_000, 300_000, 3_600_000)
BUCKETS = (*(str(bound / 1000) for bound in BOUNDS_MS), "+Inf")
SUM = "sum"
LABELS = (*BUCKETS, SUM)
# A crash loses this much of the lateness and the starts, and nothing of the outcomes.
PASS_SECONDS = 5

Counts = Counter[tuple[str, str]]
"""By app and label."""


class Lateness:
    """How late the runs that one process has sent were, and how many it sent of each job."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._apps: defaultdict[str, list[int]] = defaultdict(lambda: [0] * len(LABELS))
        self._starts: Starts = Counter()

    def observe(self, sent: Iterable[Run], now: int) -> None:
        """The sender calls this for each batch, so it touches nothing but memory."""
        period = now // PERIOD_MS
        with self._lock:
            for run in sent:
                # Any other is being sent again or stopped, and has been counted.
                if run.state == "sending":
                    late, counts = now - run.due_at, self._apps[run.app]
                    counts[bisect_left(BOUNDS_MS, late)] += 1
                    counts[-1] += late
                    self._starts[run.job_id, period] += 1

    def take_starts(self) -> Starts:
        with self._lock:
            taken, self._starts = self._starts, Counter()
        return taken

    def take(self) -> Counter[tuple[str, str]]:
        """By app and label, all that was observed since the last call."""
        with self._lock:
            taken = self._apps.copy()
            self._apps.clear()
        return Counter(
            {
                (app, label): count
                for app, counts in taken.items()
                for label, count in zip(LABELS, counts, strict=True)
                if count > 0
            }
        )


class Totals:
    def __init__(self, db: Database) -> None:
        self.unstored = Lateness()
        self._db = db
        self._lateness: Counts = Counter()
        self._starts: Starts = Counter()

    def run_once(self) -> float:
        self._lateness += self.unstored.take()
        self._starts += self.unstored.take_starts()
        # Writing it again after a commit in doubt could count it twice.
        with suppress(CommitInDoubt):
            self._db.write(self._store)
        self._lateness, self._starts = Counter(), Counter()
        return PASS_SECONDS

    def _store(self, conn: Connection) -> None:
        take_lock(conn, "metrics")
        rows = [
            {"metric": metric, "app": app, "label": label, "total": total}
            for metric, counts in (("lateness", self._lateness), ("runs", _new_outcomes(conn)))
            for (app, label), total in counts.items()
        ]
        upsert(conn, metric_totals, rows, add=["total"])
        store_starts(conn, self._starts, self._db.now())


def _new_outcomes(conn: Connection) -> Counts:
    """What run_counts has gained since the last look by any node.

    It cannot be a counter itself: it is pruned, and goes down when a result replaces `lost`.
    """
    # A transaction that straddles the hour may still add to the one before.
    start = (conn.scalar(select(func.max(metric_marks.c.hour))) or 0) - HOUR

    def recent(table: Table) -> dict[tuple[int, str, str], int]:
        rows = conn.execute(select(table).where(table.c.hour >= start))
        return {(hour, app, state): count for hour, app, state, count in rows}

    marks = recent(metric_marks)
    gained: Counts = Counter()
    moved = []
    for (hour, app, state), count in recent(run_counts).items():
        if change := count - marks.get((hour, app, state), 0):
            gained[app, state] += max(change, 0)
            moved.append({"hour": hour, "app": app, "state": state, "count": count})
    if moved:
        upsert(conn, metric_marks, moved, replace=["count"])
        conn.execute(delete(metric_marks).where(metric_marks.c.hour < start))
    return gained
