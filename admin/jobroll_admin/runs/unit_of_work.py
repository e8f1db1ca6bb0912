"""One transaction's view of some jobs, with their fires and runs.

A run changes only while its job's row is locked, and is read only after that lock is held. So the
records here are current, the rules can be plain Python on plain records, and two nodes cannot both
start or end the same run. `flush` writes whatever differs, in a few statements.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import compress
from operator import ne
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec.structs import astuple
from sqlalchemy import Connection, Select, Table, bindparam, null, select

from jobroll_admin.db.database import Database
from jobroll_admin.db.planning import force_index
from jobroll_admin.db.sets import (
    among,
    fetch_rows,
    fetch_short_rows,
    insert_rows,
    update_rows,
    upsert,
)
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import fire_keys, fires, run_counts, runs, slot_counts
from jobroll_admin.model.records import ACTIVE, OPEN, Fire, LockedJob, Run
from jobroll_admin.model.rules import Rules, parse_rules
from jobroll_admin.runs.queue import Lane, QueueChanges
from jobroll_admin.times import HOUR

Record = TypeVar("Record", Fire, Run, LockedJob)
Values = tuple[Any, ...]

RULES_CACHED = 200_000
# These keep a transaction small, however large the jobs that fall due together.
NEW_RUNS_LIMIT = 2000
NEW_PARAMS_LIMIT = 2_000_000

JOB_COLUMNS = LockedJob.__struct_fields__[:-1]
RUN_COLUMNS = Run.__struct_fields__[:-1]
FIRE_COLUMNS = Fire.__struct_fields__
WAKE_AT = JOB_COLUMNS.index("wake_at")

# Statements are built once, because building one costs more than running it.
JOBS_BY_ID = (
    select(*(jobs.c[name] for name in JOB_COLUMNS))
    .where(among(jobs.c.id, name="ids"))
    .order_by(jobs.c.id)
    .with_hint(*force_index(jobs))
)
LOCK_JOBS = JOBS_BY_ID.with_for_update()
TRY_LOCK_JOBS = JOBS_BY_ID.with_for_update(skip_locked=True)
TRY_LOCK_DUE_JOBS = TRY_LOCK_JOBS.where(jobs.c.wake_at <= bindparam("now"))
DEFINITIONS = select(
    jobs.c.id, jobs.c.spec, jobs.c.version, jobs.c.script_id, jobs.c.deleted, jobs.c.left_code
).where(among(jobs.c.id, name="ids"))
RUNS = select(*(null() if name == "result" else runs.c[name] for name in RUN_COLUMNS))
RUNS_BY_ID = RUNS.where(among(runs.c.id, name="ids")).with_hint(*force_index(runs))
RUNS_BY_FIRE = RUNS.where(among(runs.c.fire_id, name="ids")).with_hint(
    *force_index(runs, "uq_runs_fire")
)
ATTEMPTS = RUNS_BY_FIRE.where(among(runs.c.shard, name="shards"))
FIRES = select(*(fires.c[name] for name in FIRE_COLUMNS))
FIRES_BY_ID = FIRES.where(among(fires.c.id, name="ids")).with_hint(*force_index(fires))


def read_fires(conn: Connection, ids: Collection[int]) -> dict[int, Fire]:
    """For reading only. Any that has been pruned is left out."""
    return {row[0]: Fire(*row) for row in fetch_rows(conn, FIRES_BY_ID, ids=ids)}


class Finished(NamedTuple):
    """A run that has just ended, and what its handler asked for."""

    run: Run
    was_lost: bool = False
    retry: bool = True
    retry_after: float | None = None
    snoozed: bool = False


class Demand(NamedTuple):
    """What an executor's latest report says about how much more it can take."""

    ahead: int = 0
    """How many runs it wants beyond its slots."""
    full_until: int = 0


class RulesCache:
    """Each job's definition, parsed once for each version."""

    def __init__(self) -> None:
        self._known: dict[int, Rules] = {}

    def load(self, conn: Connection, versions: Mapping[int, int]) -> dict[int, Rules]:
        """The rules of jobs that are locked at these versions."""
        if len(self._known) > RULES_CACHED:
            self._known = {}
        known = self._known
        found = {
            id: rules
            for id, version in versions.items()
            if (rules := known.get(id)) and rules.version == version
        }
        if missing := versions.keys() - found.keys():
            for id, spec, *columns in conn.execute(DEFINITIONS, {"ids": missing}):
                rules = parse_rules(spec)
                rules.version, rules.script_id, rules.deleted, rules.left_code = columns
                found[id] = known[id] = rules
        return found


class UnitOfWork:
    def __init__(self, conn: Connection, db: Database, rules: RulesCache) -> None:
        self.conn = conn
        self.now = db.now()
        self.finished: list[Finished] = []
        """Runs that have ended here. `outcomes.complete` then adds their retries and children."""
        self.failing: list[Run] = []
        """Runs that count against their job although they have not ended."""
        self.children: dict[int, list[int]] = {}
        """The children of each job whose runs may succeed here. They must be locked too."""
        self.requested_locks: set[int] = set()
        """The jobs that it has tried to lock, among which to look if the transaction fails."""
        self.demand: dict[str, Demand] = {}
        """By boot, for the executors that have reported here."""
        self.needs_dispatcher = False
        self.full_apps: set[str] = set()
        """Apps whose lines are known to have nothing to do but wait."""
        self.after_commit: Callable[[], None] = lambda: None
        self.after_commit_in_doubt: Callable[[], None] = lambda: None
        self._db = db
        self._rules = rules
        self._jobs = _Tracked[LockedJob](jobs, JOB_COLUMNS)
        self._fires = _Tracked[Fire](fires, FIRE_COLUMNS)
        self._runs = _Tracked[Run](runs, RUN_COLUMNS)
        self._queue = QueueChanges()
        self._new_params = 0
        self._ended: Counter[tuple[int, str, str]] = Counter()
        self.slots_taken: Counter[tuple[str, str]] = Counter()
        """By app and boot: what has been flushed here, and is not yet in `slot_counts`."""
        self.jobs = self._jobs.records

    @property
    def is_full(self) -> bool:
        """Whether further work should be left to another transaction."""
        return len(self._runs.new) >= NEW_RUNS_LIMIT or self._new_params >= NEW_PARAMS_LIMIT

    def lock(self, ids: Collection[int]) -> list[LockedJob]:
        """Taking all the locks in one call, in id order, is what rules out deadlocks.

        After a second call, the database may abort the transaction, which is then run again.
        """
        locked = self._lock(LOCK_JOBS, ids)
        self.now = self._db.now()
        return locked

    def try_lock(self, ids: Collection[int], *, if_due: bool = False) -> list[LockedJob]:
        """Lock these jobs, skipping any that another transaction holds.

        With `if_due`, also skip those that no longer need the dispatcher.
        """
        if if_due:
            return self._lock(TRY_LOCK_DUE_JOBS, ids, now=self.now)
        return self._lock(TRY_LOCK_JOBS, ids)

    def load_runs(self, query: Select[*Values], **values: Any) -> list[Run]:
        """Runs of locked jobs, oldest first, with any changes that have been made here."""
        return [self._runs.load(Run, row) for row in sorted(fetch_rows(self.conn, query, **values))]

    def get_runs(self, ids: Collection[int]) -> dict[int, Run]:
        found = self.load_runs(RUNS_BY_ID, ids=ids) if ids else []
        return {run.id: run for run in found if run.job_id in self.jobs}

    def other_attempts(self, some: Collection[Run]) -> list[Run]:
        """Every attempt at the shards of these runs, and possibly some more."""
        fire_ids, shards = {run.fire_id for run in some}, {run.shard for run in some}
        return self.load_runs(ATTEMPTS, ids=fire_ids, shards=shards) if some else []

    def load_fires(self, some: Iterable[Run]) -> None:
        """Make `fire` available on each of these runs."""
        lacking = [run for run in some if run.loaded_fire is None]
        if ids := {run.fire_id for run in lacking} - self._fires.records.keys():
            for row in fetch_rows(self.conn, FIRES_BY_ID, ids=ids):
                self._fires.load(Fire, row)
        for run in lacking:
            run.loaded_fire = self._fires.records[run.fire_id]

    def add_fire(self, fire: Fire) -> None:
        self._fires.new.append(fire)
        self._new_params += len(fire.params)

    def add_run(self, run: Run) -> None:
        self._runs.new.append(run)
        self._new_params += len(run.item or "")

    def place(self, run: Run, lane: Lane) -> None:
        """Put a queued run in this lane of the queue, unless it starts or ends before the flush."""
        self._queue.place(run, lane)

    def flush(self) -> None:
        """Write fires, runs and the queue. New records get their ids."""
        self._fires.update(self.conn)
        keyed = [fire for fire in self._fires.insert(self.conn) if fire.key]
        keys = [{"job_id": fire.job_id, "key": fire.key, "fire_id": fire.id} for fire in keyed]
        upsert(self.conn, fire_keys, keys)
        for run in self._runs.new:
            run.fire_id = run.fire_id or run.fire.id
        for before, run in self._runs.update(self.conn):
            old = Run(*before)
            self._count(old, -1)
            self._count(run, +1)
            if old.state == "queued" and run.state != "queued":
                self._queue.remove(run)
        for run in self._runs.insert(self.conn):
            self._count(run, +1)
        self._queue.write(self.conn)

    def close(self) -> None:
        """Write everything. The counters go last, since all transactions share their rows."""
        self.flush()
        for before, job in self._jobs.update(self.conn):
            self.needs_dispatcher |= before[WAKE_AT] != job.wake_at or self._has_room_in(
                job.ready_app
            )
        ended = [
            {"hour": hour, "app": app, "state": state, "count": count}
            for (hour, app, state), count in self._ended.items()
            if count
        ]
        upsert(self.conn, run_counts, ended, add=["count"])
        taken = [
            {"app": app, "boot": boot, "taken": count, **self.demand.get(boot, Demand())._asdict()}
            for (app, boot), count in self.slots_taken.items()
            if count or boot in self.demand
        ]
        replaced = Demand._fields if self.demand else ()
        upsert(self.conn, slot_counts, taken, add=["taken"], replace=replaced)
        self.needs_dispatcher |= any(
            n < 0 and self._has_room_in(app) for (app, _), n in self.slots_taken.items()
        )

    def _has_room_in(self, app: str | None) -> bool:
        return app is not None and app not in self.full_apps

    def _lock(self, query: Select[*Values], ids: Collection[int], **values: Any) -> list[LockedJob]:
        if not ids:
            return []
        self.requested_locks.update(ids)
        rows = fetch_short_rows(self.conn, query, ids, **values)
        rules = self._rules.load(self.conn, {row[0]: row[1] for row in rows})
        return [self._jobs.load(LockedJob, row, rules[row[0]]) for row in rows]

    def _count(self, run: Run, sign: int) -> None:
        """Deriving the counters from what is written means that no transition can forget them."""
        if run.state not in OPEN:
            hour = (run.finished_at or 0) // HOUR * HOUR
            self._ended[hour, run.app, run.state] += sign * run.count
        elif run.boot and run.state in ACTIVE:
            self.slots_taken[run.app, run.boot] += sign


class _Tracked(Generic[Record]):
    """The records of one table, each beside its values as they are stored."""

    def __init__(self, table: Table, columns: Sequence[str]) -> None:
        self.records: dict[int, Record] = {}
        self.new: list[Record] = []
        self._stored: dict[int, Values] = {}
        self._table = table
        self._columns = columns

    def load(self, kind: type[Record], row: Values, *linked: Any) -> Record:
        if (record := self.records.get(row[0])) is None:
            record = self.records[row[0]] = kind(*row, *linked)
            self._stored[row[0]] = row
        return record

    def insert(self, conn: Connection) -> list[Record]:
        new, self.new = self.new, []
        width = len(self._columns)
        rows: list[Values] = [astuple(record)[1:width] for record in new]
        # A new record leaves many columns empty, and each one that is named costs time.
        used = [column.count(None) < len(rows) for column in zip(*rows, strict=True)]
        names = list(compress(self._columns[1:], used))
        ids = insert_rows(conn, self._table, names, [tuple(compress(row, used)) for row in rows])
        row: Values
        for record, row, id in zip(new, rows, ids, strict=True):
            record.id = id
            self.records[id] = record
            self._stored[id] = (id, *row)
        return new

    def update(self, conn: Connection) -> list[tuple[Values, Record]]:
        """Returns each record that had changed, after its old values.

        Records in the same state change in much the same way, so each such group is compared a
        column at a time, and written in one statement.
        """
        groups: defaultdict[object, list[tuple[Values, Values]]] = defaultdict(list)
        changed, stored, width = [], self._stored, len(self._columns)
        for id, record in self.records.items():
            old = stored[id]
            new: Values = astuple(record)[:width]
            if old != new:
                groups[getattr(record, "state", None)].append((old, new))
                changed.append((old, record))
                stored[id] = new
        for pairs in groups.values():
            olds, news = (list(zip(*rows, strict=True)) for rows in zip(*pairs, strict=True))
            differs = list(map(ne, olds, news))
            rows = list(zip(news[0], *compress(news, differs), strict=True))
            update_rows(conn, self._table, list(compress(self._columns, differs)), rows)
        return changed
