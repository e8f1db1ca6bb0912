"""Bringing a database to the current schema, however many nodes try at once."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import URL, Connection, Row, inspect, select, table

from jobroll_admin.db.clock import Clock
from jobroll_admin.db.connect import open_engine
from jobroll_admin.db.database import Database, unavailable_on_failure
from jobroll_admin.db.tables import metadata
from jobroll_admin.db.tables.cluster import SILENT_MS, nodes
from jobroll_admin.errors import Conflict

VERSION_TABLE = "jobroll_version"
# Nodes that use these schemas cannot go on running once the database has been upgraded.
INCOMPATIBLE = ("0001",)
POSTGRESQL_LOCK = 0x6A6F62726F6C6C
# A lock's name has 64 characters at most, and MySQL 9.6 has no MD5.
MYSQL_LOCK = "CONCAT('jobroll:', SHA2(DATABASE(), 224))"


def migrate(url: URL) -> None:
    engine = open_engine(url, unlimited=True)
    try:
        with unavailable_on_failure(), _sqlite_file_lock(url), engine.connect() as conn:
            _require_no_old_node(conn)
            _lock(conn)
            _require_free_table_names(conn)
            command.upgrade(alembic_config(conn), "head")
            conn.commit()
    except CommandError as error:
        raise Conflict(
            f"This database was set up by a newer Jobroll or by another program ({error}). "
            "Upgrade Jobroll, or give it a database of its own."
        ) from None
    finally:
        # Closing the connection is what releases MySQL's lock.
        engine.dispose()


def has_schema(db: Database) -> bool:
    with db.read() as conn:
        return inspect(conn).has_table(VERSION_TABLE)


def alembic_config(conn: Connection) -> Config:
    # A connection, not a URL, because Alembic's options take a % for interpolation.
    config = Config(attributes={"connection": conn, "version_table": VERSION_TABLE})
    config.set_main_option("script_location", str(files("jobroll_migrations")).replace("%", "%%"))
    return config


@contextmanager
def _sqlite_file_lock(url: URL) -> Iterator[None]:
    """Even switching a new SQLite file to WAL fails if another process is doing the same."""
    if url.get_backend_name() == "sqlite":
        with FileLock(f"{url.database}.lock"):
            # It holds tokens. SQLite gives its other files the same mode as this one.
            Path(url.database or "").touch(mode=0o600)
            yield
    else:
        yield


def _require_no_old_node(conn: Connection) -> None:
    """One that has only just been killed looks alive for a few seconds, so this waits that long."""
    deadline = time.monotonic() + SILENT_MS / 1000 + 1
    while alive := _old_nodes(conn):
        if time.monotonic() > deadline:
            raise Conflict(
                f"Jobroll {alive[0].version} is still running on {alive[0].host} "
                f"({alive[0].listen}), and cannot work with this release's database. "
                "Stop every such node, and then start this one again. Nothing has been changed."
            )
        time.sleep(0.2)


def _old_nodes(conn: Connection) -> Sequence[Row[*tuple[Any, ...]]]:
    with conn.begin():
        context = MigrationContext.configure(conn, opts={"version_table": VERSION_TABLE})
        if context.get_current_revision() not in INCOMPATIBLE:
            return []
        clock = Clock()
        clock.sync(conn)
        return conn.execute(select(nodes).where(nodes.c.seen_at > clock.now() - SILENT_MS)).all()


def _require_free_table_names(conn: Connection) -> None:
    """Before the first migration, none of our table names may be in use."""
    existing = set(inspect(conn).get_table_names())
    in_the_way = sorted(existing & metadata.tables.keys())
    if VERSION_TABLE not in existing:
        if in_the_way:
            raise Conflict(
                f"This database already has a table named {in_the_way[0]} that is not Jobroll's. "
                "Give Jobroll a database of its own."
            )
    elif not _has_rows(conn, VERSION_TABLE):
        # MySQL commits each CREATE TABLE, so a first migration that was cut short left these.
        for name in in_the_way:
            if not _has_rows(conn, name):
                metadata.tables[name].drop(conn)


def _has_rows(conn: Connection, name: str) -> bool:
    return conn.scalar(select(1).select_from(table(name)).limit(1)) is not None


def _lock(conn: Connection) -> None:
    """PostgreSQL's ends with the transaction, since behind a pooler the session outlives us."""
    conn.exec_driver_sql(
        {
            "sqlite": "BEGIN IMMEDIATE",
            "postgresql": f"SELECT pg_advisory_xact_lock({POSTGRESQL_LOCK})",
            "mysql": f"SELECT GET_LOCK({MYSQL_LOCK}, 86400)",
        }[conn.dialect.name]
    )
