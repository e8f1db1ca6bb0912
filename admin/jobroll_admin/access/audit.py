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


class Action(Struct):
    kind: str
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
    action: Action


def record(conn: Connection, now: int, who: Principal, actions: Iterable[Action]) -> None:
    rows = [
        (now, who.name, a.kind, a.subject, a.app, a.job_id, json.encode(a.detail).decode())
        for a in actions
    ]
    insert_rows(conn, audit, audit.c.keys()[1:], rows)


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
    action = Action(row.action, row.subject, row.app, row.job_id, json.decode(row.detail))
    return Entry(row.id, row.at, row.actor, action)
