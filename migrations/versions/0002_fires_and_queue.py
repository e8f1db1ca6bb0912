"""Fires become records, waiting runs get a queue, and failures are kept for each fire.

The runs are copied into a new table, which is quicker than rewriting them in place. PostgreSQL and
SQLite do it all in one transaction. MySQL commits at every change of schema, so each step first
looks whether it has been done, and a migration that was killed goes on from there.

Schema 0001 has no fires, only a `fire_key` on each run: `T` for the due time T, `T.1` for a repeat
of it, and `T-random` for a trigger that named no time. A child has its root's key after a `>`.
"""

import json
import logging
import time
from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

from jobroll_admin.db.sequences import next_id, start_ids_at
from jobroll_admin.errors import Conflict

revision = "0002"
down_revision = "0001"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
BIG, INT, NAME, WORD = sa.BigInteger(), sa.Integer(), sa.String(255), sa.String(16)
TEXT = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql")
OPTIONS: dict[str, Any] = {"mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_bin"}

BATCH = 50_000
PROGRESS_SECONDS = 3
NEW_TABLES = (
    *("fires", "fire_keys", "map_items", "result_parts", "queue"),
    *("slot_counts", "failures", "declarations", "pools"),
)
INDEXES = {
    "ix_runs_job_id_state_id": ("runs", ["job_id", "state", "id"]),
    "ix_runs_app_state_id": ("runs", ["app", "state", "id"]),
    "ix_runs_state_id": ("runs", ["state", "id"]),
    "ix_fires_scheduled_at_job_id": ("fires", ["scheduled_at", "job_id"]),
    "ix_queue_order": ("queue", ["job_id", "lane", "rank_offset", "due_at", "id"]),
    "ix_failures_job_id_run_id": ("failures", ["job_id", "run_id"]),
    "ix_failures_run_id": ("failures", ["run_id"]),
}
# These leave out the rows whose first column is NULL, on the databases named.
PARTIAL_INDEXES = {
    "ix_jobs_line": ("jobs", ["ready_app", "ready_rank", "ready_turn"], ["postgresql"]),
    "ix_jobs_pool": ("jobs", ["pool"], ["postgresql"]),
    "ix_queue_expires_at": ("queue", ["expires_at"], ["postgresql", "sqlite"]),
}

# Below, `min(s.id + 0)` keeps a planner from walking the primary key in search of the minimum.
SAME_FIRE = "FROM runs_0001 s WHERE s.fire_key = o.fire_key AND s.job_id = o.job_id"
IS_ADHOC, IS_REPEAT = "o.fire_key LIKE '%-%'", "o.fire_key LIKE '%.%'"
UNCHANGED = (
    "id job_id app triggered_by scheduled_at due_at shard shard_total attempt count target state "
    "message address boot claim started_at finished_at deadline unconfirmed stopping "
    "doubt doubted_at"
)
RUN_VALUES = {name: f"o.{name}" for name in UNCHANGED.split()} | {
    # A fire takes the id of its first run.
    "fire_id": f"""CASE WHEN o.shard = 0 AND o.attempt = 1 THEN o.id
        ELSE (SELECT min(s.id + 0) {SAME_FIRE}) END""",
    "origin": f"""CASE WHEN o.triggered_by NOT IN ('retry', 'parents') THEN o.triggered_by
        WHEN {IS_ADHOC} THEN 'trigger' WHEN {IS_REPEAT} THEN 'backfill' ELSE 'schedule' END""",
    # Two nodes' clocks may differ a little, and a result from before this time would be ignored.
    "created_at": "CASE WHEN o.started_at < o.created_at THEN o.started_at ELSE o.created_at END",
    "free_attempts": "0",
    "pinned": "o.target IS NOT NULL AND o.triggered_by <> 'rerun' AND j.route <> 'broadcast'",
    "stored_policy": "CASE WHEN o.state IN ('sending', 'running') THEN j.policy END",
}
FIRE_VALUES = {name: f"o.{name}" for name in ("id", "job_id", "scheduled_at", "params")} | {
    "kind": f"""CASE WHEN {IS_ADHOC} THEN 'adhoc'
        WHEN {IS_REPEAT} OR o.triggered_by IN ('trigger', 'backfill') THEN 'redo' ELSE 'due' END""",
    "timezone": "j.timezone",
    # Only a trigger's key tells which fire was the root. Any other child stands in for its own.
    "root_id": f"""CASE WHEN o.fire_key NOT LIKE '>%' THEN NULL WHEN {IS_ADHOC} THEN coalesce(
        (SELECT min(s.id + 0) FROM runs_0001 s WHERE s.fire_key = substr(o.fire_key, 2)), o.id)
        ELSE o.id END""",
    "shards_left": f"""CASE WHEN o.shard_total <> 1 THEN (
        SELECT CASE WHEN max(s.shard_total) > 1 THEN max(s.shard_total)
            - count(DISTINCT CASE WHEN s.state = 'succeeded' THEN s.shard END) END
        {SAME_FIRE}) END""",
}
DERIVED = {
    "queue": """INSERT INTO queue (id, job_id, lane, due_at, rank_offset)
        SELECT r.id, r.job_id, CASE WHEN r.triggered_by = 'retry' AND j.overlap <> 'allow'
            AND NOT r.pinned THEN 'retries' ELSE 'pending' END, r.due_at, 0
        FROM runs r JOIN jobs_0001 j ON j.job_id = r.job_id WHERE r.state = 'queued'""",
    "slot_counts": """INSERT INTO slot_counts (app, boot, taken, ahead, full_until)
        SELECT app, boot, count(*), 0, 0 FROM runs
        WHERE state IN ('sending', 'running') AND boot IS NOT NULL GROUP BY app, boot""",
    "failures": """INSERT INTO failures (fire_id, shard, job_id, run_id, state, kind, scheduled_at)
        SELECT f.id, r.shard, j.id, r.id, r.state, f.kind, f.scheduled_at
        FROM jobs j JOIN runs r ON r.id = j.failing_run JOIN fires f ON f.id = r.fire_id""",
}

log = logging.getLogger("jobroll_admin.upgrade")


def upgrade() -> None:
    if "runs_0001" not in _tables():
        if "fire_id" in _columns("runs"):
            return
        if taken := sorted(_tables().intersection(NEW_TABLES)):
            raise Conflict(
                f"This release needs the table name {taken[0]}, which another program uses in "
                "this database. Move that table elsewhere. Nothing has been changed."
            )
        _set_aside("runs")
    if "job_waits_0001" not in _tables() and "root_key" in _columns("job_waits"):
        _set_aside("job_waits")
    _create_tables()
    _alter_jobs()
    _alter_registry()
    _unpack_jobs()
    _copy_runs()
    _create_indexes()
    for name, statement in DERIVED.items():
        op.execute(f"DELETE FROM {name}")
        op.execute(statement)
    if "job_waits_0001" in _tables():
        _copy_waits()
        op.drop_table("job_waits_0001")
    op.execute("UPDATE jobs SET wake_at = created_at WHERE queued > 0")
    first_id = next_id(op.get_bind(), "runs_0001")
    for name in ("runs", "fires"):
        start_ids_at(op.get_bind(), sa.table(name, sa.column("id")), first_id)
    op.drop_table("jobs_0001")
    op.drop_table("runs_0001")
    # Without statistics, PostgreSQL would take the new tables for empty ones.
    if _dialect() == "postgresql":
        op.execute("ANALYZE runs, fires, queue")


def _set_aside(table: str) -> None:
    """Only MySQL's names for indexes belong to their table. Elsewhere they must be freed too."""
    if _dialect() != "mysql":
        for name in _indexes(table) - {"uq_runs_fire"}:
            op.drop_index(name, table)
    op.rename_table(table, f"{table}_0001")
    if _dialect() == "postgresql":
        op.execute(f"ALTER INDEX pk_{table} RENAME TO pk_{table}_0001")
        if table == "runs":
            op.execute("ALTER INDEX uq_runs_fire RENAME TO uq_runs_0001_fire")
            op.execute("ALTER SEQUENCE runs_id_seq RENAME TO runs_0001_id_seq")


def _create_tables() -> None:
    _create(
        "fires",
        ["id"],
        {"id": SERIAL, "job_id": BIG, "kind": sa.String(8), "scheduled_at": BIG}
        | {"timezone": sa.String(64), "params": TEXT},
        {"root_id": BIG, "trace": sa.String(64), "shards_left": INT, "previous_at": BIG}
        | {"priority": INT, "key": NAME, "parent_fires": TEXT, "item_count": INT, "redo_id": BIG},
    )
    _create("fire_keys", ["job_id", "key", "fire_id"], {"job_id": BIG, "key": NAME, "fire_id": BIG})
    for name, owner in (("map_items", "fire_id"), ("result_parts", "run_id")):
        _create(name, [owner, "position"], {owner: BIG, "position": INT, "text": TEXT})
    _create(
        "runs",
        ["id"],
        {"id": SERIAL, "job_id": BIG, "app": NAME, "fire_id": BIG, "triggered_by": WORD}
        | {"origin": WORD, "scheduled_at": BIG, "created_at": BIG, "due_at": BIG, "shard": INT}
        | {"shard_total": INT, "attempt": INT, "free_attempts": INT, "count": BIG}
        | {"pinned": sa.Boolean(), "state": WORD, "message": TEXT, "claim": BIG}
        | {"unconfirmed": sa.Boolean()},
        {"target": NAME, "reason": TEXT, "address": NAME, "boot": sa.String(64)}
        | {"stored_policy": NAME, "started_at": BIG, "finished_at": BIG, "deadline": BIG}
        | {"stopping": WORD, "doubt": WORD, "doubted_at": BIG, "result": TEXT}
        | {"boost": INT, "expires_at": BIG, "snoozes": INT, "parallel": INT, "item": TEXT},
        sa.UniqueConstraint("fire_id", "shard", "attempt", name="uq_runs_fire"),
    )
    _create(
        "queue",
        ["id"],
        {"id": BIG, "job_id": BIG, "lane": WORD, "due_at": BIG, "rank_offset": INT},
        {"expires_at": BIG},
    )
    _create(
        "pools",
        ["id"],
        {"id": SERIAL, "app": NAME, "name": NAME},
        {"concurrency": INT, "rate": NAME, "recent_starts": TEXT, "declared": NAME},
        sa.UniqueConstraint("app", "name", name="uq_pools_app_name"),
    )
    _create(
        "slot_counts",
        ["app", "boot"],
        {"app": NAME, "boot": sa.String(64), "taken": INT, "ahead": INT, "full_until": BIG},
    )
    _create(
        "failures",
        ["fire_id", "shard"],
        {"fire_id": BIG, "shard": INT, "job_id": BIG, "run_id": BIG, "state": WORD}
        | {"kind": sa.String(8), "scheduled_at": BIG},
    )
    _create(
        "job_waits",
        ["job_id", "scheduled_at", "root_id"],
        {"job_id": BIG, "scheduled_at": BIG, "root_id": BIG, "since": BIG, "parents": TEXT},
    )
    _create(
        "declarations",
        ["app", "address", "boot"],
        {"app": NAME, "address": NAME, "boot": sa.String(64), "program": NAME, "started_at": BIG}
        | {"digest": sa.String(32), "jobs": TEXT},
    )
    # For this migration only: what it needs of each job's JSON.
    _create(
        "jobs_0001",
        ["job_id"],
        {"job_id": BIG, "timezone": NAME, "route": WORD, "overlap": WORD, "policy": NAME},
    )


def _create(
    name: str,
    key: list[str],
    required: dict[str, Any],
    optional: dict[str, Any] | None = None,
    *constraints: sa.Constraint,
) -> None:
    if name not in _tables():
        op.create_table(
            name,
            *(
                sa.Column(column, kind, nullable=False, autoincrement=kind is SERIAL)
                for column, kind in required.items()
            ),
            *(sa.Column(column, kind) for column, kind in (optional or {}).items()),
            sa.PrimaryKeyConstraint(*key, name=f"pk_{name}"),
            *constraints,
            sqlite_autoincrement=required.get("id") is SERIAL,
            **OPTIONS,
        )


def _alter_jobs() -> None:
    conn, columns = op.get_bind(), _columns("jobs")
    added: dict[str, Any] = {
        "waiting_for": TEXT,
        "ready_app": NAME,
        "ready_rank": INT,
        "ready_turn": BIG,
        "code_origin": TEXT,
        "left_code": sa.Boolean(),
        "expect_start_within": INT,
        "pool": NAME,
        "task": sa.Boolean(),
        "held": sa.Boolean(),
        "mapped_over": sa.Boolean(),
        "recent_starts": TEXT,
    }
    # On SQLite this makes the table anew, which would forget the ids of jobs that are gone.
    first_id = next_id(conn, "jobs") if _dialect() == "sqlite" else 1
    with op.batch_alter_table("jobs", table_kwargs={"sqlite_autoincrement": True}) as jobs:
        for name, kind in added.items():
            if name not in columns:
                jobs.add_column(sa.Column[Any](name, kind))
        for name in sorted(columns & {"retrying", "failing_shard", "code_started_at"}):
            jobs.drop_column(name)
    if first_id > 1:
        start_ids_at(conn, sa.table("jobs", sa.column("id")), first_id)


def _alter_registry() -> None:
    for table, name, kind in (
        ("manual_addresses", "same_as", NAME),
        ("registry_state", "server_id", BIG),
    ):
        if name not in _columns(table):
            op.add_column(table, sa.Column[Any](name, kind))


def _unpack_jobs() -> None:
    conn, rows = op.get_bind(), []
    edits = "SELECT job_id FROM audit WHERE action = 'job.edit' AND detail LIKE '%\"timezone\"%'"
    zone_was_chosen = set(conn.scalars(sa.text(edits)))
    for id, text, code_fields in conn.execute(sa.text("SELECT id, spec, code_fields FROM jobs")):
        spec = json.loads(text)
        policy = {k: spec[k] for k in ("timeout", "retries", "retry_delay", "retry_backoff")}
        facts = {k: spec[k] or "UTC" for k in ("timezone", "route", "overlap")}
        rows.append({"job_id": id, "policy": json.dumps(policy), **facts})
        # Every job was given the admin's time zone. A child now has its root's, unless it names
        # one, and only for a job that code declares is it known that nobody did.
        is_child = (spec["after"] or spec["after_any"]) and not any(
            spec[kind] for kind in ("cron", "every", "at")
        )
        named = not code_fields or "timezone" in json.loads(code_fields) or id in zone_was_chosen
        if is_child and not named:
            values = {"id": id, "spec": json.dumps(spec | {"timezone": None})}
            conn.execute(sa.text("UPDATE jobs SET spec = :spec WHERE id = :id"), values)
    if rows and not conn.scalar(sa.text("SELECT count(*) FROM jobs_0001")):
        op.bulk_insert(sa.table("jobs_0001", *map(sa.column, rows[0])), rows)


def _copy_runs() -> None:
    conn = op.get_bind()
    source = "runs_0001 o JOIN jobs_0001 j ON j.job_id = o.job_id"
    batch = "o.id > :after AND o.id <= :last"
    statements = [
        _insert("runs", RUN_VALUES, f"{source} WHERE {batch}"),
        _insert(
            "fires",
            FIRE_VALUES,
            f"{source} WHERE {batch} AND o.id IN "
            "(SELECT fire_id FROM runs WHERE id > :after AND id <= :last)",
        ),
    ]
    next_batch = sa.text(
        "SELECT max(id), count(*) FROM "
        f"(SELECT id FROM runs_0001 WHERE id > :after ORDER BY id LIMIT {BATCH}) batch"
    )
    total = conn.scalar(sa.text("SELECT count(*) FROM runs_0001"))
    done, after = conn.execute(sa.text("SELECT count(*), coalesce(max(id), 0) FROM runs")).one()
    shown_at = 0.0
    while True:
        last, count = conn.execute(next_batch, {"after": after}).one()
        if not count:
            break
        if total > BATCH and time.monotonic() > shown_at + PROGRESS_SECONDS:
            log.warning("Upgrading the database: %s of %s runs copied.", f"{done:,}", f"{total:,}")
            shown_at = time.monotonic()
        for statement in statements:
            conn.execute(statement, {"after": after, "last": last})
        if _dialect() == "mysql":
            conn.exec_driver_sql("COMMIT")
        done, after = done + count, last
    if total > BATCH:
        log.warning("Upgrading the database: all runs copied, building their indexes.")


def _insert(table: str, values: dict[str, str], source: str) -> sa.TextClause:
    columns, expressions = ", ".join(values), ", ".join(values.values())
    return sa.text(f"INSERT INTO {table} ({columns}) SELECT {expressions} FROM {source}")


def _create_indexes() -> None:
    for name, (table, columns) in INDEXES.items():
        if name not in _indexes(table):
            op.create_index(name, table, columns)
    for name, (table, columns, databases) in PARTIAL_INDEXES.items():
        if name not in _indexes(table):
            where: dict[str, Any] = {
                f"{each}_where": sa.text(f"{columns[0]} IS NOT NULL") for each in databases
            }
            op.create_index(name, table, columns, **where)
    if _dialect() == "postgresql":
        active = sa.text("started_at IS NOT NULL AND finished_at IS NULL")
        op.create_index("ix_runs_active", "runs", ["job_id"], postgresql_where=active)


def _copy_waits() -> None:
    conn, waits = op.get_bind(), {}
    query = """SELECT w.job_id, w.scheduled_at, w.since, w.parents, CASE WHEN w.root_key LIKE '%-%'
        THEN (SELECT min(s.id + 0) FROM runs_0001 s WHERE s.fire_key = w.root_key) END AS root_id
        FROM job_waits_0001 w ORDER BY w.since"""
    # The waits for a due time and for its repeats are now one, which the newest stands for.
    for wait in conn.execute(sa.text(query)):
        row = wait._asdict() | {"root_id": wait.root_id or 0}
        waits[wait.job_id, wait.scheduled_at, row["root_id"]] = row
    op.execute("DELETE FROM job_waits")
    if rows := list(waits.values()):
        op.bulk_insert(sa.table("job_waits", *map(sa.column, rows[0])), rows)


def _dialect() -> str:
    return op.get_bind().dialect.name


def _tables() -> set[str]:
    return set(sa.inspect(op.get_bind()).get_table_names())


def _columns(table: str) -> set[str]:
    return {column["name"] for column in sa.inspect(op.get_bind()).get_columns(table)}


def _indexes(table: str) -> set[str]:
    return {str(index["name"]) for index in sa.inspect(op.get_bind()).get_indexes(table)}
