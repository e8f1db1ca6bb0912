"""The record of who changed what, written in the same transaction as the change."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, json
from sqlalchemy import Connection, Row, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.db.database import Database
from jobroll_admin.db.paging import DEFAULT_LIMIT, Page, read_page
from jobroll_admin.db.sets import insert_rows
from jobroll_admin.db.tables.cluster import audit


class Deed(Struct):
    action: str
    """A stable key, such as `job.pause`."""
    subject: str
    app: str | None = None
    job_id: int | None = None
    detail: dict[str, Any] = {}
    """Never a secret. For an edit, each changed field with its old and new value."""


class Entry(Struct):
    id: int
    at: int
    actor: str
    deed: Deed


def record(conn: Connection, now: int, who: Principal, deeds: Iterable[Deed]) -> None:
    rows = [
        (now, who.name, d.action, d.subject, d.app, d.job_id, json.encode(d.detail).decode())
        for d in deeds
    ]
    insert_rows(conn, audit, ["at", "actor", *Deed.__struct_fields__], rows)


def list_entries(
    db: Database,
    who: Principal,
    job_id: int | None = None,
    cursor: int | None = None,
    limit: int = DEFAULT_LIMIT,
) -> Page[Entry]:
    """One job's entries, for anyone who may see the job, or all of them for an administrator."""
    query = select(audit).where(who.sees(audit.c.app))
    if job_id is None:
        who.require_admin()
    else:
        query = query.where(audit.c.job_id == job_id)
    return read_page(db, query, _entry, cursor, limit)


def _entry(row: Row[*tuple[Any, ...]]) -> Entry:
    deed = Deed(row.action, row.subject, row.app, row.job_id, json.decode(row.detail))
    return Entry(row.id, row.at, row.actor, deed)
