"""Alert channels, what is waiting to be told to them, and the counters behind /metrics."""

from sqlalchemy import BigInteger, Boolean, Column, Integer, String

from jobroll_admin.db.tables.base import LongText, Millis, Name, required, serial, table

channels = table(
    "channels",
    serial(),
    required("name", Name, unique=True),
    required("url", LongText),
    # Nothing is sent before this: a node is sending, or the last try failed.
    required("held_until", Millis),
    # When it will have its whole allowance of messages again.
    required("rested_at", Millis),
    # Tries that have failed in a row, and why the last one did.
    required("failures", Integer),
    Column("error", LongText),
    Column("sent_at", Millis),
)

# The outbox. The columns are described in alerts.outbox.Alert.
alerts = table(
    "alerts",
    required("channel", Name, primary_key=True),
    required("kind", String(16), primary_key=True),
    required("subject", Name, primary_key=True),
    required("app", Name),
    required("name", Name),
    required("detail", LongText),
    required("path", LongText),
    required("since", Millis),
    required("at", Millis),
    required("count", BigInteger),
    required("over", Boolean),
    required("recoveries", BigInteger),
    required("told_over", Boolean),
    required("quiet_until", Millis),
    Column("due_at", Millis, index=True),
)

# Jobs that expect a success, and apps without executors.
watches = table(
    "watches",
    required("kind", String(16), primary_key=True),
    required("subject", Name, primary_key=True),
    required("since", Millis),
    # The channels that have been alerted, as JSON.
    required("alerted", LongText),
)

# Counters for the whole cluster. They never go down. Only runs.task_starts deletes any.
metric_totals = table(
    "metric_totals",
    required("metric", String(16), primary_key=True),
    required("app", Name, primary_key=True),
    required("label", String(16), primary_key=True),
    required("total", BigInteger),
)

# The newest rows of run_counts, as they were when last added to the totals.
metric_marks = table(
    "metric_marks",
    required("hour", Millis, primary_key=True),
    required("app", Name, primary_key=True),
    required("state", String(16), primary_key=True),
    required("count", BigInteger),
)
