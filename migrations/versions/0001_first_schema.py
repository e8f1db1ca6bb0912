"""The first schema."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TEXT = sa.Text().with_variant(mysql.MEDIUMTEXT(), "mysql")
OPTIONS: dict[str, Any] = {"mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_bin"}


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("channel", sa.String(length=255), nullable=False),
        sa.Column("kind", sa.String(length=16), nullable=False),
        sa.Column("subject", sa.String(length=255), nullable=False),
        sa.Column("app", sa.String(length=255), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("detail", TEXT, nullable=False),
        sa.Column("path", TEXT, nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.Column("over", sa.Boolean(), nullable=False),
        sa.Column("recoveries", sa.BigInteger(), nullable=False),
        sa.Column("told_over", sa.Boolean(), nullable=False),
        sa.Column("quiet_until", sa.BigInteger(), nullable=False),
        sa.Column("due_at", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("channel", "kind", "subject", name=op.f("pk_alerts")),
        **OPTIONS,
    )
    op.create_index(op.f("ix_alerts_due_at"), "alerts", ["due_at"], unique=False)
    op.create_table(
        "api_tokens",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("digest", sa.String(length=64), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("hint", sa.String(length=8), nullable=False),
        sa.Column("user_id", sa.BigInteger(), nullable=True),
        sa.Column("is_admin", sa.Boolean(), nullable=False),
        sa.Column("grants", TEXT, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=True),
        sa.Column("used_at", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_api_tokens")),
        sa.UniqueConstraint("digest", name=op.f("uq_api_tokens_digest")),
        sqlite_autoincrement=True,
        **OPTIONS,
    )
    op.create_index(op.f("ix_api_tokens_user_id"), "api_tokens", ["user_id"], unique=False)
    op.create_table(
        "apps",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("title", sa.String(length=255), nullable=True),
        sa.Column("access_token", sa.String(length=255), nullable=True),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_apps")),
        sa.UniqueConstraint("name", name=op.f("uq_apps_name")),
        sqlite_autoincrement=True,
        **OPTIONS,
    )
    op.create_table(
        "audit",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("actor", sa.String(length=255), nullable=False),
        sa.Column("action", sa.String(length=32), nullable=False),
        sa.Column("subject", sa.String(length=255), nullable=False),
        sa.Column("app", sa.String(length=255), nullable=True),
        sa.Column("job_id", sa.BigInteger(), nullable=True),
        sa.Column("detail", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_audit")),
        sqlite_autoincrement=True,
        **OPTIONS,
    )
    op.create_index(op.f("ix_audit_at"), "audit", ["at"], unique=False)
    op.create_index(op.f("ix_audit_job_id_id"), "audit", ["job_id", "id"], unique=False)
    op.create_table(
        "channels",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("url", TEXT, nullable=False),
        sa.Column("held_until", sa.BigInteger(), nullable=False),
        sa.Column("rested_at", sa.BigInteger(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("error", TEXT, nullable=True),
        sa.Column("sent_at", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_channels")),
        sa.UniqueConstraint("name", name=op.f("uq_channels_name")),
        sqlite_autoincrement=True,
        **OPTIONS,
    )
    op.create_table(
        "departures",
        sa.Column("app", sa.String(length=255), nullable=False),
        sa.Column("address", sa.String(length=255), nullable=False),
        sa.Column("boot", sa.String(length=64), nullable=False),
        sa.Column("reason", sa.String(length=16), nullable=False),
        sa.Column("last_seen", sa.BigInteger(), nullable=False),
        sa.Column("runs", TEXT, nullable=True),
        sa.PrimaryKeyConstraint("app", "address", "boot", name=op.f("pk_departures")),
        **OPTIONS,
    )
    op.create_table(
        "drains",
        sa.Column("app", sa.String(length=255), nullable=False),
        sa.Column("address", sa.String(length=255), nullable=False),
        sa.PrimaryKeyConstraint("app", "address", name=op.f("pk_drains")),
        **OPTIONS,
    )
    op.create_table(
        "imported_jobs",
        sa.Column("job_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("origin", sa.String(length=255), nullable=False),
        sa.Column("digest", sa.String(length=32), nullable=False),
        sa.Column("to_resume", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("job_id", name=op.f("pk_imported_jobs")),
        **OPTIONS,
    )
    op.create_table(
        "incidents",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("job_id", sa.BigInteger(), nullable=False),
        sa.Column("run_id", sa.BigInteger(), nullable=False),
        sa.Column("state", sa.String(length=16), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_incidents")),
        sqlite_autoincrement=True,
        **OPTIONS,
    )
    op.create_table(
        "job_parents",
        sa.Column("parent_id", sa.BigInteger(), nullable=False),
        sa.Column("job_id", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("parent_id", "job_id", name=op.f("pk_job_parents")),
        **OPTIONS,
    )
    op.create_index(op.f("ix_job_parents_job_id"), "job_parents", ["job_id"], unique=False)
    op.create_table(
        "job_registry",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("registry_group", sa.String(length=50), nullable=False),
        sa.Column("registry_key", sa.String(length=255), nullable=False),
        sa.Column("registry_value", sa.String(length=255), nullable=False),
        sa.Column("update_time", sa.BigInteger(), nullable=False),
        sa.Column("joined_at", sa.BigInteger(), nullable=False),
        sa.Column("details", TEXT, nullable=False),
        sa.Column("fingerprint", sa.String(length=32), nullable=False),
        sa.Column("runs", TEXT, nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_job_registry")),
        sa.UniqueConstraint("fingerprint", name=op.f("uq_job_registry_fingerprint")),
        sa.UniqueConstraint(
            "registry_key", "registry_value", "registry_group", name="uq_job_registry"
        ),
        sqlite_autoincrement=True,
        **OPTIONS,
    )
    op.create_table(
        "job_waits",
        sa.Column("job_id", sa.BigInteger(), nullable=False),
        sa.Column("root_key", sa.String(length=40), nullable=False),
        sa.Column("scheduled_at", sa.BigInteger(), nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.Column("parents", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("job_id", "root_key", name=op.f("pk_job_waits")),
        **OPTIONS,
    )
    op.create_table(
        "jobs",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("spec", TEXT, nullable=False),
        sa.Column("app", sa.String(length=255), nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("handler", sa.String(length=255), nullable=False),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("retention_days", sa.Integer(), nullable=True),
        sa.Column("expect_success_within", sa.Integer(), nullable=True),
        sa.Column("script_id", sa.BigInteger(), nullable=True),
        sa.Column("code_fields", TEXT, nullable=True),
        sa.Column("code_started_at", sa.BigInteger(), nullable=True),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("updated_at", sa.BigInteger(), nullable=False),
        sa.Column("moved", sa.Boolean(), nullable=True),
        sa.Column("deleted", sa.BigInteger(), nullable=False),
        sa.Column("next_at", sa.BigInteger(), nullable=True),
        sa.Column("last_due", sa.BigInteger(), nullable=False),
        sa.Column("wake_at", sa.BigInteger(), nullable=True),
        sa.Column("starved_at", sa.BigInteger(), nullable=True),
        sa.Column("queued", sa.Integer(), nullable=False),
        sa.Column("retrying", sa.Integer(), nullable=False),
        sa.Column("turn", sa.BigInteger(), nullable=False),
        sa.Column("failing_run", sa.BigInteger(), nullable=True),
        sa.Column("failing_shard", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_jobs")),
        sa.UniqueConstraint("app", "name", "deleted", name=op.f("uq_jobs_app_name_deleted")),
        sqlite_autoincrement=True,
        **OPTIONS,
    )
    op.create_index(op.f("ix_jobs_app_id"), "jobs", ["app", "id"], unique=False)
    op.create_index(
        op.f("ix_jobs_expect_success_within"),
        "jobs",
        ["expect_success_within"],
        unique=False,
        postgresql_where=sa.text("expect_success_within IS NOT NULL"),
    )
    op.create_index(
        op.f("ix_jobs_failing_run"),
        "jobs",
        ["failing_run"],
        unique=False,
        postgresql_where=sa.text("failing_run IS NOT NULL"),
    )
    op.create_index(
        op.f("ix_jobs_starved_at"),
        "jobs",
        ["starved_at"],
        unique=False,
        postgresql_where=sa.text("starved_at IS NOT NULL"),
    )
    op.create_index(op.f("ix_jobs_wake_at"), "jobs", ["wake_at"], unique=False)
    op.create_table(
        "locks",
        sa.Column("name", sa.String(length=64), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_locks")),
        **OPTIONS,
    )
    op.create_table(
        "log_copies",
        sa.Column("run_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("due_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", name=op.f("pk_log_copies")),
        **OPTIONS,
    )
    op.create_index(op.f("ix_log_copies_due_at"), "log_copies", ["due_at"], unique=False)
    op.create_table(
        "manual_addresses",
        sa.Column("app", sa.String(length=255), nullable=False),
        sa.Column("address", sa.String(length=255), nullable=False),
        sa.Column("added_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("app", "address", name=op.f("pk_manual_addresses")),
        **OPTIONS,
    )
    op.create_table(
        "metric_marks",
        sa.Column("hour", sa.BigInteger(), nullable=False),
        sa.Column("app", sa.String(length=255), nullable=False),
        sa.Column("state", sa.String(length=16), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("hour", "app", "state", name=op.f("pk_metric_marks")),
        **OPTIONS,
    )
    op.create_table(
        "metric_totals",
        sa.Column("metric", sa.String(length=16), nullable=False),
        sa.Column("app", sa.String(length=255), nullable=False),
        sa.Column("label", sa.String(length=16), nullable=False),
        sa.Column("total", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("metric", "app", "label", name=op.f("pk_metric_totals")),
        **OPTIONS,
    )
    op.create_table(
        "nodes",
        sa.Column("node_id", sa.String(length=32), nullable=False),
        sa.Column("host", sa.String(length=255), nullable=False),
        sa.Column("listen", sa.String(length=255), nullable=False),
        sa.Column("version", sa.String(length=255), nullable=False),
        sa.Column("started_at", sa.BigInteger(), nullable=False),
        sa.Column("seen_at", sa.BigInteger(), nullable=False),
        sa.Column("problem", TEXT, nullable=True),
        sa.PrimaryKeyConstraint("node_id", name=op.f("pk_nodes")),
        **OPTIONS,
    )
    op.create_table(
        "registry_events",
        sa.Column("revision", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("stamp", sa.BigInteger(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("app", sa.String(length=255), nullable=False),
        sa.Column("address", sa.String(length=255), nullable=False),
        sa.Column("reason", sa.String(length=16), nullable=False),
        sa.Column("action", sa.String(length=8), nullable=True),
        sa.Column("member", TEXT, nullable=True),
        sa.PrimaryKeyConstraint("revision", name=op.f("pk_registry_events")),
        **OPTIONS,
    )
    op.create_index(
        op.f("ix_registry_events_app_revision"),
        "registry_events",
        ["app", "revision"],
        unique=False,
    )
    op.create_index(op.f("ix_registry_events_at"), "registry_events", ["at"], unique=False)
    op.create_table(
        "registry_state",
        sa.Column("single", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("stamp", sa.BigInteger(), nullable=False),
        sa.Column("awake_at", sa.BigInteger(), nullable=False),
        sa.Column("grace_until", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("single", name=op.f("pk_registry_state")),
        **OPTIONS,
    )
    op.create_table(
        "run_counts",
        sa.Column("hour", sa.BigInteger(), nullable=False),
        sa.Column("app", sa.String(length=255), nullable=False),
        sa.Column("state", sa.String(length=16), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("hour", "app", "state", name=op.f("pk_run_counts")),
        **OPTIONS,
    )
    op.create_table(
        "run_logs",
        sa.Column("run_id", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("text", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("run_id", "position", name=op.f("pk_run_logs")),
        **OPTIONS,
    )
    op.create_table(
        "run_progress",
        sa.Column("run_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("done", sa.BigInteger(), nullable=False),
        sa.Column("total", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", name=op.f("pk_run_progress")),
        **OPTIONS,
    )
    op.create_table(
        "runs",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("job_id", sa.BigInteger(), nullable=False),
        sa.Column("app", sa.String(length=255), nullable=False),
        sa.Column("fire_key", sa.String(length=40), nullable=False),
        sa.Column("triggered_by", sa.String(length=16), nullable=False),
        sa.Column("scheduled_at", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("due_at", sa.BigInteger(), nullable=False),
        sa.Column("params", TEXT, nullable=False),
        sa.Column("shard", sa.Integer(), nullable=False),
        sa.Column("shard_total", sa.Integer(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.Column("target", sa.String(length=255), nullable=True),
        sa.Column("state", sa.String(length=16), nullable=False),
        sa.Column("message", TEXT, nullable=False),
        sa.Column("address", sa.String(length=255), nullable=True),
        sa.Column("boot", sa.String(length=64), nullable=True),
        sa.Column("claim", sa.BigInteger(), nullable=False),
        sa.Column("started_at", sa.BigInteger(), nullable=True),
        sa.Column("finished_at", sa.BigInteger(), nullable=True),
        sa.Column("deadline", sa.BigInteger(), nullable=True),
        sa.Column("unconfirmed", sa.Boolean(), nullable=False),
        sa.Column("stopping", sa.String(length=16), nullable=True),
        sa.Column("doubt", sa.String(length=16), nullable=True),
        sa.Column("doubted_at", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_runs")),
        sa.UniqueConstraint("fire_key", "job_id", "shard", "attempt", name="uq_runs_fire"),
        sqlite_autoincrement=True,
        **OPTIONS,
    )
    op.create_index(op.f("ix_runs_app_state_id"), "runs", ["app", "state", "id"], unique=False)
    op.create_index(
        op.f("ix_runs_job_id_state_id"), "runs", ["job_id", "state", "id"], unique=False
    )
    if op.get_bind().dialect.name == "postgresql":
        op.create_index(
            "ix_runs_open", "runs", ["job_id"], postgresql_where=sa.text("finished_at IS NULL")
        )
    op.create_index(op.f("ix_runs_state_id"), "runs", ["state", "id"], unique=False)
    op.create_table(
        "scripts",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("job_id", sa.BigInteger(), nullable=False),
        sa.Column("language", sa.String(length=32), nullable=False),
        sa.Column("source", TEXT, nullable=False),
        sa.Column("remark", sa.String(length=255), nullable=False),
        sa.Column("author", sa.String(length=255), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_scripts")),
        sqlite_autoincrement=True,
        **OPTIONS,
    )
    op.create_index(op.f("ix_scripts_job_id"), "scripts", ["job_id"], unique=False)
    op.create_table(
        "secrets",
        sa.Column("name", sa.String(length=64), nullable=False),
        sa.Column("value", sa.String(length=255), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_secrets")),
        **OPTIONS,
    )
    op.create_table(
        "sessions",
        sa.Column("digest", sa.String(length=64), nullable=False),
        sa.Column("user_id", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_sessions")),
        **OPTIONS,
    )
    op.create_index(op.f("ix_sessions_expires_at"), "sessions", ["expires_at"], unique=False)
    op.create_index(op.f("ix_sessions_user_id"), "sessions", ["user_id"], unique=False)
    op.create_table(
        "sign_in_failures",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("name_key", sa.String(length=64), nullable=False),
        sa.Column("origin", sa.String(length=255), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_sign_in_failures")),
        sqlite_autoincrement=True,
        **OPTIONS,
    )
    op.create_index(op.f("ix_sign_in_failures_at"), "sign_in_failures", ["at"], unique=False)
    op.create_index(
        op.f("ix_sign_in_failures_name_key"), "sign_in_failures", ["name_key"], unique=False
    )
    op.create_index(
        op.f("ix_sign_in_failures_origin"), "sign_in_failures", ["origin"], unique=False
    )
    op.create_table(
        "trigger_keys",
        sa.Column("job_id", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.String(length=64), nullable=False),
        sa.Column("runs", TEXT, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("job_id", "digest", name=op.f("pk_trigger_keys")),
        **OPTIONS,
    )
    op.create_index(
        op.f("ix_trigger_keys_created_at"), "trigger_keys", ["created_at"], unique=False
    )
    op.create_table(
        "users",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("name", sa.String(length=255), nullable=False),
        sa.Column("name_key", sa.String(length=64), nullable=False),
        sa.Column("password_hash", sa.String(length=255), nullable=True),
        sa.Column("oidc_key", sa.String(length=64), nullable=True),
        sa.Column("follows_rules", sa.Boolean(), nullable=False),
        sa.Column("is_admin", sa.Boolean(), nullable=False),
        sa.Column("grants", TEXT, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("signed_in_at", sa.BigInteger(), nullable=True),
        sa.Column("signed_in_from", sa.String(length=255), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_users")),
        sa.UniqueConstraint("name_key", name=op.f("uq_users_name_key")),
        sa.UniqueConstraint("oidc_key", name=op.f("uq_users_oidc_key")),
        sqlite_autoincrement=True,
        **OPTIONS,
    )
    op.create_table(
        "watches",
        sa.Column("kind", sa.String(length=16), nullable=False),
        sa.Column("subject", sa.String(length=255), nullable=False),
        sa.Column("since", sa.BigInteger(), nullable=False),
        sa.Column("alerted", TEXT, nullable=False),
        sa.PrimaryKeyConstraint("kind", "subject", name=op.f("pk_watches")),
        **OPTIONS,
    )
