"""MySQL and MariaDB, through PyMySQL. They take no arrays, so values go into the statement."""

from collections.abc import Iterator, Sequence
from ssl import SSLContext
from typing import Any

import pymysql  # type: ignore[import-untyped]
from msgspec import json
from pymysql.converters import conversions  # type: ignore[import-untyped]
from sqlalchemy import Connection, Table

from jobroll_admin.db.backends import Rows

_contexts: dict[str, SSLContext] = {}
# MySQL refuses a statement over max_allowed_packet: 16 MB by default on MariaDB.
PART_CHARACTERS = 2_000_000
# MySQL tries the arms of a CASE one by one, so the cost of each row grows with their number.
PART_ROWS = 500
AS_IS = {"no_parameters": True}


class _Integers(tuple[int, ...]):
    """PyMySQL would escape a plain tuple's items one by one, in Python."""

    def literal(self, *_: object) -> str:
        return f"({json.encode(tuple(self)).decode()[1:-1]})"


class SharingConnection(pymysql.Connection):  # type: ignore[misc]
    """PyMySQL loads every CA certificate anew for each connection, whether it uses TLS or not.

    A failed attempt keeps them until the collector runs, so an outage would eat memory.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(conv=conversions | {_Integers: _Integers.literal}, **options)

    def _create_ssl_ctx(self, options: Any) -> SSLContext:
        if (key := repr(options)) not in _contexts:
            _contexts[key] = super()._create_ssl_ctx(options)
        return _contexts[key]


def insert(conn: Connection, table: Table, columns: Sequence[str], rows: Rows) -> list[int]:
    if "id_step" not in conn.info:
        conn.info["id_step"] = conn.exec_driver_sql("SELECT @@auto_increment_increment").scalar()
    step = conn.info["id_step"]
    names = ", ".join(f"`{name}`" for name in columns)
    ids: list[int] = []
    for part in _parts(rows):
        values = "),(".join(map(",".join, zip(*_literals(conn, part), strict=True)))
        statement = f"INSERT INTO {table.name} ({names}) VALUES ({values})"
        # One statement whose number of rows is known beforehand gets ids without gaps, in every
        # auto-increment lock mode.
        first = conn.exec_driver_sql(statement, execution_options=AS_IS).lastrowid
        ids += range(first, first + step * len(part), step)
    return ids


def update(conn: Connection, table: Table, columns: Sequence[str], rows: Rows) -> None:
    for part in _parts(rows):
        ids, *others = _literals(conn, part)
        changes = []
        for name, values in zip(columns, others, strict=True):
            if len(set(values)) == 1:
                changes.append(f"`{name}` = {values[0]}")
            else:
                arms = " WHEN ".join(map(" THEN ".join, zip(ids, values, strict=True)))
                changes.append(f"`{name}` = CASE id WHEN {arms} END")
        conn.exec_driver_sql(
            f"UPDATE {table.name} FORCE INDEX (PRIMARY) SET {', '.join(changes)} "
            f"WHERE id IN ({','.join(ids)})",
            execution_options=AS_IS,
        )


def array(values: Sequence[Any]) -> Sequence[Any]:
    if values and isinstance(values[0], int):
        return _Integers(values)
    return values or (None,)


def _parts(rows: Rows) -> Iterator[Rows]:
    if len(rows) > 1 and (len(rows) > PART_ROWS or len(json.encode(rows)) > PART_CHARACTERS):
        middle = len(rows) // 2
        yield from _parts(rows[:middle])
        yield from _parts(rows[middle:])
    else:
        yield rows


def _literals(conn: Connection, rows: Rows) -> list[list[str]]:
    """By column. PyMySQL always writes values into the statement; this escapes each only once."""
    driver: Any = conn.connection.driver_connection
    literals = {
        value: str(value) if type(value) is int else driver.escape(value)
        for value in set().union(*rows)
    }
    return [list(map(literals.__getitem__, column)) for column in zip(*rows, strict=True)]
