"""Apps, their executors, and the record of changes to them."""

from sqlalchemy import BigInteger, Column, Index, Integer, String, UniqueConstraint

from jobroll_admin.db.tables.base import LongText, Millis, Name, required, serial, table

apps = table(
    "apps",
    serial(),
    required("name", Name, unique=True),
    Column("title", Name),
    Column("access_token", Name),
    required("created_at", Millis),
)

job_registry = table(
    "job_registry",
    serial(),
    required("registry_group", String(50)),
    required("registry_key", Name),
    required("registry_value", Name),
    required("update_time", Millis),
    required("joined_at", Millis),
    # Boot id, handlers and metadata, as JSON.
    required("details", LongText),
    # A hash of key, value and details: a heartbeat that matches it changes only `update_time`.
    required("fingerprint", String(32), unique=True),
    # The run ids in a Jobroll executor's last heartbeat, as JSON.
    Column("runs", LongText),
    UniqueConstraint("registry_key", "registry_value", "registry_group", name="uq_job_registry"),
)

# Executors that left or expired. `boot` is empty for those that have none.
departures = table(
    "departures",
    required("app", Name, primary_key=True),
    required("address", Name, primary_key=True),
    required("boot", String(64), primary_key=True),
    required("reason", String(16)),
    required("last_seen", Millis),
    Column("runs", LongText),
)

# The jobs in each Jobroll executor's code, as JSON. Executors with the same code share a digest.
declarations = table(
    "declarations",
    required("app", Name, primary_key=True),
    required("address", Name, primary_key=True),
    required("boot", String(64), primary_key=True),
    required("program", Name),
    required("started_at", Millis),
    required("digest", String(32)),
    required("jobs", LongText),
)

drains = table(
    "drains",
    required("app", Name, primary_key=True),
    required("address", Name, primary_key=True),
)

manual_addresses = table(
    "manual_addresses",
    required("app", Name, primary_key=True),
    required("address", Name, primary_key=True),
    required("added_at", Millis),
    # The other spelling under which its executor registers, if there is one.
    Column("same_as", Name),
)

# One row. Every change of membership locks it first, so revisions become visible in order.
registry_state = table(
    "registry_state",
    required("single", Integer, primary_key=True, autoincrement=False),
    required("revision", BigInteger),
    # Random for each change: a restored backup reuses revision numbers, but not stamps.
    required("stamp", BigInteger),
    required("awake_at", Millis),
    required("grace_until", Millis),
    # The database server that took the last write. It is described in db.failover.
    Column("server_id", BigInteger),
)

registry_events = table(
    "registry_events",
    required("revision", BigInteger, primary_key=True, autoincrement=False),
    required("stamp", BigInteger),
    required("at", Millis, index=True),
    required("app", Name),
    required("address", Name),
    required("reason", String(16)),
    # What discovery's followers see: add, update, remove, or nothing.
    Column("action", String(8)),
    # The member afterwards, as JSON, unless it is gone.
    Column("member", LongText),
    Index(None, "app", "revision"),
)
