"""Keeping new runs off the ids that a database has forgotten giving out.

A backup, or a replica that was behind, lacks the latest runs. Executors may still report those,
and some give nothing but the id, so a new run with the same id would get the result.
"""

import time

from sqlalchemy import BigInteger, Connection, func, literal_column, select, update

from jobroll_admin.db.sequences import start_ids_at
from jobroll_admin.db.tables.registry import registry_state
from jobroll_admin.db.tables.runs import runs

RUN_ID_GAP = 1_000_000_000
# More than any cluster records, so that going back to the same state again reuses no id either.
IDS_PER_MS = 100
# Behind a pooler a connection can outlive its server. No failover is as quick as this.
CHECK_SECONDS = 0.25
# PostgreSQL's timeline would tell a restart from a promotion, but not every host lets it be read.
SERVER_ID = {
    "postgresql": "CAST(extract(epoch FROM pg_postmaster_start_time()) * 1000000 AS BIGINT)",
    "mysql": "@@global.server_id",
}
SERVERS = {
    dialect: select(registry_state.c.server_id, literal_column(expression, BigInteger))
    for dialect, expression in SERVER_ID.items()
}


def skip_forgotten_ids(conn: Connection, now: int) -> None:
    last_id = conn.scalar(select(func.max(runs.c.id))) or 0
    known_until = conn.scalar(select(registry_state.c.awake_at)) or now
    start_ids_at(conn, runs, last_id + RUN_ID_GAP + IDS_PER_MS * max(now - known_until, 0))


def notice_failover(conn: Connection, now: int) -> None:
    """Call before a write. If another server took the last one, this skips ids and commits."""
    query, asked_at = SERVERS.get(conn.dialect.name), time.monotonic()
    if query is None or asked_at < conn.info.get("check_server_at", 0):
        return
    if (servers := conn.execute(query).first()) and servers[0] != servers[1]:
        stored, current = conn.execute(query.with_for_update()).one()
        if stored and stored != current:
            skip_forgotten_ids(conn, now)
        conn.execute(update(registry_state).values(server_id=current))
        conn.commit()
    conn.info["check_server_at"] = asked_at + CHECK_SECONDS
