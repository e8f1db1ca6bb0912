"""Twenty days of finished runs, written straight into the tables."""

import time
from itertools import product

from sqlalchemy import Connection, String, case, cast, insert, literal, select, update

from jobroll_admin.db.connect import open_engine, parse_url
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.registry import apps
from jobroll_admin.db.tables.runs import run_counts, runs

HOUR = 3_600_000
HOURS = 20 * 24
ROUNDS = 100
"""Runs for each job, on average."""
BUSIEST = 1
"""The job that has a seventh of all runs, as one that fires every second would."""


def write_past(database_url: str, job_count: int) -> None:
    """The jobs' ids must be 1 to `job_count`, and no admin may be running."""
    engine = open_engine(parse_url(database_url), patient=True)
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
        for index in runs.indexes:
            index.create(conn)
        _write_counts(conn, now)
        _mark_failing(conn)
        conn.commit()
    _settle(engine.execution_options(isolation_level="AUTOCOMMIT").connect())
    engine.dispose()


def _write_round(conn: Connection, start: int, step: int, number: int) -> None:
    at = literal(start) + jobs.c.id * step
    lent = (jobs.c.id + number) % 7 == 0
    busiest_app = conn.scalar(select(jobs.c.app).where(jobs.c.id == BUSIEST))
    varying = {
        "job_id": case((lent, BUSIEST), else_=jobs.c.id),
        "app": case((lent, busiest_app), else_=jobs.c.app),
        "state": case(((jobs.c.id + number) % 53 == 0, "failed"), else_="succeeded"),
        "fire_key": cast(at, String),
        **dict.fromkeys(["scheduled_at", "created_at", "due_at", "started_at", "claim"], at),
        "finished_at": at + jobs.c.id % 900,
    }
    fixed = {
        "triggered_by": "schedule",
        "params": "",
        "message": "Done.",
        "unconfirmed": False,
        "shard": 0,
        "shard_total": 1,
        "attempt": 1,
        "count": 1,
        "address": "http://127.0.0.1:9999/",
        "boot": "gone",
    }
    rows = select(*varying.values(), *map(literal, fixed.values())).order_by(jobs.c.id)
    conn.execute(insert(runs).from_select([*varying, *fixed], rows))


def _write_counts(conn: Connection, now: int) -> None:
    for ago, (state, count) in product(range(HOURS), [("succeeded", 100), ("failed", 2)]):
        hour = (now // HOUR - ago) * HOUR
        rows = select(literal(hour), apps.c.name, literal(state), literal(count))
        conn.execute(insert(run_counts).from_select(list(run_counts.c), rows))


def _mark_failing(conn: Connection) -> None:
    failed = select(runs.c.id).where(runs.c.job_id == jobs.c.id, runs.c.state == "failed")
    newest = failed.order_by(runs.c.id.desc()).limit(1).scalar_subquery()
    conn.execute(update(jobs).where(jobs.c.id % 100 == 2).values(failing_run=newest))


def _settle(conn: Connection) -> None:
    """What the servers would have done by themselves over twenty days."""
    with conn:
        if conn.dialect.name == "postgresql":
            conn.exec_driver_sql("VACUUM ANALYZE")
        elif conn.dialect.name == "mysql":
            conn.exec_driver_sql("ANALYZE TABLE runs, jobs, run_counts")
