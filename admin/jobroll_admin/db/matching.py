"""Finding part of a text in any letter case, with the same result on every database."""

from typing import Any

from sqlalchemy import ColumnElement, func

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
