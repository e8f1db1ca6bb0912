"""Work that the whole cluster does one transaction at a time."""

from sqlalchemy import Connection

from jobroll_admin.db.sets import upsert
from jobroll_admin.db.tables.cluster import locks


def take_lock(conn: Connection, name: str) -> None:
    """Held until the transaction ends."""
    upsert(conn, locks, [{"name": name}], replace=["name"])
