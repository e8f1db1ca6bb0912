"""Apps: their titles, their own tokens and their hand-entered addresses."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, delete, select, update

from jobroll_admin.access import audit
from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import among, upsert
from jobroll_admin.db.tables.jobs import jobs, pools
from jobroll_admin.db.tables.registry import apps, job_registry, manual_addresses
from jobroll_admin.errors import Conflict, Invalid, NotFound, Overtaken
from jobroll_admin.phrases import _
from jobroll_admin.registry.addresses import clean_address
from jobroll_admin.registry.changes import changing, lock_state
from jobroll_admin.registry.members import Key, ensure_apps
from jobroll_admin.text import clean_app_name, clean_name

ADDRESS_LIMIT = 1000


class App(Struct):
    id: int
    name: str
    title: str | None
    addresses: list[str]
    """Hand-entered. If there are any, only they get work."""
    has_own_token: bool


def list_apps(ctx: Context, who: Principal) -> list[App]:
    with ctx.db.read() as conn:
        return _load_apps(conn, who.sees(apps.c.name))


def _load_apps(conn: Connection, which: ColumnElement[bool]) -> list[App]:
    rows = conn.execute(select(apps).where(which).order_by(apps.c.name)).all()
    listed = defaultdict(list)
    for row in conn.execute(select(manual_addresses)):
        listed[row.app].append(row.address)
    return [App(r.id, r.name, r.title, sorted(listed[r.name]), bool(r.access_token)) for r in rows]


def save_app(
    ctx: Context,
    who: Principal,
    name: str,
    *,
    title: str | None = None,
    addresses: Sequence[str] | None = None,
    replaces: App | None = None,
) -> None:
    """Create the app if need be. What is None is left as it is; an empty value clears it.

    With `replaces`, refuse if the app is no longer like that.
    """
    who.require_admin()
    name = clean_app_name(name, "name")
    if addresses and len(addresses) > ADDRESS_LIMIT:
        raise Invalid(
            _(
                "%(field)s may list at most %(limit)s; got %(n)s.",
                field="addresses",
                limit=ADDRESS_LIMIT,
                n=len(addresses),
            )
        )
    networks = ctx.settings.executor_networks
    listed = {clean_address(text, networks) for text in addresses or () if text.strip()}
    label = clean_name(title, "title") if title and title.strip() else None

    def save(conn: Connection) -> None:
        lock_state(conn)
        now = ctx.db.now()
        if replaces and _load_apps(conn, apps.c.name == name) != [replaces]:
            raise Overtaken
        ensure_apps(conn, now, [name])
        if title is not None:
            conn.execute(update(apps).where(apps.c.name == name).values(title=label))
        if addresses is not None:
            _list_addresses(conn, now, name, listed)
        detail = {} if addresses is None else {"addresses": sorted(listed)}
        audit.record(conn, now, who, [audit.Action("app.save", name, name, detail=detail)])

    ctx.db.write(save)
    ctx.runs.wake_dispatcher()


def set_app_token(ctx: Context, who: Principal, name: str, token: str | None) -> None:
    """None puts the app back on the shared token."""
    who.require_admin()

    def save(conn: Connection) -> None:
        change = update(apps).where(apps.c.name == name).values(access_token=token)
        if not conn.execute(change).rowcount:
            raise NotFound(_("There is no app %(name)s.", name=name))
        audit.record(conn, ctx.db.now(), who, [audit.Action("app.token", name, name)])

    ctx.db.write(save)
    ctx.tokens.forget()


def delete_app(ctx: Context, who: Principal, name: str) -> None:
    who.require_admin()

    def remove(conn: Connection) -> None:
        lock_state(conn)
        now = ctx.db.now()
        if conn.scalar(select(jobs.c.id).where(jobs.c.app == name, jobs.c.deleted == 0).limit(1)):
            raise Conflict(_("The app %(name)s still has jobs. Delete them first.", name=name))
        if _registered(conn, name):
            raise Conflict(_("The app %(name)s still has executors. Stop them first.", name=name))
        _list_addresses(conn, now, name, set())
        if not conn.execute(delete(apps).where(apps.c.name == name)).rowcount:
            raise NotFound(_("There is no app %(name)s.", name=name))
        conn.execute(delete(pools).where(pools.c.app == name))
        audit.record(conn, now, who, [audit.Action("app.delete", name, name)])

    ctx.db.write(remove)
    ctx.tokens.forget()


def _registered(conn: Connection, app: str) -> set[str]:
    query = select(job_registry.c.registry_value).where(job_registry.c.registry_key == app)
    return set(conn.scalars(query))


def _list_addresses(conn: Connection, now: int, app: str, listed: set[str]) -> None:
    of_app = manual_addresses.c.app == app
    entries = conn.execute(select(manual_addresses).where(of_app)).all()
    old = {entry.address for entry in entries}
    matched = {entry.same_as for entry in entries if entry.same_as}
    # Gaining or losing a list changes whether the app's registered executors get work.
    keys: set[Key] = {(app, each) for each in old | matched | listed | _registered(conn, app)}
    with changing(conn, now, keys, gone="unlisted"):
        dropped = among(manual_addresses.c.address, old - listed)
        conn.execute(delete(manual_addresses).where(of_app, dropped))
        rows = [{"app": app, "address": address, "added_at": now} for address in listed - old]
        upsert(conn, manual_addresses, rows)
