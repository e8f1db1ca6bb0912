"""The nodes, and the audit trail."""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Struct
from msgspec.structs import astuple
from pydantic import Field

from jobroll_admin.access import audit
from jobroll_admin.access.principal import Principal
from jobroll_admin.api.fields import Cursor, Limit, Text, present, show_page
from jobroll_admin.api.routing import Routes
from jobroll_admin.db.paging import DEFAULT_LIMIT
from jobroll_admin.services import nodes
from jobroll_admin.times import to_datetime
from jobroll_admin.validation import Id
from jobroll_admin.web import context
from jobroll_executor.replies import Moment, Page

routes = Routes("Cluster")


class Node(Struct):
    """`problem` is null while the node is well."""

    node_id: str
    host: str
    listen: str
    version: str
    started_at: Moment
    seen_at: Moment
    problem: str | None


class AuditEntry(Struct):
    id: int
    at: Moment
    actor: str
    action: str
    subject: str
    app: str | None
    job_id: int | None
    detail: dict[str, Any]


@routes.get("/nodes")
def list_nodes(who: Principal) -> Page[Node]:
    """List the running admins."""
    return Page([present(Node, node) for node in reversed(nodes.list_nodes(context(), who))])


@routes.get("/audit")
def list_audit_entries(
    who: Principal,
    *,
    job: Id | None = None,
    search: Annotated[Text | None, Field(description="Part of an actor, subject or app.")] = None,
    action: Text | None = None,
    cursor: Cursor | None = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[AuditEntry]:
    """List who changed what: for one job, or for administrators everything."""
    page = audit.list_entries(context().db, who, job, cursor, limit, search=search, kind=action)
    return show_page(page, _entries)


def _entries(found: Sequence[audit.Entry]) -> list[AuditEntry]:
    return [AuditEntry(e.id, to_datetime(e.at), e.actor, *astuple(e.action)) for e in found]
