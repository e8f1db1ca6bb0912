"""What each database does its own way, with a module for each."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any, Protocol, cast

from sqlalchemy import Connection, Table

Rows = Sequence[Sequence[Any]]


class Backend(Protocol):
    def insert(
        self, conn: Connection, table: Table, columns: Sequence[str], rows: Rows
    ) -> list[int]: ...

    def update(
        self, conn: Connection, table: Table, columns: Sequence[str], rows: Rows
    ) -> None: ...

    def array(self, values: Sequence[Any]) -> Any:
        """The values as one parameter of a statement."""


@cache
def backend(name: str) -> Backend:
    """Imported on first use, because a server's driver may not be installed."""
    return cast(Backend, import_module(f"{__name__}.{name}"))
