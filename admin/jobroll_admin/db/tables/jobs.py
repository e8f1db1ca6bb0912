"""Jobs and what links them."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, String, UniqueConstraint, text

from jobroll_admin.db.tables.base import LongText, Millis, Name, required, serial, table

jobs = table(
    "jobs",
    serial(),
    # The whole definition as JSON. The columns after it repeat the parts that queries need.
    required("spec", LongText),
    required("app", Name),
    required("name", Name),
    required("handler", Name),
    required("enabled", Boolean),
    Column("retention_days", Integer),
    Column("expect_success_within", Integer),
    Column("expect_start_within", Integer),
    Column("pool", Name),
    Column("task", Boolean),
    Column("script_id", BigInteger),
    # For a job declared in code: the fields it names and which code that is, both as JSON.
    Column("code_fields", LongText),
    Column("code_origin", LongText),
    Column("left_code", Boolean),
    required("version", Integer),
    required("created_at", Millis),
    required("updated_at", Millis),
    # True once it has changed apps. Until then all its runs are in the app that it is in.
    Column("moved", Boolean),
    # 0, or the job's own id once deleted, which frees its name while its history is kept.
    required("deleted", BigInteger),
    # The engine's state, described in model.records.LockedJob.
    Column("next_at", Millis),
    required("last_due", Millis),
    Column("wake_at", Millis, index=True),
    required("queued", Integer),
    Column("waiting_for", LongText),
    Column("starved_at", Millis),
    Column("ready_app", Name),
    Column("ready_rank", Integer),
    Column("ready_turn", BigInteger),
    required("turn", BigInteger),
    Column("failing_run", BigInteger),
    Column("held", Boolean),
    Column("mapped_over", Boolean),
    Column("recent_starts", LongText),
    UniqueConstraint("app", "name", "deleted"),
    Index(None, "app", "id"),
    # Each fire makes PostgreSQL write the job anew to every index that holds it.
    *(
        Index(None, name, postgresql_where=text(f"{name} IS NOT NULL"))
        for name in ("expect_success_within", "starved_at", "failing_run", "pool")
    ),
    Index(
        "ix_jobs_line",
        "ready_app",
        "ready_rank",
        "ready_turn",
        postgresql_where=text("ready_app IS NOT NULL"),
    ),
)

# Limits that jobs share. A transaction locks a pool's row before it starts one of their runs.
pools = table(
    "pools",
    serial(),
    required("app", Name),
    required("name", Name),
    Column("concurrency", Integer),
    Column("rate", Name),
    Column("recent_starts", LongText),
    # The limits that a worker's code last gave it, as JSON.
    Column("declared", Name),
    UniqueConstraint("app", "name"),
)

job_parents = table(
    "job_parents",
    required("parent_id", BigInteger, primary_key=True),
    required("job_id", BigInteger, primary_key=True, index=True),
)

# Fires for which some of a job's parents have succeeded, but not yet all.
job_waits = table(
    "job_waits",
    required("job_id", BigInteger, primary_key=True),
    required("scheduled_at", Millis, primary_key=True),
    # The trigger that the parents' fires descend from, or 0 if they are matched by time alone.
    required("root_id", BigInteger, primary_key=True),
    required("since", Millis),
    # Ids of the parents that are still missing, as JSON.
    required("parents", LongText),
)

# Every saved version of a script job's source.
scripts = table(
    "scripts",
    serial(),
    required("job_id", BigInteger, index=True),
    required("language", String(32)),
    required("source", LongText),
    required("remark", Name),
    required("author", Name),
    required("created_at", Millis),
)
