"""The record of who changed what, written in the same transaction as the change."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, json
from sqlalchemy import Connection, Row, func, or_, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.db.database import Database
from jobroll_admin.db.matching import contains
from jobroll_admin.db.paging import DEFAULT_LIMIT, Page, read_page
from jobroll_admin.db.sets import insert_rows
from jobroll_admin.db.tables.cluster import audit

# Every trigger adds an entry, so one page of a search reads no more than this many.
SCAN_LIMIT = 30_000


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
    *,
    search: str | None = None,
    kind: str | None = None,
) -> Page[Entry]:
    """One job's entries, for anyone who may see the job, or all of them for an administrator.

    `search` is part of an actor, a subject or an app. With it or a `kind`, a page may be short, or
    empty, and still have a next one.
    """
    query = select(audit).where(who.sees(audit.c.app))
    if job_id is None:
        who.require_admin()
    else:
        query = query.where(audit.c.job_id == job_id)
    if kind:
        query = query.where(audit.c.action == kind)
    if search:
        columns = audit.c.actor, audit.c.subject, audit.c.app
        query = query.where(or_(*(contains(column, search) for column in columns)))
    unread = None
    if (kind or search) and job_id is None:
        with db.read() as conn:
            end = cursor or (conn.scalar(select(func.max(audit.c.id))) or 0) + 1
            if (conn.scalar(select(func.min(audit.c.id))) or end) < end - SCAN_LIMIT:
                unread = end - SCAN_LIMIT
                query = query.where(audit.c.id >= unread)
    page = read_page(db, query, _entry, cursor, limit)
    return Page(page.items, page.next or unread)


def _entry(row: Row[*tuple[Any, ...]]) -> Entry:
    action = Action(row.action, row.subject, row.app, row.job_id, json.decode(row.detail))
    return Entry(row.id, row.at, row.actor, action)
