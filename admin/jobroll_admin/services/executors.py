"""What people see of executors, and draining them."""

from collections import Counter
from itertools import islice

from msgspec import Struct
from sqlalchemy import Connection, delete, func, select

from jobroll_admin.access import audit
from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.paging import DEFAULT_LIMIT, Page, page_of
from jobroll_admin.db.sets import among, upsert
from jobroll_admin.db.tables.registry import drains, registry_events
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.model.records import ACTIVE
from jobroll_admin.phrases import _
from jobroll_admin.registry.changes import changing
from jobroll_admin.registry.leases import load_leases
from jobroll_admin.registry.members import Member


class Executor(Struct):
    member: Member
    last_seen: int | None
    """None for a hand-entered address that sends no heartbeats."""
    running: int
    silent: bool
    """Half of its lease has passed with no heartbeat."""


class Change(Struct):
    at: int
    app: str
    address: str
    reason: str
    """joined, restarted, changed, drained, resumed, left, expired or unlisted."""


def list_executors(
    ctx: Context,
    who: Principal,
    app: str | None = None,
    cursor: int | None = None,
    limit: int = DEFAULT_LIMIT,
) -> Page[Executor]:
    ranked = sorted(((_rank(m), m) for m in _members(ctx, who, app)), key=lambda pair: -pair[0])
    after = [member for rank, member in ranked if cursor is None or rank < cursor]
    page = page_of(after[: limit + 1], limit, _rank)
    return Page(describe(ctx, page.items), page.next)


def describe(ctx: Context, members: list[Member]) -> list[Executor]:
    keys = {(member.app, member.address) for member in members}
    active = (
        select(runs.c.app, runs.c.address, func.count())
        .where(among(runs.c.app, {app for app, _ in keys}), runs.c.state.in_(ACTIVE))
        .group_by(runs.c.app, runs.c.address)
    )
    with ctx.db.read() as conn:
        seen = {key: lease.last_seen for key, lease in load_leases(conn, keys).items()}
        running = Counter({(app, address): count for app, address, count in conn.execute(active)})
    now, found = ctx.db.now(), []
    for member in members:
        key = member.app, member.address
        silent = now - seen.get(key, now) > ctx.settings.lease_ms / 2
        found.append(Executor(member, seen.get(key), running[key], silent))
    return found


def is_silent(ctx: Context, app: str, address: str) -> bool:
    """Whether an executor has gone, or has let half of its lease pass with no heartbeat."""
    if (member := ctx.mirror.current().of(app).by_address.get(address)) is None:
        return True
    [executor] = describe(ctx, [member])
    return executor.silent


def set_draining(ctx: Context, who: Principal, executor_id: str, draining: bool) -> Executor:
    member = next((m for m in _members(ctx, who) if m.id == executor_id), None)
    who.require_on("operator", member.app if member else None, _("executor %(id)s", id=executor_id))
    assert member
    app, address = member.app, member.address

    def change(conn: Connection) -> None:
        now = ctx.db.now()
        with changing(conn, now, {(app, address)}):
            if draining:
                upsert(conn, drains, [{"app": app, "address": address}])
            else:
                conn.execute(delete(drains).where(drains.c.app == app, drains.c.address == address))
        action = "executor.drain" if draining else "executor.resume"
        audit.record(conn, now, who, [audit.Action(action, address, app)])

    ctx.db.write(change)
    ctx.runs.wake_dispatcher()
    return describe(ctx, [ctx.mirror.current().of(app).by_address.get(address, member)])[0]


def recent_changes(
    ctx: Context, who: Principal, app: str | None = None, limit: int = 20
) -> list[Change]:
    events = registry_events.c
    query = select(events.at, events.app, events.address, events.reason).where(who.sees(events.app))
    if app is not None:
        query = query.where(events.app == app)
    with ctx.db.read() as conn:
        rows = conn.execute(query.order_by(events.revision.desc()).limit(limit))
        return [Change(*row) for row in rows]


def _members(ctx: Context, who: Principal, app: str | None = None) -> list[Member]:
    return [
        member
        for name, members in ctx.mirror.current().apps.items()
        if app in (None, name) and who.can("viewer", name)
        for member in members.in_order
    ]


def _rank(member: Member) -> int:
    """Newest first, and unique even among executors that joined in the same batch."""
    return member.joined_at << 64 | int(member.id, 16)


def count_executors(ctx: Context, who: Principal) -> dict[str, int]:
    apps = ctx.mirror.current().apps
    return {app: len(members.by_address) for app, members in apps.items() if who.can("viewer", app)}


def executors_by_app(
    ctx: Context, who: Principal, app: str | None, search: str | None, offset: int, limit: int
) -> Page[Executor]:
    """`search` is part of an address or of a metadata value, in any letter case."""
    apps = ctx.mirror.current().apps
    names = sorted(name for name in apps if app in (None, name) and who.can("viewer", name))
    members = (member for name in names for member in apps[name].in_order)
    if search:
        part = search.casefold()
        members = (
            member
            for member in members
            if part in "\n".join([member.address, *member.details.metadata.values()]).casefold()
        )
    found = list(islice(islice(members, offset, None), limit + 1))
    return Page(describe(ctx, found[:limit]), offset + limit if len(found) > limit else None)


def offered_handlers(ctx: Context, who: Principal, app: str) -> list[str]:
    members = ctx.mirror.current().of(app).by_address.values() if who.can("viewer", app) else ()
    return sorted({name for member in members for name in member.details.handlers or ()})
