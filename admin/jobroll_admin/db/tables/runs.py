"""Runs, their logs, and what is derived from them."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, String, UniqueConstraint, text

from jobroll_admin.db.tables.base import LongText, Millis, Name, required, serial, table

# The columns are described in runs.records.Run.
runs = table(
    "runs",
    serial(),
    required("job_id", BigInteger),
    required("app", Name),
    required("fire_key", String(40)),
    required("triggered_by", String(16)),
    required("scheduled_at", Millis),
    required("created_at", Millis),
    required("due_at", Millis),
    required("params", LongText),
    required("shard", Integer),
    required("shard_total", Integer),
    required("attempt", Integer),
    required("count", BigInteger),
    Column("target", Name),
    required("state", String(16)),
    required("message", LongText),
    Column("address", Name),
    Column("boot", String(64)),
    required("claim", BigInteger),
    Column("started_at", Millis),
    Column("finished_at", Millis),
    Column("deadline", Millis),
    required("unconfirmed", Boolean),
    Column("stopping", String(16)),
    Column("doubt", String(16)),
    Column("doubted_at", Millis),
    # The key leads with the time, so that new entries land together however long the history.
    UniqueConstraint("fire_key", "job_id", "shard", "attempt", name="uq_runs_fire"),
    # A list without a state filter merges one range for each state, which saves three indexes.
    Index(None, "job_id", "state", "id"),
    Index(None, "app", "state", "id"),
    Index(None, "state", "id"),
    # Asked for a job's open runs by state, PostgreSQL would read those of all jobs.
    Index("ix_runs_open", "job_id", postgresql_where=text("finished_at IS NULL")).ddl_if(
        dialect="postgresql"
    ),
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

# Final failures and recoveries of jobs that name alert channels, written with the run's result.
incidents = table(
    "incidents",
    serial(),
    required("job_id", BigInteger),
    required("run_id", BigInteger),
    # The run's state: `succeeded` marks a recovery.
    required("state", String(16)),
    required("at", Millis),
)
