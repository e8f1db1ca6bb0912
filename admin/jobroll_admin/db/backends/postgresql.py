"""PostgreSQL, through psycopg. Many rows travel as a JSON list for each column that varies."""

from collections.abc import Mapping, Sequence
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
Names = tuple[str, ...]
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
    shared, varying = _split(columns, rows)
    statement = _insert(table, tuple(shared), tuple(varying))
    source = _documents(varying) if varying else (len(rows),)
    values = *shared.values(), *source
    return sorted(conn.exec_driver_sql(statement, values).scalars().all())


def update(conn: Connection, table: Table, columns: Sequence[str], rows: Rows) -> None:
    shared, varying = _split(("id", *columns), rows)
    ids = varying.pop("id", None) or [shared.pop("id")]
    statement = _update(table, tuple(shared), tuple(varying))
    documents = _documents({"id": ids, **varying}) if varying else []
    conn.exec_driver_sql(statement, (*shared.values(), *documents, array(ids)))


def array(values: Sequence[Any]) -> str | list[Any]:
    if values and isinstance(values[0], int):
        # An untyped literal takes the column's type, and skips the driver's loop over the list.
        return f"{{{json.encode(values).decode()[1:-1]}}}"
    return list(values)


def _split(columns: Sequence[str], rows: Rows) -> tuple[dict[str, Any], dict[str, Sequence[Any]]]:
    """The one value of each column in which all rows agree, and the values of each other one."""
    shared = {}
    varying: dict[str, Sequence[Any]] = {}
    for name, values in zip(columns, zip(*rows, strict=True), strict=True):
        if values.count(values[0]) == len(values):
            shared[name] = values[0]
        else:
            varying[name] = values
    return shared, varying


def _documents(varying: Mapping[str, Sequence[Any]]) -> list[str]:
    return [json.encode(values).decode() for values in varying.values()]


@lru_cache(maxsize=1024)
def _insert(table: Table, shared: Names, varying: Names) -> str:
    names = ", ".join(f'"{name}"' for name in (*shared, *varying))
    values = ", ".join(_values(table, shared, varying))
    source = _unpacked(varying) if varying else "generate_series(1, %s)"
    return f"INSERT INTO {table.name} ({names}) SELECT {values} FROM {source} RETURNING id"


@lru_cache(maxsize=1024)
def _update(table: Table, shared: Names, varying: Names) -> str:
    pairs = zip((*shared, *varying), _values(table, shared, varying), strict=True)
    statement = f"UPDATE {table.name} old SET " + ", ".join(f'"{n}" = {v}' for n, v in pairs)
    if not varying:
        return f"{statement} WHERE old.id = ANY(%s)"
    # The second condition tells the planner to use the primary key.
    return (
        f"{statement} FROM {_unpacked(('id', *varying))} "
        "WHERE old.id = CAST(new.id AS bigint) AND old.id = ANY(%s)"
    )


def _values(table: Table, shared: Names, varying: Names) -> list[str]:
    sources = dict.fromkeys(shared, "%s") | {name: f'new."{name}"' for name in varying}
    return [f"CAST({s} AS {TYPES[table.c[name].type.python_type]})" for name, s in sources.items()]


def _unpacked(columns: Names) -> str:
    """Rows from one JSON list for each column, in order."""
    lists = ", ".join(["json_array_elements_text(CAST(%s AS json))"] * len(columns))
    names = ", ".join(f'"{name}"' for name in columns)
    return f"ROWS FROM ({lists}) AS new ({names})"
