"""The queue: a narrow table with one row for each waiting run, in order of due time.

A run that starts at once never enters it, and one that waits is not written again until it leaves.
A job's rows are divided into lanes, so that reading the front of each lane finds every run that
could start, however many wait behind it.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from typing import Any, Literal, NamedTuple, get_args

from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Connection,
    Select,
    bindparam,
    delete,
    select,
    union_all,
)

from jobroll_admin.db.planning import force_index
from jobroll_admin.db.sets import among, fetch_rows, insert_rows
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import queue, runs
from jobroll_admin.model.records import LockedJob, Run

Lane = Literal["pending", "retries", "pinned", "maps", "scheduled", "accepted"]
"""
pending    not due yet, or a scheduled run that has yet to be counted against its job's limit
retries    retries, due or not, that keep the job's next fire waiting: at most one for each shard
pinned     runs for one executor, which may stay away for ever
maps       maps that have not begun, which may be waiting for the items of an earlier one
scheduled  runs that `overlap` and `misfire` may yet skip or miss
accepted   all others, with those whose triggers gave them a higher priority first
"""

# A job with no more waiting runs than this has them all read, in one query with other such jobs.
SHORT = 12
# How many runs one transaction takes from a job's pending lane.
PENDING_LIMIT = 1000
# Runs that cannot start may fill the front of the pinned lane, and of the lane of maps.
LOOKAHEAD = 100
ALL = 2**31 - 1


class Entry(NamedTuple):
    run_id: int
    job_id: int
    lane: Lane
    due_at: int
    rank_offset: int
    """Its boost, negated, so that one ascending index gives the order."""

    def order(self) -> tuple[int, int, int]:
        return self.rank_offset, self.due_at, self.run_id


class Front(NamedTuple):
    """The part of a job's queue that has been read."""

    entries: list[Entry]
    is_partial: bool = False
    """Some runs that are due were left unread."""
    horizon: tuple[int, int, int] | None = None
    """A run whose order is past this must not start, since an earlier one may be unread."""

    def run_ids(self, now: int) -> list[int]:
        """Of the runs that bear on what can start now, in order."""
        return [
            each.run_id for each in self.entries if each.due_at <= now or each.lane == "retries"
        ]

    def allows(self, run: Run) -> bool:
        """Whether starting it would pass no run that is unread. A retry already has its place."""
        if self.horizon is None or run.triggered_by == "retry" or run.pinned:
            return True
        return order_of(run) <= self.horizon

    def wake_at(self, now: int) -> int | None:
        """When the pending lane next has a run that is due."""
        if not self.entries:
            return None
        if sum(each.lane == "pending" for each in self.entries) >= PENDING_LIMIT:
            return now
        return min((each.due_at for each in self.entries if each.due_at > now), default=None)


EMPTY = Front([])


ORDER = queue.c.rank_offset, queue.c.due_at, queue.c.id
ENTRIES = select(
    queue.c.id, queue.c.job_id, queue.c.lane, queue.c.due_at, queue.c.rank_offset
).with_hint(*force_index(queue, "ix_queue_order"))
OF_JOBS = ENTRIES.where(among(queue.c.job_id, name="ids"))
PINNED_TO = (
    ENTRIES.where(
        queue.c.job_id == bindparam("job_id"),
        queue.c.lane == "pinned",
        runs.c.id == queue.c.id,
        among(runs.c.target, name="addresses"),
    )
    .order_by(*ORDER)
    .limit(bindparam("count"))
)
NEXT_RANK = (
    ENTRIES.where(
        queue.c.job_id == bindparam("job_id"),
        queue.c.lane == "accepted",
        queue.c.rank_offset > bindparam("after"),
    )
    .order_by(*ORDER)
    .limit(1)
)
_OF_JOB = select().where(queue.c.job_id == jobs.c.id).limit(1)
_OF_JOB = _OF_JOB.with_hint(*force_index(queue, "ix_queue_order"))
_RANK = _OF_JOB.add_columns(queue.c.rank_offset).where(queue.c.lane == "accepted")
_DUE = _OF_JOB.add_columns(queue.c.due_at).order_by(*ORDER)
FRONT_TIMES = select(
    jobs.c.id,
    _RANK.order_by(queue.c.rank_offset).scalar_subquery(),
    _RANK.order_by(queue.c.rank_offset.desc()).scalar_subquery(),
    *(_DUE.where(queue.c.lane == lane).scalar_subquery() for lane in get_args(Lane)),
).where(among(jobs.c.id, name="ids"))
REMOVE = delete(queue).where(among(queue.c.id, name="ids"))


def order_of(run: Run) -> tuple[int, int, float]:
    # A new run has no id yet, and is the last of its due time.
    return -(run.boost or 0), run.due_at, run.id or math.inf


def lane_for(job: LockedJob, run: Run, now: int) -> Lane:
    if holds_place(job, run):
        return "retries"
    if run.due_at > now:
        return "pending"
    if run.pinned:
        return "pinned"
    if job.rules.map_over and not run.is_under_way_in_map:
        return "maps"
    return "scheduled" if run.is_scheduled else "accepted"


def holds_place(job: LockedJob, run: Run) -> bool:
    """Whether this waiting run keeps later fires of its shard waiting, as an active one does."""
    return run.triggered_by == "retry" and job.rules.overlap != "allow" and not run.pinned


def read_short_queues(conn: Connection, job_ids: Collection[int]) -> dict[int, Front]:
    found: defaultdict[int, Front] = defaultdict(lambda: Front([]))
    rows = fetch_rows(conn, OF_JOBS, ids=job_ids) if job_ids else ()
    for entry in sorted((Entry(*row) for row in rows), key=Entry.order):
        found[entry.job_id].entries.append(entry)
    return dict(found)


def read_front(
    conn: Connection,
    job_id: int,
    now: int,
    count: int,
    *,
    all_scheduled: bool,
    pinned_to: Collection[str] = (),
) -> Front:
    """The first `count` of each lane, and the next run to fall due.

    It also finds the first runs for the executors in `pinned_to`, wherever they are in their lane.
    """
    limits = {
        "pending": PENDING_LIMIT,
        "pinned": count + LOOKAHEAD,
        "maps": LOOKAHEAD,
        "scheduled": ALL if all_scheduled else count,
        "accepted": count,
    }
    rows = conn.execute(_fronts(), {"job_id": job_id, "now": now, **limits})
    entries = sorted((Entry(*row) for row in rows), key=Entry.order)
    due = {lane: [e for e in entries if e.lane == lane and e.due_at <= now] for lane in limits}
    if due["pending"] and len(due["scheduled"]) == limits["scheduled"]:
        return read_front(conn, job_id, now, count, all_scheduled=True, pinned_to=pinned_to)
    cut = {lane: some[-1].order() for lane, some in due.items() if len(some) == limits[lane]}
    if pinned_to and "pinned" in cut:
        more = conn.execute(PINNED_TO, {"job_id": job_id, "addresses": pinned_to, "count": count})
        entries = sorted({*entries, *(Entry(*row) for row in more)}, key=Entry.order)
    ordered = [cut[lane] for lane in ("scheduled", "accepted") if lane in cut]
    return Front(entries, bool(cut), min(ordered, default=None))


def oldest_due_times(conn: Connection, job_ids: Collection[int]) -> dict[int, int]:
    """For each job that has waiting runs. It reads one entry for each lane and priority."""
    oldest = {}
    for job_id, lowest, highest, *times in conn.execute(FRONT_TIMES, {"ids": job_ids}).all():
        after = lowest - 1 if lowest or highest else None
        while after is not None:
            row = conn.execute(NEXT_RANK, {"job_id": job_id, "after": after}).first()
            after = row.rank_offset if row else None
            times.append(row and row.due_at)
        if any(times):
            oldest[job_id] = min(filter(None, times))
    return oldest


@cache
def _fronts() -> CompoundSelect[*tuple[Any, ...]]:
    def front(lane: Lane, *where: ColumnElement[bool], limit: Any) -> Select[*tuple[Any, ...]]:
        query = ENTRIES.where(queue.c.job_id == bindparam("job_id"), queue.c.lane == lane, *where)
        return select(query.order_by(*ORDER).limit(limit).subquery())

    is_due, is_level = queue.c.due_at <= bindparam("now"), queue.c.rank_offset == 0
    return union_all(
        front("pending", is_level, is_due, limit=bindparam("pending")),
        front("pending", is_level, ~is_due, limit=1),
        front("maps", limit=bindparam("maps")),
        front("retries", limit=ALL),
        front("pinned", limit=bindparam("pinned")),
        front("scheduled", limit=bindparam("scheduled")),
        front("accepted", limit=bindparam("accepted")),
    )


class QueueChanges:
    """What a transaction has to write, for the queue to hold exactly the runs that are queued."""

    def __init__(self) -> None:
        self._placed: dict[int, tuple[Run, Lane]] = {}
        self._removed: set[int] = set()

    def place(self, run: Run, lane: Lane) -> None:
        # A new run has no id of its own yet.
        self._placed[id(run)] = run, lane
        if run.id:
            self.remove(run)

    def remove(self, run: Run) -> None:
        self._removed.add(run.id)

    def write(self, conn: Connection) -> None:
        if self._removed:
            conn.execute(REMOVE, {"ids": self._removed})
        waiting = [(run, lane) for run, lane in self._placed.values() if run.state == "queued"]
        rows = [
            (run.id, run.job_id, lane, run.due_at, _rank_offset(run, lane), run.expires_at)
            for run, lane in waiting
        ]
        insert_rows(conn, queue, queue.c.keys(), rows)
        self._placed, self._removed = {}, set()


def _rank_offset(run: Run, lane: Lane) -> int:
    return -run.boost if run.boost and lane == "accepted" else 0
