"""The database's clock, which is the only one that nodes trust."""

import time

from sqlalchemy import Connection

QUERIES = {
    "sqlite": "SELECT CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
    # now() stands still for a whole transaction.
    "postgresql": "SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
    "mysql": "SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000",
}
SYNC_EVERY_MS = 2000


class Clock:
    """Reads the database now and then, and counts on from there with the monotonic clock."""

    def __init__(self) -> None:
        self._offset: int | None = None
        self._sync_at = 0

    @property
    def is_set(self) -> bool:
        return self._offset is not None

    def now(self) -> int:
        assert self._offset is not None
        return _ticks() + self._offset

    def sync(self, conn: Connection) -> None:
        asked = _ticks()
        if asked < self._sync_at:
            return
        reading: int = conn.exec_driver_sql(QUERIES[conn.dialect.name]).scalar_one()
        answered = _ticks()
        # The true offset lies between these bounds. Moving only as far as they demand keeps a
        # slow answer from turning time back.
        low, high = reading - answered, reading - asked
        self._offset = low if self._offset is None else min(max(self._offset, low), high + 1)
        self._sync_at = answered + SYNC_EVERY_MS


def _ticks() -> int:
    return time.monotonic_ns() // 1_000_000
