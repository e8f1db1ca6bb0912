"""One statement for a whole set of rows, in the form that each database takes fastest.

Rows are tuples and go to the driver as they are: building a SQLAlchemy parameter for each value
would cost more than the database spends on the row.
"""

from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from typing import Any, cast

from msgspec import json
from sqlalchemy import (
    Boolean,
    ColumnElement,
    Connection,
    Dialect,
    Insert,
    Select,
    Table,
    Text,
    TypeDecorator,
    bindparam,
    func,
    select,
)
from sqlalchemy.dialects import mysql, postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import NullType

from jobroll_admin.db.backends import Rows, backend

Names = tuple[str, ...]
Query = Select[*tuple[Any, ...]]

# This many short rows stay well within MySQL's limit on a packet.
JOINED_ROWS = 500


def among(
    column: ColumnElement[Any], values: Collection[Any] = (), *, name: str | None = None
) -> ColumnElement[bool]:
    """`column IN values` for integers or strings, as one parameter however many there are.

    With a `name`, the values are given each time the statement is executed.
    """
    return _Among(column, bindparam(name, values, type_=_Values())).as_comparison(1, 2)


class _Values(TypeDecorator[Collection[Any]]):
    impl = NullType
    cache_ok = True

    def process_bind_param(self, value: Collection[Any] | None, dialect: Dialect) -> Any:
        return backend(dialect.name).array(tuple(value or ()))


class _Among(FunctionElement[bool]):
    type = Boolean()
    inherit_cache = True


@compiles(_Among)
def _compile_among(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (compiler.process(clause, **options) for clause in element.clauses)
    match compiler.dialect.name:
        case "mysql":
            return f"{column} IN {values}"
        case "postgresql":
            return f"{column} = ANY({values})"
        case _:
            return f"{column} IN (SELECT value FROM json_each({values}))"


def fetch_rows(conn: Connection, query: Query, **values: Any) -> list[tuple[Any, ...]]:
    """For a hot query of integers and text, built once, with `values` for its named parameters."""
    if conn.dialect.name != "mysql":
        return list(map(tuple, conn.execute(query, values).all()))
    # PyMySQL parses each field in Python. As one JSON array, a row costs little more than a field.
    rows = conn.scalars(_as_json(query, joined=False), values).all()
    return _decode_rows(f"[{','.join(rows)}]")


def fetch_short_rows(
    conn: Connection, query: Query, ids: Collection[int], **values: Any
) -> list[tuple[Any, ...]]:
    """As `fetch_rows`, for a query that finds one row of a few kilobytes at most for each id."""
    if conn.dialect.name != "mysql":
        return fetch_rows(conn, query, ids=ids, **values)
    # Joined into one, the rows cost less still. Rising ids keep any locks in order.
    in_order, joined = sorted(ids), _as_json(query, joined=True)
    parts = (in_order[start : start + JOINED_ROWS] for start in range(0, len(ids), JOINED_ROWS))
    found = (conn.scalar(joined, {"ids": part, **values}) for part in parts)
    return _decode_rows(f"[{','.join(filter(None, found))}]")


def fetch_ids(conn: Connection, query: Select[int], **values: Any) -> list[int]:
    """As `fetch_rows`, for a query of one integer column with a LIMIT."""
    if conn.dialect.name != "mysql":
        return list(conn.scalars(query, values))
    return _decode_ids(f"[{conn.scalar(_as_list(query), values) or ''}]")


@lru_cache(maxsize=8)
def _as_list(query: Select[int]) -> Select[str]:
    return select(func.group_concat(query.subquery().c[0], type_=Text))


@lru_cache(maxsize=32)
def _as_json(query: Query, joined: bool) -> Select[str]:
    row = func.json_array(*query.selected_columns, type_=Text)
    if joined:
        return query.with_only_columns(func.group_concat(row, type_=Text)).order_by(None)
    return query.with_only_columns(row)


_decode_rows = json.Decoder(list[tuple[Any, ...]]).decode
_decode_ids = json.Decoder(list[int]).decode


def insert_rows(conn: Connection, table: Table, columns: Sequence[str], rows: Rows) -> list[int]:
    """Insert into a table with a generated `id`, and return the ids in the order of the rows."""
    return backend(conn.dialect.name).insert(conn, table, columns, rows) if rows else []


def update_rows(conn: Connection, table: Table, columns: Sequence[str], rows: Rows) -> None:
    """Each row holds an id, then the new values of `columns`."""
    if rows:
        backend(conn.dialect.name).update(conn, table, columns, rows)


def upsert(
    conn: Connection,
    table: Table,
    rows: Sequence[dict[str, Any]],
    *,
    key: Sequence[str] = (),
    replace: Sequence[str] = (),
    add: Sequence[str] = (),
) -> None:
    """Insert rows. Where `key` (by default the primary key) exists, `replace` or `add` to columns.

    With neither, an existing row is left as it is.
    """
    if not rows:
        return
    key = key or table.primary_key.columns.keys()
    # Two transactions that lock their rows in the same order cannot deadlock.
    rows = sorted(rows, key=lambda row: [row[name] for name in key])
    conn.execute(_upsert(conn.dialect.name, table, tuple(key), tuple(replace), tuple(add)), rows)


@cache
def _upsert(database: str, table: Table, key: Names, replace: Names, add: Names) -> Insert:
    dialect: Any = {"mysql": mysql, "postgresql": postgresql, "sqlite": sqlite}[database]
    insert = dialect.insert(table)
    new = insert.inserted if dialect is mysql else insert.excluded
    changes = {name: new[name] for name in replace}
    changes |= {name: table.c[name] + new[name] for name in add}
    if dialect is mysql:
        statement = insert.on_duplicate_key_update(changes or {key[0]: new[key[0]]})
    elif changes:
        statement = insert.on_conflict_do_update(index_elements=key, set_=changes)
    else:
        statement = insert.on_conflict_do_nothing(index_elements=key)
    return cast(Insert, statement)
