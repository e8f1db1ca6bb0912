"""Moving the ids that a table gives out."""

import re

from sqlalchemy import Connection, TableClause, func, select, text


def start_ids_at(conn: Connection, table: TableClause, first: int) -> None:
    """Give out no id below `first` from now on. On MySQL this commits the transaction."""
    if (conn.scalar(select(func.max(table.c.id))) or 0) >= first:
        return
    values = {"name": table.name, "last": first - 1}
    match conn.dialect.name:
        case "postgresql":
            sequence = "pg_get_serial_sequence(:name, 'id')"
            move = f"SELECT setval({sequence}, :last) WHERE nextval({sequence}) < :last"
            conn.execute(text(move), values)
        case "mysql":
            if next_mysql_id(conn, table.name) < first:
                conn.exec_driver_sql(f"ALTER TABLE {table.name} AUTO_INCREMENT = {first:d}")
        case _:
            move = "UPDATE sqlite_sequence SET seq = max(seq, :last) WHERE name = :name"
            if not conn.execute(text(move), values).rowcount:
                conn.execute(text("INSERT INTO sqlite_sequence VALUES (:name, :last)"), values)


def next_id(conn: Connection, table_name: str) -> int:
    """No id from this one on has been given out, even to a row that has since been deleted."""
    match conn.dialect.name:
        case "postgresql":
            query = "SELECT nextval(pg_get_serial_sequence(:name, 'id'))"
        case "mysql":
            return next_mysql_id(conn, table_name)
        case _:
            query = "SELECT seq + 1 FROM sqlite_sequence WHERE name = :name"
    return int(conn.scalar(text(query), {"name": table_name}) or 1)


def next_mysql_id(conn: Connection, table_name: str) -> int:
    # MySQL 8 answers from a day-old cache in information_schema.
    found = re.search(r"\) ENGINE=.*\bAUTO_INCREMENT=(\d+)", mysql_definition(conn, table_name))
    return int(found[1]) if found else 1


def mysql_definition(conn: Connection, table_name: str) -> str:
    return str(conn.exec_driver_sql(f"SHOW CREATE TABLE {table_name}").one()[1])
