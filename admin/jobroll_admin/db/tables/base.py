"""What all tables share.

Times are milliseconds since the epoch, by the database's clock, so no time zone setting can bend
them. There are no foreign keys: each would make the database lock a parent row behind our back.
"""

from typing import Any

from sqlalchemy import BigInteger, Column, Integer, MetaData, String, Table, Text
from sqlalchemy.dialects import mysql
from sqlalchemy.schema import SchemaItem

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "pk": "pk_%(table_name)s",
    }
)

Millis = BigInteger()
Name = String(255)
# MySQL's TEXT holds 65,535 bytes, which 22,000 Chinese characters exceed.
LongText = Text().with_variant(mysql.MEDIUMTEXT(), "mysql")


def serial() -> Column[int]:
    # SQLite generates ids only for a column declared as plain INTEGER.
    return Column("id", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True)


def required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def table(name: str, *items: SchemaItem) -> Table:
    """Names are compared exactly, and a deleted row's id is never given out again."""
    has_serial = any(isinstance(c, Column) and c.name == "id" and c.autoincrement for c in items)
    return Table(
        name,
        metadata,
        *items,
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
        sqlite_autoincrement=has_serial,
    )
