"""Opening each kind of database with the settings that our promises rely on."""

import math
import re
import sqlite3
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, InvalidatePoolError
from sqlalchemy.pool import ConnectionPoolEntry

from jobroll_admin.db.backends.sqlite import LockingConnection
from jobroll_admin.db.url_options import check_sqlite_options, mysql_options, postgresql_options
from jobroll_admin.errors import Invalid

DRIVERS = {
    "sqlite": "sqlite+pysqlite",
    "postgresql": "postgresql+psycopg",
    "postgres": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}
SEVERAL_HOSTS = re.compile(r"(postgres[^:]*://(?:[^/]*@)?)([^/@]*,[^/@]*)(/[^?]*)\??(.*)", re.I)
CONNECT_SECONDS = 5
LOCK_SECONDS = 5
# The server ends a transaction idle for this long, so that a frozen node gives up its locks.
IDLE_SECONDS = 10
# A connection whose peer has vanished without a word is given up after this long.
SILENCE_SECONDS = 30
# A connection that was used this recently is not pinged before its next use.
FRESH_SECONDS = 0.5
# PostgreSQL's and MySQL's errors for a write to a read-only server.
READ_ONLY = {"25006", 1290, 1792}
# MySQL and MariaDB have SKIP LOCKED from these versions on, and SQLite has upserts.
OLDEST = {"PostgreSQL": (12,), "MySQL": (8, 0, 1), "MariaDB": (10, 6), "SQLite": (3, 24)}
POSTGRESQL_SETTINGS = {
    "lock_timeout": f"{LOCK_SECONDS}s",
    "idle_in_transaction_session_timeout": f"{IDLE_SECONDS}s",
    "jit": "off",
    # Each run leaves dead entries among the open ones. A plain index scan marks them to be
    # skipped, where a bitmap scan visits them every time until the next vacuum.
    "enable_bitmapscan": "off",
    # The rows that a batch names are recent and cached. Priced as reads from a spinning disk, a
    # thousand of them look more expensive than the whole table.
    "random_page_cost": "1",
}


def parse_url(text: str) -> URL:
    try:
        url = make_url(_hosts_as_options(text.strip().removeprefix("jdbc:")))
        url = url.set(drivername=DRIVERS[url.get_backend_name().lower()])
    except (ArgumentError, KeyError, ValueError):
        raise Invalid(
            "database_url must look like postgresql://user:password@host/name, "
            "mysql://user:password@host/name or sqlite:///path."
        ) from None
    if url.database in (None, "", ":memory:"):
        raise Invalid("database_url must end in the name of a database, or of a file for SQLite.")
    # Java's URLs carry these two as options.
    login = {name: url.normalized_query.get(name, [None])[-1] for name in ("user", "password")}
    return url.set(username=login["user"], password=login["password"]).difference_update_query(
        login
    )


def _hosts_as_options(text: str) -> str:
    """libpq lists servers with commas, and SQLAlchemy takes them only as options."""
    if not (found := SEVERAL_HOSTS.fullmatch(text)):
        return text
    start, hosts, path, query = found.groups()
    servers = [urlsplit(f"//{host}") for host in hosts.split(",")]
    names = ",".join(server.hostname or "" for server in servers)
    ports = ",".join(str(server.port or 5432) for server in servers)
    return f"{start}{path}?host={names}&port={ports}" + (f"&{query}" if query else "")


def open_engine(url: URL, *, unlimited: bool = False) -> Engine:
    """`unlimited` lifts the time limits, for migrations."""
    opener = {"sqlite": _sqlite, "postgresql": _postgresql, "mysql": _mysql}
    engine = opener[url.get_backend_name()](url, unlimited)
    event.listen(engine, "handle_error", _disconnect_if_read_only)
    if url.get_backend_name() != "sqlite":
        _ping_after_idling(engine)
    return engine


def error_codes(error: BaseException | None) -> set[object]:
    """PostgreSQL's SQLSTATE and MySQL's number, whichever the driver gives."""
    return {getattr(error, "sqlstate", None), *(error.args[:1] if error else ())}


def _disconnect_if_read_only(failure: ExceptionContext) -> None:
    """After a failover, only new connections reach the server that takes writes."""
    if error_codes(failure.original_exception) & READ_ONLY:
        failure.is_disconnect = True


def _ping_after_idling(engine: Engine) -> None:
    """Like `pool_pre_ping`, but without the round trip for a connection that was just used."""

    @event.listens_for(engine, "checkin")
    def note(_: object, record: ConnectionPoolEntry) -> None:
        record.info["used_at"] = time.monotonic()

    @event.listens_for(engine, "checkout")
    def ping(connection: Any, record: ConnectionPoolEntry, _: object) -> None:
        if time.monotonic() - record.info.get("used_at", math.inf) > FRESH_SECONDS:
            try:
                engine.dialect.do_ping(connection)
            except engine.dialect.loaded_dbapi.Error as error:
                raise InvalidatePoolError from error


def _create(url: URL, **options: Any) -> Engine:
    # Parameters stay out of error messages, because they include tokens and users' text.
    return create_engine(
        url,
        pool_size=8,
        max_overflow=8,
        pool_timeout=CONNECT_SECONDS,
        pool_use_lifo=True,
        # Closing a Connection already ends its transaction. This would be a second round trip.
        pool_reset_on_return=None,
        hide_parameters=True,
        **options,
    )


def _connect_with(engine: Engine, connect: Callable[..., object]) -> None:
    event.listen(engine, "do_connect", lambda _, __, args, options: connect(*args, **options))


def _sqlite(url: URL, unlimited: bool) -> Engine:
    _require_version("SQLite", sqlite3.sqlite_version_info)
    check_sqlite_options(url)
    # The driver is told to begin nothing; Database says BEGIN or BEGIN IMMEDIATE itself.
    options = {"isolation_level": None, "timeout": LOCK_SECONDS, "factory": LockingConnection}
    engine = _create(url.set(query={}), connect_args=options)

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")

    return engine


def _postgresql(url: URL, unlimited: bool) -> Engine:
    from psycopg import sql

    from jobroll_admin.db.backends.postgresql import TransactionalConnection

    given, schema = postgresql_options(url)
    settings = ({} if unlimited else POSTGRESQL_SETTINGS) | (
        {"search_path": schema} if schema else {}
    )
    # Each item of a list is quoted by itself.
    local_settings = "".join(
        f"; SET LOCAL {name} = {', '.join(sql.quote(v.strip()) for v in value.split(','))}"
        for name, value in settings.items()
    ).encode()
    options = {
        "connect_timeout": CONNECT_SECONDS,
        "keepalives_idle": SILENCE_SECONDS // 3,
        "keepalives_interval": SILENCE_SECONDS // 3,
        "tcp_user_timeout": SILENCE_SECONDS * 1000,
        **given,
        "client_encoding": "utf8",
        # A plan prepared while the tables were empty would scan them once they are not. Besides,
        # a pooler may run the next transaction on a connection where nothing was prepared.
        "prepare_threshold": None,
    }
    servers = {name: value for name, value in url.query.items() if name in ("host", "port")}
    engine = _create(url.set(query=servers), isolation_level="READ COMMITTED", connect_args=options)

    def connect(*arguments: Any, **options: Any) -> TransactionalConnection:
        connection = TransactionalConnection.connect(*arguments, **options)
        connection.local_settings = local_settings
        connection.reply_seconds = None if unlimited else SILENCE_SECONDS
        try:
            _require_version("PostgreSQL", divmod(connection.info.server_version, 10_000))
            _require_utf8(connection.info.parameter_status("server_encoding"))
        except Invalid:
            connection.close()
            raise
        return connection

    _connect_with(engine, connect)
    return engine


def _mysql(url: URL, unlimited: bool) -> Engine:
    from jobroll_admin.db.backends.mysql import SharingConnection

    silence = None if unlimited else SILENCE_SECONDS
    timeouts = {
        "connect_timeout": CONNECT_SECONDS,
        "read_timeout": silence,
        "write_timeout": silence,
    }
    engine = _create(
        url.set(query={}),
        isolation_level="READ COMMITTED",
        connect_args=timeouts | mysql_options(url),
    )
    _connect_with(engine, SharingConnection)

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        # SQLAlchemy has asked the server. The version in the handshake may be a proxy's.
        dialect: Any = engine.dialect
        _require_version("MariaDB" if dialect.is_mariadb else "MySQL", dialect.server_version_info)
        # MySQL has no limit for transactions alone; the pool replaces what this closes.
        idle = "idle_transaction_timeout" if dialect.is_mariadb else "wait_timeout"
        with connection.cursor() as cursor:
            cursor.execute(
                "SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', "
                f"group_concat_max_len = {2**30}"
            )
            if not unlimited:
                cursor.execute(
                    f"SET innodb_lock_wait_timeout = {LOCK_SECONDS}, "
                    f"lock_wait_timeout = {LOCK_SECONDS}, {idle} = {IDLE_SECONDS}"
                )

    return engine


def _require_version(product: str, version: tuple[int, ...]) -> None:
    if version < OLDEST[product]:
        found, oldest = (".".join(map(str, each)) for each in (version, OLDEST[product]))
        raise Invalid(f"The database is {product} {found}, and Jobroll needs {oldest} or later.")


def _require_utf8(encoding: str | None) -> None:
    if encoding != "UTF8":
        raise Invalid(
            f"The database's encoding is {encoding}, which cannot hold all text. Jobroll needs one "
            "made with: CREATE DATABASE jobroll ENCODING 'UTF8' LOCALE 'C' TEMPLATE template0"
        )
