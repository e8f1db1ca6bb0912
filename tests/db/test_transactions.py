import fcntl
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from sqlalchemy import select, update

from harness.waiting import wait_for
from jobroll_admin.db.database import CommitInDoubt, Database
from jobroll_admin.db.group_commit import GroupCommit
from jobroll_admin.db.sets import among, fetch_rows, insert_rows, update_rows, upsert
from jobroll_admin.db.tables.cluster import audit, secrets
from jobroll_admin.errors import Unavailable

AWKWARD = [
    "",
    "null",
    "it's",
    '"\\',
    "%s %(x)s 100%",
    "?",
    "{1,2}",
    "账单😀",
    "a\nb",
    "NULL",
    "\x01\x7f\u2028",
    "[1]",
]
COLUMNS = ["at", "actor", "action", "subject", "app", "detail"]


def entries(conn, *where):
    return conn.execute(
        select(audit.c.id, audit.c.app, audit.c.detail)
        .where(audit.c.actor == "a", *where)
        .order_by(audit.c.id)
    ).all()


def test_sets_of_rows_keep_their_order_and_any_text(ctx):
    texts = [*AWKWARD, None] * 100
    rows = [(n, "a", "b", "c", text, text or "") for n, text in enumerate(texts)]
    ids = ctx.db.write(lambda conn: insert_rows(conn, audit, COLUMNS, rows))
    changes = [(id, text, "same") for id, text in zip(ids, reversed(texts), strict=True)]
    with ctx.db.read() as conn:
        assert entries(conn) == [(id, r[4], r[5]) for id, r in zip(ids, rows, strict=True)]
    ctx.db.write(lambda conn: update_rows(conn, audit, ["app", "detail"], changes))
    with ctx.db.read() as conn:
        assert entries(conn) == changes
        query = select(audit.c.id, audit.c.app, audit.c.detail).where(among(audit.c.id, name="ids"))
        assert sorted(fetch_rows(conn, query, ids=ids)) == changes
        assert len(entries(conn, among(audit.c.app, AWKWARD))) == 100 * len(AWKWARD)
        assert entries(conn, among(audit.c.id, ids[3:5])) == changes[3:5]
        assert entries(conn, among(audit.c.id, [])) == entries(conn, among(audit.c.app, [])) == []


def test_a_set_larger_than_any_one_statement_may_be_is_stored(ctx):
    rows = [(n, "a", "b", "c", None, "账" * 50_000) for n in range(130)]
    ids = ctx.db.write(lambda conn: insert_rows(conn, audit, COLUMNS, rows))
    changes = [(id, f"{id}" + "单" * 50_000) for id in ids]
    ctx.db.write(lambda conn: update_rows(conn, audit, ["detail"], changes))
    with ctx.db.read() as conn:
        assert [(id, detail) for id, _, detail in entries(conn)] == changes


def test_the_clock_is_utc_whatever_the_servers_zone(ctx):
    assert abs(ctx.db.now() / 1000 - time.time()) < 60


def test_a_snapshot_does_not_see_a_later_commit(ctx):
    names = select(secrets.c.name).where(secrets.c.name == "late")
    with ctx.db.snapshot() as conn:
        assert conn.scalar(names) is None
        ctx.db.write(lambda other: upsert(other, secrets, [{"name": "late", "value": ""}]))
        assert conn.scalar(names) is None
    with ctx.db.read() as conn:
        assert conn.scalar(names) == "late"


def test_a_deadlock_is_retried(ctx, database):
    ctx.db.write(lambda conn: upsert(conn, secrets, [{"name": n, "value": ""} for n in "ab"]))
    # SQLite has one writer at a time, so there the two simply take turns.
    both_hold_one, met = threading.Barrier(1 if database == "sqlite" else 2), []

    def append(order):
        def work(conn):
            for name in order:
                row = update(secrets).where(secrets.c.name == name)
                conn.execute(row.values(value=secrets.c.value + "x"))
                if order not in met:
                    met.append(order)
                    both_hold_one.wait()

        ctx.db.write(work)

    with ThreadPoolExecutor() as pool:
        list(pool.map(append, ["ab", "ba"]))
    with ctx.db.read() as conn:
        assert conn.scalars(select(secrets.c.value).where(among(secrets.c.name, "ab"))).all() == [
            "xx",
            "xx",
        ]


def test_on_sqlite_a_process_that_writes_back_to_back_does_not_keep_another_out(make_ctx):
    ctx, done = make_ctx(), threading.Event()

    def hog():
        with closing(Database(ctx.settings.database)) as other:
            while not done.wait(0.0003):
                other.write(lambda _: done.wait(0.02))

    with ThreadPoolExecutor() as pool:
        hogging = pool.submit(hog)
        try:
            for _ in range(10):
                ctx.db.write(lambda conn: insert_rows(conn, audit, COLUMNS, [(0, *"abcde")]))
                wait_for(lambda: is_locked(ctx.db.url.database))
        finally:
            done.set()
        hogging.result()
    with ctx.db.read() as conn:
        assert len(entries(conn)) == 10


WRITE_LARGE_ROWS = """
import sys
from jobroll_admin.db.database import Database

db = Database(sys.argv[1])
for _ in range(12):
    db.write(lambda conn: conn.exec_driver_sql("REPLACE INTO t VALUES (1, randomblob(5000000))"))
"""
# The byte of the -shm file that SQLite locks for a checkpoint: see sqlite.org/walformat.html.
CHECKPOINT_LOCK = 121


def test_on_sqlite_no_process_writes_while_another_checkpoints(tmp_path):
    """That overlap can corrupt the file, up to SQLite 3.51.2."""
    url, overlaps = f"sqlite:///{tmp_path}/db", []

    def look_for_a_checkpoint(_):
        try:
            fcntl.lockf(shm, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, CHECKPOINT_LOCK)
            fcntl.lockf(shm, fcntl.LOCK_UN, 1, CHECKPOINT_LOCK)
            overlaps.append(False)
        except BlockingIOError:
            overlaps.append(True)

    with closing(Database(url)) as db:
        db.write(lambda conn: conn.exec_driver_sql("CREATE TABLE t (id INTEGER PRIMARY KEY, data)"))
        with (
            (tmp_path / "db-shm").open("r+b") as shm,
            subprocess.Popen([sys.executable, "-c", WRITE_LARGE_ROWS, url]) as other,
        ):
            while other.poll() is None:
                db.write(look_for_a_checkpoint)
                time.sleep(0.001)
            # Without checkpoints the log would hold all twelve rows.
            assert (tmp_path / "db-wal").stat().st_size < 30_000_000
    assert other.returncode == 0
    assert overlaps and not any(overlaps)


def is_locked(path):
    with closing(sqlite3.connect(path, timeout=0)) as probe, suppress(sqlite3.OperationalError):
        probe.execute("BEGIN IMMEDIATE")
        return False
    return True


def test_calls_that_wait_together_are_stored_together_and_one_fault_stays_alone():
    first_in_hand, go_on, batches = threading.Event(), threading.Event(), []

    def store(items):
        first_in_hand.set()
        go_on.wait()
        if "bad" in items:
            raise ValueError("bad")
        if "away" in items:
            raise Unavailable("away")
        batches.append(sorted(items))

    commits = GroupCommit("test", store)

    def round_of(*items):
        first_in_hand.clear(), go_on.clear(), batches.clear()
        with ThreadPoolExecutor(10) as pool:
            pool.submit(commits.submit, "first")
            first_in_hand.wait()
            calls = [pool.submit(commits.submit, item) for item in items]
            wait_for(lambda: commits._queues[0].qsize() == len(items))
            go_on.set()
        return [type(call.exception()).__name__ for call in calls]

    assert round_of("a", "b", "c") == ["NoneType"] * 3
    assert batches == [["first"], ["a", "b", "c"]]
    assert round_of("a", "bad", "c") == ["NoneType", "ValueError", "NoneType"]
    assert round_of("a", "away") == ["Unavailable"] * 2
    commits.close()


def test_a_commit_that_fails_leaves_no_transaction_open(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/db")) as db:
        with db.read() as conn:
            conn.exec_driver_sql("PRAGMA foreign_keys = ON")
            conn.exec_driver_sql(
                "CREATE TABLE t (id PRIMARY KEY, up REFERENCES t DEFERRABLE INITIALLY DEFERRED)"
            )
        with pytest.raises(CommitInDoubt):
            db.write(lambda conn: conn.exec_driver_sql("INSERT INTO t VALUES (1, 2)"))
        with db.read() as conn:
            assert conn.exec_driver_sql("SELECT * FROM t").all() == []
