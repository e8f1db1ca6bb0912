"""Fires and runs, the queue of those that wait, their logs, and what is derived from them."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, String, UniqueConstraint, text

from jobroll_admin.db.planning import on_postgresql
from jobroll_admin.db.tables.base import LongText, Millis, Name, required, serial, table

# The columns of these two are described in model.records.
fires = table(
    "fires",
    serial(),
    required("job_id", BigInteger),
    required("kind", String(8)),
    required("scheduled_at", Millis),
    required("timezone", String(64)),
    required("params", LongText),
    Column("root_id", BigInteger),
    Column("trace", String(64)),
    Column("shards_left", Integer),
    Column("previous_at", Millis),
    Column("priority", Integer),
    Column("key", Name),
    Column("parent_fires", LongText),
    Column("item_count", Integer),
    Column("redo_id", BigInteger),
    # It leads with the time, so that new entries land together however long the history is.
    Index(None, "scheduled_at", "job_id"),
)

runs = table(
    "runs",
    serial(),
    required("job_id", BigInteger),
    required("app", Name),
    required("fire_id", BigInteger),
    required("triggered_by", String(16)),
    required("origin", String(16)),
    required("scheduled_at", Millis),
    required("created_at", Millis),
    required("due_at", Millis),
    required("shard", Integer),
    required("shard_total", Integer),
    required("attempt", Integer),
    required("free_attempts", Integer),
    required("count", BigInteger),
    Column("target", Name),
    required("pinned", Boolean),
    required("state", String(16)),
    Column("reason", LongText),
    required("message", LongText),
    Column("address", Name),
    Column("boot", String(64)),
    required("claim", BigInteger),
    Column("stored_policy", Name),
    Column("started_at", Millis),
    Column("finished_at", Millis),
    Column("deadline", Millis),
    required("unconfirmed", Boolean),
    Column("stopping", String(16)),
    Column("doubt", String(16)),
    Column("doubted_at", Millis),
    Column("boost", Integer),
    Column("expires_at", Millis),
    Column("snoozes", Integer),
    Column("parallel", Integer),
    Column("item", LongText),
    Column("result", LongText),
    UniqueConstraint("fire_id", "shard", "attempt", name="uq_runs_fire"),
    # A list without a state filter merges one range for each state, which saves three indexes.
    Index(None, "job_id", "state", "id"),
    Index(None, "app", "state", "id"),
    Index(None, "state", "id"),
    # Asked for a job's active runs by state, PostgreSQL would read those of all jobs.
    Index(
        "ix_runs_active",
        "job_id",
        postgresql_where=text("started_at IS NOT NULL AND finished_at IS NULL"),
    ).ddl_if(dialect="postgresql"),
)

# No other state sorts between these two, so this takes one look into an index for each job.
IS_ACTIVE = on_postgresql(
    runs.c.started_at.is_not(None) & runs.c.finished_at.is_(None),
    otherwise=runs.c.state.between("running", "sending"),
)

# A row for each queued run, under the run's id. It is described in runs.queue.
queue = table(
    "queue",
    required("id", BigInteger, primary_key=True, autoincrement=False),
    required("job_id", BigInteger),
    required("lane", String(16)),
    required("due_at", Millis),
    required("rank_offset", Integer),
    Column("expires_at", Millis),
    Index("ix_queue_order", "job_id", "lane", "rank_offset", "due_at", "id"),
    Index(
        None,
        "expires_at",
        postgresql_where=text("expires_at IS NOT NULL"),
        sqlite_where=text("expires_at IS NOT NULL"),
    ),
)

# Finds fires by their keys. An index on `fires` would cost the many that have none.
fire_keys = table(
    "fire_keys",
    required("job_id", BigInteger, primary_key=True),
    required("key", Name, primary_key=True),
    required("fire_id", BigInteger, primary_key=True),
)

# The items of a map that have no runs yet. Each row is a JSON list, from the item at `position`.
map_items = table(
    "map_items",
    required("fire_id", BigInteger, primary_key=True),
    required("position", Integer, primary_key=True),
    required("text", LongText),
)

# A result that is too large for one of MySQL's statements, in pieces.
result_parts = table(
    "result_parts",
    required("run_id", BigInteger, primary_key=True),
    required("position", Integer, primary_key=True),
    required("text", LongText),
)

# How many runs each of Jobroll's executors has, and what it last said about taking more.
slot_counts = table(
    "slot_counts",
    required("app", Name, primary_key=True),
    required("boot", String(64), primary_key=True),
    required("taken", Integer),
    required("ahead", Integer),
    required("full_until", Millis),
)

# The shards that count against their job. It is described in runs.failures.
failures = table(
    "failures",
    required("fire_id", BigInteger, primary_key=True),
    required("shard", Integer, primary_key=True),
    required("job_id", BigInteger),
    required("run_id", BigInteger),
    required("state", String(16)),
    required("kind", String(8)),
    required("scheduled_at", Millis),
    Index(None, "job_id", "run_id"),
    Index(None, "run_id"),
)

run_logs = table(
    "run_logs",
    required("run_id", BigInteger, primary_key=True),
    required("position", Integer, primary_key=True),
    required("text", LongText),
)

run_progress = table(
    "run_progress",
    required("run_id", BigInteger, primary_key=True, autoincrement=False),
    required("done", BigInteger),
    required("total", BigInteger),
)

# How many runs ended in each hour, so that charts never read the history.
run_counts = table(
    "run_counts",
    required("hour", Millis, primary_key=True),
    required("app", Name, primary_key=True),
    required("state", String(16), primary_key=True),
    required("count", BigInteger),
)

trigger_keys = table(
    "trigger_keys",
    required("job_id", BigInteger, primary_key=True),
    required("digest", String(64), primary_key=True),
    required("runs", LongText),
    required("created_at", Millis, index=True),
)

# Failures and recoveries of jobs that name alert channels, written with the change to the run.
incidents = table(
    "incidents",
    serial(),
    required("job_id", BigInteger),
    required("run_id", BigInteger),
    # The run's state: `succeeded` marks a recovery, and so does `dismissed`.
    required("state", String(16)),
    required("at", Millis),
)
