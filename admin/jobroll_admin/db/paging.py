"""Lists, newest first, one page at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy import Row, Select

from jobroll_admin.db.database import Database

T = TypeVar("T")

DEFAULT_LIMIT = 100
MAX_LIMIT = 1000


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next: int | None
    """The cursor of the next page, if there is one."""


@dataclass(frozen=True)
class CountedPage(Page[T]):
    total: int
    """Of all pages."""


def page_of(found: Sequence[T], limit: int, cursor_of: Callable[[T], int]) -> Page[T]:
    """`found` is from a query for one more than `limit`, which tells whether a page follows."""
    items = list(found[:limit])
    return Page(items, cursor_of(items[-1]) if len(found) > limit else None)


def read_page(
    db: Database,
    query: Select[*tuple[Any, ...]],
    make: Callable[[Row[*tuple[Any, ...]]], T],
    cursor: int | None,
    limit: int,
) -> Page[T]:
    """By the query's `id` column, highest first."""
    id = query.selected_columns.id
    if cursor is not None:
        query = query.where(id < cursor)
    with db.read() as conn:
        rows = conn.execute(query.order_by(id.desc()).limit(limit + 1)).all()
    page = page_of(rows, limit, lambda row: row.id)
    return Page(list(map(make, page.items)), page.next)
