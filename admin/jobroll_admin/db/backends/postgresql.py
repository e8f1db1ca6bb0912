"""PostgreSQL, through psycopg. Many rows travel as one JSON document that the statement unpacks."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeVar

import psycopg
from msgspec import json
from psycopg.abc import PQGen
from psycopg.pq import TransactionStatus
from sqlalchemy import Connection, Table

from jobroll_admin.db.backends import Rows

T = TypeVar("T")
# A cast to VARCHAR(n) would cut a long value short, where storing it is an error.
TYPES = {int: "bigint", bool: "boolean", str: "text"}


class TimedConnection(psycopg.Connection):
    """Limits the wait for a reply. TCP's keepalives miss a peer that acknowledges but is stuck."""

    reply_seconds: float | None = None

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
