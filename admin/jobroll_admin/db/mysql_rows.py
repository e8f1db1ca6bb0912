"""Writing many rows to MySQL, which takes no array: their values go into the statement itself."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import json
from sqlalchemy import Connection, Table

Rows = Sequence[Sequence[Any]]

# MySQL refuses a statement over max_allowed_packet: 16 MB by default on MariaDB.
PART_CHARACTERS = 2_000_000
# MySQL tries the arms of a CASE one by one, so the cost of each row grows with their number.
PART_ROWS = 500
AS_IS = {"no_parameters": True}


def parts(rows: Rows) -> Iterator[Rows]:
    if len(rows) > 1 and (len(rows) > PART_ROWS or len(json.encode(rows)) > PART_CHARACTERS):
        middle = len(rows) // 2
        yield from parts(rows[:middle])
        yield from parts(rows[middle:])
    else:
        yield rows


def insert(conn: Connection, head: str, rows: Rows) -> range:
    if "id_step" not in conn.info:
        conn.info["id_step"] = conn.exec_driver_sql("SELECT @@auto_increment_increment").scalar()
    step = conn.info["id_step"]
    columns = [_literals(conn, column) for column in zip(*rows, strict=True)]
    values = "),(".join(map(",".join, zip(*columns, strict=True)))
    # One statement whose number of rows is known beforehand gets ids without gaps, in every
    # auto-increment lock mode.
    first = conn.exec_driver_sql(f"{head} VALUES ({values})", execution_options=AS_IS).lastrowid
    return range(first, first + step * len(rows), step)


def update(conn: Connection, table: Table, names: list[str], rows: Rows) -> None:
    ids, *columns = (_literals(conn, column) for column in zip(*rows, strict=True))
    changes = []
    for name, column in zip(names, columns, strict=True):
        if len(set(column)) == 1:
            changes.append(f"{name} = {column[0]}")
        else:
            arms = " WHEN ".join(map(" THEN ".join, zip(ids, column, strict=True)))
            changes.append(f"{name} = CASE id WHEN {arms} END")
    conn.exec_driver_sql(
        f"UPDATE {table.name} FORCE INDEX (PRIMARY) SET {', '.join(changes)} "
        f"WHERE id IN ({','.join(ids)})",
        execution_options=AS_IS,
    )


def _literals(conn: Connection, values: Sequence[Any]) -> list[str]:
    """PyMySQL always writes values into the statement. Here it escapes each distinct one once."""
    driver: Any = conn.connection.driver_connection
    literals = {
        value: str(value) if type(value) is int else driver.escape(value) for value in set(values)
    }
    return list(map(literals.__getitem__, values))
