"""Transactions. Whatever is wrong with the database reaches callers as Unavailable."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from jobroll_admin.db.backends.sqlite import begin_writing
from jobroll_admin.db.clock import Clock
from jobroll_admin.db.connect import LOCK_SECONDS, error_codes, open_engine, parse_url
from jobroll_admin.db.sets import upsert
from jobroll_admin.db.tables.cluster import locks
from jobroll_admin.errors import Unavailable

T = TypeVar("T")

ATTEMPTS = 5
DEADLOCK = {"40P01", 1213}
# The drivers class these with outages, but they mean that one statement was too large.
TOO_LARGE = {"54000", 1153, 1301}


class CommitInDoubt(Unavailable):
    """The connection failed during COMMIT, so the transaction may have taken effect."""


class Database:
    def __init__(
        self, url: str, before_write: Callable[[Connection, int], None] = lambda conn, now: None
    ) -> None:
        self._before_write = before_write
        self.url = parse_url(url)
        self.engine = open_engine(self.url)
        self.clock = Clock()
        self._is_sqlite = self.engine.dialect.name == "sqlite"
        self._sqlite_writer = threading.Lock()

    def now(self) -> int:
        if not self.clock.is_set:
            with self.read():
                pass
        return self.clock.now()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Each statement sees what was committed before it began."""
        with unavailable_on_failure(), self.engine.connect() as conn:
            self.clock.sync(conn)
            yield conn

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """All statements see the same moment."""
        with unavailable_on_failure(), self.engine.connect() as conn:
            if self._is_sqlite:
                conn.exec_driver_sql("BEGIN")
            else:
                conn.execution_options(isolation_level="REPEATABLE READ")
            yield conn

    def write(self, work: Callable[[Connection], T]) -> T:
        """Run `work` in a transaction, and again after a deadlock or a dropped connection.

        So `work` must change nothing outside the database, and must not start another write.
        """
        with unavailable_on_failure(), self._write_lock():
            for _ in range(ATTEMPTS - 1):
                try:
                    return self._transact(work)
                except DBAPIError as error:
                    if not (error.connection_invalidated or error_codes(error.orig) & DEADLOCK):
                        raise
            return self._transact(work)

    def close(self) -> None:
        self.engine.dispose()

    def _transact(self, work: Callable[[Connection], T]) -> T:
        with self.engine.connect() as conn:
            if self._is_sqlite:
                begin_writing(conn, LOCK_SECONDS)
            self.clock.sync(conn)
            self._before_write(conn, self.clock.now())
            result = work(conn)
            try:
                conn.commit()
            except DBAPIError as error:
                # Its transaction may still be open, and nothing would roll that back.
                conn.invalidate()
                raise CommitInDoubt(_describe(error)) from error
            return result

    @contextmanager
    def _write_lock(self) -> Iterator[None]:
        """Waiting for SQLite's lock means polling, so threads queue on a lock of our own."""
        if not self._is_sqlite:
            yield
            return
        if not self._sqlite_writer.acquire(timeout=2 * LOCK_SECONDS):
            raise Unavailable("The database is unavailable: it has been locked for too long.")
        try:
            yield
        finally:
            self._sqlite_writer.release()


@contextmanager
def unavailable_on_failure() -> Iterator[None]:
    try:
        yield
    except PoolTimeout as error:
        raise Unavailable("The database is unavailable: all connections are busy.") from error
    except DBAPIError as error:
        if error_codes(error.orig) & TOO_LARGE:
            raise
        if error.connection_invalidated or isinstance(error, OperationalError | InterfaceError):
            raise Unavailable(_describe(error)) from error
        raise


def _describe(error: DBAPIError) -> str:
    reason = error.orig.args[-1] if error.orig and error.orig.args else error.orig
    return f"The database is unavailable: {str(reason).partition(chr(10))[0].rstrip('.')}."


def take_lock(conn: Connection, name: str) -> None:
    """Held until the transaction ends."""
    upsert(conn, locks, [{"name": name}], replace=["name"])
