"""What nodes share besides work: who is up, generated secrets, and who did what."""

from sqlalchemy import BigInteger, Column, Index, String

from jobroll_admin.db.tables.base import LongText, Millis, Name, required, serial, table

# A node that has not checked in for this long counts as stopped.
SILENT_MS = 5000

nodes = table(
    "nodes",
    required("node_id", String(32), primary_key=True),
    required("host", Name),
    required("listen", Name),
    required("version", Name),
    required("started_at", Millis),
    required("seen_at", Millis),
    # Why its engine is not working, if it is not.
    Column("problem", LongText),
)

secrets = table(
    "secrets",
    required("name", String(64), primary_key=True),
    required("value", Name),
)

# A row for each kind of work that the whole cluster does one at a time.
locks = table("locks", required("name", String(64), primary_key=True))

audit = table(
    "audit",
    serial(),
    required("at", Millis, index=True),
    required("actor", Name),
    required("action", String(32)),
    required("subject", Name),
    Column("app", Name),
    Column("job_id", BigInteger),
    required("detail", LongText),
    Index(None, "job_id", "id"),
)
