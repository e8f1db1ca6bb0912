"""Twenty days of finished runs, or a backlog of waiting ones, written straight into the tables."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import product

from sqlalchemy import (
    Connection,
    String,
    Table,
    case,
    cast,
    func,
    insert,
    literal,
    null,
    select,
    update,
)

from jobroll_admin.db.connect import open_engine, parse_url
from jobroll_admin.db.sequences import start_ids_at
from jobroll_admin.db.tables.cluster import audit
from jobroll_admin.db.tables.jobs import job_parents, job_waits, jobs
from jobroll_admin.db.tables.registry import apps, departures, job_registry, registry_events
from jobroll_admin.db.tables.runs import (
    failures,
    fires,
    queue,
    run_counts,
    run_logs,
    run_progress,
    runs,
    trigger_keys,
)
from jobroll_admin.times import HOUR

HOURS = 20 * 24
ROUNDS = 100
"""Runs for each job, on average."""
BUSIEST = 1
"""The job that has a seventh of all runs, as one that fires every second would."""
FIRE_COLUMNS = ["id", "job_id", "kind", "scheduled_at", "timezone", "params"]
ONE_ATTEMPT = {"shard": 0, "shard_total": 1, "attempt": 1, "free_attempts": 0, "count": 1}
ONE_ATTEMPT |= {"pinned": False, "unconfirmed": False}
WAITING_FIRE = {"kind": "adhoc", "timezone": "UTC", "params": "0.5"}
WAITING_RUN = {
    "state": "queued",
    "triggered_by": "trigger",
    "origin": "trigger",
    "message": "",
    "claim": 0,
}


def write_past(database_url: str, job_count: int) -> None:
    """The jobs' ids must be 1 to `job_count`, and no admin may be running."""
    engine = open_engine(parse_url(database_url), unlimited=True)
    now = int(time.time() * 1000)
    step = HOURS * HOUR // (ROUNDS * job_count)
    with engine.connect() as conn:
        # Building an index afterwards is several times faster than keeping it up.
        for index in runs.indexes:
            index.drop(conn)
        conn.commit()
        for left in range(ROUNDS, 0, -1):
            _write_round(conn, now - left * job_count * step, step, left)
            conn.commit()
        # In the migration's order, which is how SQLite chooses between equals.
        for index in sorted(runs.indexes, key=lambda index: str(index.name)):
            index.create(conn)
        start_ids_at(conn, fires, now + 1)
        _write_counts(conn, now)
        _mark_failing(conn)
        conn.commit()
    engine.dispose()
    with connect(database_url) as conn:
        _settle(conn, [runs, fires, jobs, run_counts])


def write_backlog(database_url: str, runs_each: int) -> None:
    """Triggered runs for every job. Their ids must count from 1, and no admin may be running."""
    with connect(database_url) as conn:
        job_count = conn.execute(select(func.count()).select_from(jobs)).scalar_one()
        start, other = int(time.time() * 1000) - HOUR, jobs.alias()
        for done in range(0, runs_each, job_count):
            # Joined with itself, the table of jobs gives each job many runs in one statement.
            number = other.c.id + done
            id, at = (number - 1) * job_count + jobs.c.id, literal(start) + number
            shared = {"id": id, "job_id": jobs.c.id}
            times = dict.fromkeys(["scheduled_at", "created_at", "due_at"], at)
            for table, varying, fixed in (
                (fires, {"scheduled_at": at}, WAITING_FIRE),
                (runs, {"app": jobs.c.app, "fire_id": id, **times}, WAITING_RUN | ONE_ATTEMPT),
                (queue, {"due_at": at}, {"lane": "accepted", "rank_offset": 0}),
            ):
                values = shared | varying | {name: literal(v) for name, v in fixed.items()}
                rows = select(*values.values()).select_from(jobs.join(other, number <= runs_each))
                conn.execute(insert(table).from_select(list(values), rows.order_by(id)))
        for table in fires, runs:
            start_ids_at(conn, table, job_count * runs_each + 1)
        conn.execute(update(jobs).values(queued=runs_each, wake_at=start))
        _settle(conn, [runs, fires, queue, jobs])


def write_side_tables(conn: Connection) -> None:
    """Rows in the tables that grow beside jobs and runs, so that a scan of one shows."""
    id = jobs.c.id
    text, some = cast(id, String), id % 5 == 0
    # A few have expired, for the pruner to find.
    at = case((id % 500 == 0, 0), else_=int(time.time() * 1000))
    rows = {
        run_logs: select(id, literal(0), text),
        run_progress: select(id, literal(1), literal(1)),
        trigger_keys: select(id, text, literal("[]"), at),
        job_parents: select(id - 1, id).where(some),
        job_waits: select(id, at, literal(0), at, literal("[]")).where(some),
        departures: select(jobs.c.app, text, literal(""), literal("left"), at, null()).where(some),
    }
    for table, query in rows.items():
        conn.execute(insert(table).from_select(list(table.c), query))
    _settle(conn, [*rows, job_registry, registry_events, audit])


@contextmanager
def connect(database_url: str) -> Iterator[Connection]:
    """Each statement commits, and may take any time."""
    engine = open_engine(parse_url(database_url), unlimited=True)
    try:
        with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as conn:
            yield conn
    finally:
        engine.dispose()


def _write_round(conn: Connection, start: int, step: int, number: int) -> None:
    at = literal(start) + jobs.c.id * step
    lent = (jobs.c.id + number) % 7 == 0
    busiest_app = conn.scalar(select(jobs.c.app).where(jobs.c.id == BUSIEST))
    varying = {
        "job_id": case((lent, BUSIEST), else_=jobs.c.id),
        "app": case((lent, busiest_app), else_=jobs.c.app),
        "state": case(((jobs.c.id + number) % 53 == 0, "failed"), else_="succeeded"),
        "fire_id": at,
        **dict.fromkeys(["scheduled_at", "created_at", "due_at", "started_at", "claim"], at),
        "finished_at": at + jobs.c.id % 900,
    }
    fixed = ONE_ATTEMPT | {
        "triggered_by": "schedule",
        "origin": "schedule",
        "message": "Done.",
        "address": "http://127.0.0.1:9999/",
        "boot": "gone",
    }
    rows = select(*varying.values(), *map(literal, fixed.values())).order_by(jobs.c.id)
    conn.execute(insert(runs).from_select([*varying, *fixed], rows))
    of_fires = select(at, varying["job_id"], literal("due"), at, literal("UTC"), literal(""))
    conn.execute(insert(fires).from_select(FIRE_COLUMNS, of_fires.order_by(jobs.c.id)))


def _write_counts(conn: Connection, now: int) -> None:
    for ago, (state, count) in product(range(HOURS), [("succeeded", 100), ("failed", 2)]):
        hour = (now // HOUR - ago) * HOUR
        rows = select(literal(hour), apps.c.name, literal(state), literal(count))
        conn.execute(insert(run_counts).from_select(list(run_counts.c), rows))


def _mark_failing(conn: Connection) -> None:
    failed = select(runs.c.id).where(runs.c.job_id == jobs.c.id, runs.c.state == "failed")
    newest = failed.order_by(runs.c.id.desc()).limit(1).scalar_subquery()
    conn.execute(update(jobs).where(jobs.c.id % 100 == 2).values(failing_run=newest))
    run = runs.c
    rows = select(run.fire_id, run.shard, run.job_id, run.id, run.state, literal("due"), run.due_at)
    conn.execute(
        insert(failures).from_select(list(failures.c), rows.where(run.id == jobs.c.failing_run))
    )


def _settle(conn: Connection, tables: Iterable[Table]) -> None:
    """What the servers would have done by themselves over twenty days."""
    if command := {"postgresql": "VACUUM ANALYZE", "mysql": "ANALYZE TABLE"}.get(conn.dialect.name):
        conn.exec_driver_sql(f"{command} {', '.join(table.name for table in tables)}")
