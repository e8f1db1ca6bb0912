"""Steering each database's planner to the index that a query was written for."""

from collections.abc import Callable, Collection
from typing import Any

from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Select,
    Table,
    func,
    literal,
    literal_column,
    select,
    true,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


def on_postgresql(
    condition: ColumnElement[bool], *, otherwise: ColumnElement[bool]
) -> ColumnElement[bool]:
    """Two ways to say one thing, for databases that have different indexes."""
    return _Choice(condition, otherwise)


class _Choice(FunctionElement[bool]):
    inherit_cache = True


@compiles(_Choice)
def _compile_choice(element: _Choice, compiler: SQLCompiler, **options: Any) -> str:
    condition, otherwise = element.clauses
    chosen = condition if compiler.dialect.name == "postgresql" else otherwise
    return compiler.process(chosen, **options)


def force_index(table: Table, index: str = "PRIMARY") -> tuple[Table, str, str]:
    """Arguments for `with_hint`.

    MySQL's statistics lag behind a table that grows fast, and it then reads the whole of it.
    """
    return table, f"FORCE INDEX ({index})", "mysql"


def for_each(
    column: ColumnElement[Any],
    values: Collection[Any],
    build: Callable[[ColumnElement[bool]], Select[*tuple[Any, ...]]],
) -> Select[*tuple[Any, ...]]:
    """For PostgreSQL: the rows of `build(column == value)` for each value, in one statement.

    It takes longer to plan a short query than to run it, and this is planned once.
    """
    each = func.unnest(literal(list(values), ARRAY(column.type)))
    table = each.table_valued("value").render_derived("given")
    found = build(column == literal_column("given.value")).lateral()
    return select(found).select_from(table.join(found, true()))


def unindexed(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """The same value, in a form that keeps the planner from choosing an index for it."""
    return func.coalesce(column, column)


def hidden_from_planner(value: ColumnElement[Any]) -> ColumnElement[Any]:
    """The same value, in a form that PostgreSQL plans for as it would for an average one.

    For a common value it walks the primary key, sure of an early match, however far off that is.
    """
    return select(value).scalar_subquery()
