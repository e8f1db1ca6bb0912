"""PostgreSQL, through psycopg. Many rows travel as one JSON document that the statement unpacks."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeVar

import psycopg
from msgspec import json
from psycopg import IsolationLevel, generators
from psycopg.abc import PQGen
from psycopg.pq import ExecStatus, TransactionStatus
from sqlalchemy import Connection, Table

from jobroll_admin.db.backends import Rows

T = TypeVar("T")
# A cast to VARCHAR(n) would cut a long value short, where storing it is an error.
TYPES = {int: "bigint", bool: "boolean", str: "text"}
BEGIN = {None: b"BEGIN"} | {
    level: f"BEGIN ISOLATION LEVEL {level.name.replace('_', ' ')}".encode()
    for level in IsolationLevel
}


class TransactionalConnection(psycopg.Connection):
    """Applies our settings to each transaction, and limits the wait for a reply.

    Behind a pooler, a setting for the session would miss our next transaction and reach someone
    else's. The time limit is for a server that is stuck but still answers TCP's keepalives.
    """

    reply_seconds: float | None = None
    local_settings = b""
    """SET LOCAL statements, each after a semicolon."""

    def cursor(self, *arguments: Any, **options: Any) -> Any:
        """Psycopg would send BEGIN by itself. Sent here, the settings share its round trip."""
        if self.pgconn.transaction_status == TransactionStatus.IDLE and not self.autocommit:
            with self.lock:
                self.pgconn.send_query(BEGIN[self.isolation_level] + self.local_settings)
                last = self.wait(generators.execute(self.pgconn))[-1]
            if last.status != ExecStatus.COMMAND_OK:
                raise psycopg.OperationalError(last.get_error_message())
        return super().cursor(*arguments, **options)

    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        try:
            return super().wait(gen, interval, self.reply_seconds if timeout is None else timeout)
        except psycopg.OperationalError:
            if self.pgconn.transaction_status == TransactionStatus.ACTIVE:
                self.close()
            raise


def insert(conn: Connection, table: Table, columns: Sequence[str], rows: Rows) -> list[int]:
    names = ", ".join(f'"{name}"' for name in columns)
    statement = f"INSERT INTO {table.name} ({names}) {_unpacked(table, *columns)} RETURNING id"
    return sorted(conn.exec_driver_sql(statement, (json.encode(rows).decode(),)).scalars())


def update(conn: Connection, table: Table, columns: Sequence[str], rows: Rows) -> None:
    changes = ", ".join(f'"{name}" = new."{name}"' for name in columns)
    # The second condition tells the planner to use the primary key.
    conn.exec_driver_sql(
        f"UPDATE {table.name} old SET {changes} FROM ({_unpacked(table, 'id', *columns)}) new "
        "WHERE old.id = new.id AND old.id = ANY(%s)",
        (json.encode(rows).decode(), array([row[0] for row in rows])),
    )


def array(values: Sequence[Any]) -> str | list[Any]:
    if values and isinstance(values[0], int):
        # An untyped literal takes the column's type, and skips the driver's loop over the list.
        return f"{{{json.encode(values).decode()[1:-1]}}}"
    return list(values)


@lru_cache(maxsize=256)
def _unpacked(table: Table, *columns: str) -> str:
    """A SELECT that yields the document's rows in order."""
    fields = ", ".join(
        f'CAST(row ->> {index} AS {TYPES[table.c[name].type.python_type]}) AS "{name}"'
        for index, name in enumerate(columns)
    )
    return f"SELECT {fields} FROM jsonb_array_elements(CAST(%s AS jsonb)) AS rows (row)"
