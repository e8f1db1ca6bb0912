"""Writing many rows to SQLite, where a statement for each costs no round trip."""

from collections.abc import Sequence

from sqlalchemy import Connection, Table

from jobroll_admin.db.rows import Rows


def insert(conn: Connection, table: Table, columns: Sequence[str], rows: Rows) -> list[int]:
    names, marks = ", ".join(f'"{name}"' for name in columns), ", ".join("?" * len(columns))
    statement = f"INSERT INTO {table.name} ({names}) VALUES ({marks})"
    conn.exec_driver_sql(statement, list(map(tuple, rows)))
    # There is one writer at a time, so the ids are consecutive.
    last: int = conn.exec_driver_sql("SELECT last_insert_rowid()").scalar_one()
    return list(range(last - len(rows) + 1, last + 1))


def update(conn: Connection, table: Table, columns: Sequence[str], rows: Rows) -> None:
    changes = ", ".join(f'"{name}" = ?' for name in columns)
    conn.exec_driver_sql(
        f"UPDATE {table.name} SET {changes} WHERE id = ?", [(*row[1:], row[0]) for row in rows]
    )
