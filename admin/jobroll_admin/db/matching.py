"""Looking inside text and JSON, with the same result on every database."""

from typing import Any

from sqlalchemy import JSON, ColumnElement, Connection, cast, func, type_coerce

# Each one nests the query a level deeper, and SQLite's parser has a limit.
MOST_LETTERS = 20


def contains(column: ColumnElement[Any], part: str) -> ColumnElement[bool]:
    """SQLite lowers only ASCII, as PostgreSQL may. So the query lowers the other letters itself."""
    part = part.lower()
    letters = [each for each in dict.fromkeys(part) if not each.isascii() and each.islower()]
    for letter in letters[:MOST_LETTERS]:
        if len(letter.upper()) == 1:
            column = func.replace(column, letter.upper(), letter)
    return column.icontains(part, autoescape=True)


def json_text(conn: Connection, column: ColumnElement[Any], *path: int | str) -> ColumnElement[str]:
    """A value inside a text column that holds JSON."""
    # Only PostgreSQL will not read text as JSON without a cast, and MariaDB has no such cast.
    as_json = cast if conn.dialect.name == "postgresql" else type_coerce
    value: ColumnElement[str] = as_json(column, JSON)[path].as_string()
    return value
