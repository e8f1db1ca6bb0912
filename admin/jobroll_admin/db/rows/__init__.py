"""Inserting and updating many rows, with a module for each database."""

from collections.abc import Sequence
from typing import Any, Protocol

from sqlalchemy import Connection, Table

Rows = Sequence[Sequence[Any]]


class Writer(Protocol):
    def insert(
        self, conn: Connection, table: Table, columns: Sequence[str], rows: Rows
    ) -> list[int]: ...

    def update(
        self, conn: Connection, table: Table, columns: Sequence[str], rows: Rows
    ) -> None: ...
