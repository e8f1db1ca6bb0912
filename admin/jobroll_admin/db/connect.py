"""Opening each kind of database with the settings that our promises rely on."""

import math
import time
from collections.abc import Callable
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, InvalidatePoolError
from sqlalchemy.pool import ConnectionPoolEntry

from jobroll_admin.db.backends.sqlite import LockingConnection
from jobroll_admin.errors import Invalid

DRIVERS = {
    "sqlite": "sqlite+pysqlite",
    "postgresql": "postgresql+psycopg",
    "postgres": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}
CONNECT_SECONDS = 5
LOCK_SECONDS = 5
# The server ends a transaction idle for this long, so that a frozen node gives up its locks.
IDLE_SECONDS = 10
# A connection whose peer has vanished without a word is given up after this long.
SILENCE_SECONDS = 30
FRESH_SECONDS = 0.5
READ_ONLY = {"25006", 1290, 1792}


def parse_url(text: str) -> URL:
    try:
        url = make_url(text)
        url = url.set(drivername=DRIVERS[url.get_backend_name().lower()])
    except (ArgumentError, KeyError, ValueError):
        raise Invalid(
            "database_url must look like postgresql://user:password@host/name, "
            "mysql://user:password@host/name or sqlite:///path."
        ) from None
    if url.database in (None, "", ":memory:"):
        raise Invalid("database_url must end in the name of a database, or of a file for SQLite.")
    return url


def open_engine(url: URL, *, unlimited: bool = False) -> Engine:
    """`unlimited` lifts the time limits, for migrations."""
    opener = {"sqlite": _sqlite, "postgresql": _postgresql, "mysql": _mysql}
    engine = opener[url.get_backend_name()](url, unlimited)
    event.listen(engine, "handle_error", _leave_a_demoted_primary)
    if url.get_backend_name() != "sqlite":
        _ping_after_idling(engine)
    return engine


def error_codes(error: BaseException | None) -> set[object]:
    """PostgreSQL's SQLSTATE and MySQL's number, whichever the driver gives."""
    return {getattr(error, "sqlstate", None), *(error.args[:1] if error else ())}


def _leave_a_demoted_primary(failure: ExceptionContext) -> None:
    """After a failover, only new connections reach the server that takes writes."""
    if error_codes(failure.original_exception) & READ_ONLY:
        failure.is_disconnect = True


def _ping_after_idling(engine: Engine) -> None:
    """As `pool_pre_ping`, but a connection that worked a moment ago is spared the round trip."""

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
    # The driver is told to begin nothing; Database says BEGIN or BEGIN IMMEDIATE itself.
    options = {"isolation_level": None, "timeout": LOCK_SECONDS, "factory": LockingConnection}
    engine = _create(url, connect_args=options)

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")

    return engine


def _postgresql(url: URL, unlimited: bool) -> Engine:
    from jobroll_admin.db.backends.postgresql import TimedConnection

    engine = _create(
        url,
        isolation_level="READ COMMITTED",
        connect_args={
            "connect_timeout": CONNECT_SECONDS,
            "client_encoding": "utf8",
            "keepalives_idle": SILENCE_SECONDS // 3,
            "keepalives_interval": SILENCE_SECONDS // 3,
            "tcp_user_timeout": SILENCE_SECONDS * 1000,
            # A plan prepared while the tables were empty would scan them once they are not.
            "prepare_threshold": None,
        },
    )

    _connect_with(engine, TimedConnection.connect)

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        if not unlimited:
            connection.reply_seconds = SILENCE_SECONDS
            connection.execute(f"SET lock_timeout = '{LOCK_SECONDS}s'")
            connection.execute(f"SET idle_in_transaction_session_timeout = '{IDLE_SECONDS}s'")
            connection.execute("SET jit = off")
            # Each run leaves dead entries among the open ones. A plain index scan marks them to be
            # skipped, where a bitmap scan visits them every time until the next vacuum.
            connection.execute("SET enable_bitmapscan = off")
            # The rows that a batch names are recent and cached. Priced as reads from a spinning
            # disk, a thousand of them look dearer than the whole table.
            connection.execute("SET random_page_cost = 1")
            connection.commit()

    return engine


def _mysql(url: URL, unlimited: bool) -> Engine:
    from jobroll_admin.db.backends.mysql import SharingConnection

    silence = None if unlimited else SILENCE_SECONDS
    engine = _create(
        url,
        isolation_level="READ COMMITTED",
        connect_args={
            "charset": "utf8mb4",
            "connect_timeout": CONNECT_SECONDS,
            "read_timeout": silence,
            "write_timeout": silence,
        },
    )

    _connect_with(engine, SharingConnection)

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: object) -> None:
        # MySQL has no limit for transactions alone; the pool replaces what this closes.
        mariadb = "MariaDB" in connection.get_server_info()
        idle = "idle_transaction_timeout" if mariadb else "wait_timeout"
        with connection.cursor() as cursor:
            cursor.execute("SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'")
            if not unlimited:
                cursor.execute(
                    f"SET innodb_lock_wait_timeout = {LOCK_SECONDS}, "
                    f"lock_wait_timeout = {LOCK_SECONDS}, {idle} = {IDLE_SECONDS}"
                )

    return engine
