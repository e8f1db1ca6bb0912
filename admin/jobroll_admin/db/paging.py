"""Lists, newest first, one page at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

DEFAULT_LIMIT = 100
MAX_LIMIT = 1000


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    next: int | None
    """The cursor of the next page, if there is one."""


def page_of(found: Sequence[T], limit: int, cursor_of: Callable[[T], int]) -> Page[T]:
    """`found` is from a query for one more than `limit`, which tells whether a page follows."""
    items = list(found[:limit])
    return Page(items, cursor_of(items[-1]) if len(found) > limit else None)
