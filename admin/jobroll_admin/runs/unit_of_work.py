"""One transaction's view of some jobs and their runs.

A run changes only while its job's row is locked, and is read only after that lock is held. So
what a ledger holds is the truth, the rules can be plain code on plain records, and whoever sees
a run open is the only one to end it. `flush` then writes whatever differs, a set at a time.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import compress
from operator import ne
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import astuple
from sqlalchemy import ColumnElement, Connection, Select, Table, bindparam, select

from jobroll_admin.context import Context
from jobroll_admin.db.database import CommitInDoubt
from jobroll_admin.db.planning import force_index, on_postgresql
from jobroll_admin.db.sets import among, fetch_rows, insert_rows, update_rows, upsert
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import incidents, run_counts, runs
from jobroll_admin.db.tables.xxl import log_copies
from jobroll_admin.model.records import FAILURES, OPEN, RETRIED, LockedJob, Run, State
from jobroll_admin.model.rules import RulesCache
from jobroll_admin.times import HOUR

T = TypeVar("T")
Values = tuple[Any, ...]

JOB_COLUMNS = LockedJob.__struct_fields__[:-1]
WAKE_AT = JOB_COLUMNS.index("wake_at")
RUN_COLUMNS = Run.__struct_fields__
JOBS = select(*(jobs.c[name] for name in JOB_COLUMNS))
RUNS = select(*(runs.c[name] for name in RUN_COLUMNS))
# Built once, because building a statement costs more than running it.
JOBS_BY_ID = (
    JOBS.where(among(jobs.c.id, name="ids")).order_by(jobs.c.id).with_hint(*force_index(jobs))
)
LOCK_JOBS = JOBS_BY_ID.with_for_update()
LOCK_FREE = JOBS_BY_ID.with_for_update(skip_locked=True)
LOCK_AWAKE = LOCK_FREE.where(jobs.c.wake_at <= bindparam("now"))
RUNS_BY_ID = RUNS.where(among(runs.c.id, name="ids")).with_hint(*force_index(runs))
RUNS_BY_JOB = RUNS.with_hint(*force_index(runs, "ix_runs_job_id_state_id"))
# No other state sorts between the open ones, so this takes one look into an index for each job.
IS_OPEN = on_postgresql(
    runs.c.finished_at.is_(None), otherwise=runs.c.state.between(min(OPEN), max(OPEN))
)
OPEN_RUNS = RUNS_BY_JOB.where(among(runs.c.job_id, name="ids"), IS_OPEN)
ANY_OPEN = OPEN_RUNS.with_only_columns(runs.c.id).limit(1)


class Sequel(NamedTuple):
    """What must follow a transaction, outside it."""

    if_committed: Callable[[], None] = lambda: None
    if_in_doubt: Callable[[], None] = lambda: None


def in_ledger(ctx: Context, work: Callable[["Ledger"], T], *, wake: bool = True) -> T:
    """Run `work` in a transaction, commit what it changed, and `wake` if that woke a job."""
    attempts: list[Ledger] = []

    def transact(conn: Connection) -> T:
        attempts.append(ledger := Ledger(conn, ctx))
        result = work(ledger)
        ledger.flush()
        return result

    try:
        result = ctx.db.write(transact)
    except CommitInDoubt:
        attempts[-1].sequel.if_in_doubt()
        raise
    attempts[-1].sequel.if_committed()
    if wake and attempts[-1].woke_a_job:
        ctx.wake()
    return result


class Ledger:
    def __init__(self, conn: Connection, ctx: Context, rules: RulesCache | None = None) -> None:
        self.conn = conn
        self.ctx = ctx
        self.now = ctx.db.now()
        self.jobs: dict[int, LockedJob] = {}
        self.verdicts: list[Run] = []
        """Runs that ended with no retry to follow, since the last flush."""
        self.woke_a_job = False
        self.sequel = Sequel()
        self._rules = rules or ctx.rules
        self._jobs_as_stored: dict[int, Values] = {}
        self._runs: dict[int, Run] = {}
        self._runs_as_stored: dict[int, Values] = {}
        self._new: list[Run] = []

    def lock(self, ids: Collection[int]) -> list[LockedJob]:
        """Call it once: taking all the locks in id order is what rules out deadlocks."""
        return self._lock(LOCK_JOBS, ids=ids) if ids else []

    def lock_free(self, ids: Collection[int], *, if_awake: bool) -> list[LockedJob]:
        """Only those that nobody else has in hand and, with `if_awake`, has already seen to."""
        if if_awake:
            return self._lock(LOCK_AWAKE, ids=ids, now=self.now)
        return self._lock(LOCK_FREE, ids=ids)

    def find(
        self,
        job: LockedJob,
        states: Collection[State],
        *where: ColumnElement[bool],
        limit: int | None = None,
        from_back: bool = False,
    ) -> list[Run]:
        """Like all these: stored runs of locked jobs, oldest first, with any changes made here."""
        query = RUNS_BY_JOB.where(runs.c.job_id == job.id, runs.c.state.in_(states), *where)
        if limit is not None:
            query = query.order_by(runs.c.id.desc() if from_back else runs.c.id).limit(limit)
        return self._load(query)

    def find_fire(self, run: Run) -> list[Run]:
        """Every shard and attempt of the same fire."""
        query = RUNS.where(runs.c.fire_key == run.fire_key, runs.c.job_id == run.job_id)
        return self._load(query.with_hint(*force_index(runs, "uq_runs_fire")))

    def find_open(self, job_ids: Collection[int]) -> list[Run]:
        return self._load(OPEN_RUNS, ids=job_ids) if job_ids else []

    def has_open(self, job: LockedJob) -> bool:
        """As stored, before anything added here."""
        return self.conn.scalar(ANY_OPEN, {"ids": [job.id]}) is not None

    def get(self, ids: Collection[int]) -> dict[int, Run]:
        found = self._load(RUNS_BY_ID, ids=ids) if ids else []
        return {run.id: run for run in found if run.job_id in self.jobs}

    def add(self, run: Run) -> Run:
        self._new.append(run)
        if run.state == "queued":
            job = self.jobs[run.job_id]
            job.count_queued(run, +1)
            job.wake(run.due_at)
        return run

    def let_sleep(self, job: LockedJob) -> None:
        """What woke it has been seen to in this same transaction."""
        job.wake_at = self._jobs_as_stored[job.id][WAKE_AT]

    def flush(self) -> None:
        self._write_runs()
        self._judge_jobs()
        changed = _write_changes(self.conn, jobs, JOB_COLUMNS, self.jobs, self._jobs_as_stored)
        self.woke_a_job |= any(old[WAKE_AT] != job.wake_at for old, job in changed)

    def _load(self, query: Select[*Values], **values: Any) -> list[Run]:
        found = []
        for row in sorted(fetch_rows(self.conn, query, **values)):
            if (run := self._runs.get(row[0])) is None:
                run = self._runs[row[0]] = Run(*row)
                self._runs_as_stored[run.id] = row
            found.append(run)
        return found

    def _lock(self, query: Select[*Values], **values: Any) -> list[LockedJob]:
        rows = fetch_rows(self.conn, query, **values)
        self.now = self.ctx.db.now()
        rules = self._rules.load(self.conn, {row[0]: row[1] for row in rows})
        locked = [LockedJob(*row, rules[row[0]]) for row in rows]  # type: ignore[call-arg]
        self.jobs |= {job.id: job for job in locked}
        self._jobs_as_stored |= {row[0]: row for row in rows}
        return locked

    def _write_runs(self) -> None:
        changed = _write_changes(self.conn, runs, RUN_COLUMNS, self._runs, self._runs_as_stored)
        new, self._new = self._new, []
        ids = insert_rows(self.conn, runs, RUN_COLUMNS[1:], [astuple(run)[1:] for run in new])
        for run, id in zip(new, ids, strict=True):
            run.id = id
            self._runs[id], self._runs_as_stored[id] = run, astuple(run)
        counts = _count_ended([*new, *(run for _, run in changed)])
        counts.subtract(_count_ended(Run(*old) for old, _ in changed))
        rows = [
            {"hour": hour, "app": app, "state": state, "count": count}
            for (hour, app, state), count in counts.items()
            if count
        ]
        upsert(self.conn, run_counts, rows, add=["count"])
        copies = [
            {"run_id": run.id, "due_at": self.now}
            for _, run in changed
            if run.state in RETRIED and not run.boot
        ]
        upsert(self.conn, log_copies, copies, replace=["due_at"])

    def _judge_jobs(self) -> None:
        """Mark jobs as failing or recovered, which needs the ids of new runs."""
        news = []
        for run in self.verdicts:
            job = self.jobs[run.job_id]
            if run.state in FAILURES:
                job.failing_run, job.failing_shard = run.id, run.shard
            elif run.state == "succeeded" and job.failing_run and _mends(job, run):
                job.failing_run = None
            else:
                continue
            if job.rules.notify:
                news.append((job.id, run.id, run.state, self.now))
        self.verdicts.clear()
        insert_rows(self.conn, incidents, ["job_id", "run_id", "state", "at"], news)


def _mends(job: LockedJob, run: Run) -> bool:
    """Another shard's success says nothing about the one that failed."""
    return run.shard == job.failing_shard or job.failing_shard >= run.shard_total


def _count_ended(some: Iterable[Run]) -> Counter[tuple[int, str, str]]:
    counts: Counter[tuple[int, str, str]] = Counter()
    for run in some:
        if run.state not in OPEN and run.finished_at:
            counts[run.finished_at // HOUR * HOUR, run.app, run.state] += run.count
    return counts


Record = TypeVar("Record", Run, LockedJob)


def _write_changes(
    conn: Connection,
    table: Table,
    columns: Sequence[str],
    records: dict[int, Record],
    as_stored: dict[int, Values],
) -> list[tuple[Values, Record]]:
    """One statement for each set of changed columns. Returns what changed, with its old values."""
    groups: defaultdict[tuple[bool, ...], list[Values]] = defaultdict(list)
    changed = []
    for id, record in records.items():
        old = as_stored[id]
        new: Values = astuple(record)[: len(columns)]
        if old != new:
            differs: tuple[bool, ...] = tuple(map(ne, old, new))
            groups[differs].append((id, *compress(new, differs)))
            changed.append((old, record))
            as_stored[id] = new
    for differs, rows in groups.items():
        update_rows(conn, table, list(compress(columns, differs)), rows)
    return changed
