"""Pools: limits that several jobs of an app share."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec import json
from sqlalchemy import ColumnElement, Connection, delete, func, select, update

from jobroll_admin.access import audit
from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import among, upsert
from jobroll_admin.db.tables.jobs import jobs, pools
from jobroll_admin.dispatch.limits import count_running_in
from jobroll_admin.errors import Conflict, Invalid, Overtaken
from jobroll_admin.model.spec import FullName, PoolSpec
from jobroll_admin.phrases import _
from jobroll_admin.registry.members import ensure_apps
from jobroll_admin.services.jobs.editor import Editor, edit_jobs
from jobroll_admin.services.jobs.queries import LIVE
from jobroll_admin.text import clean_app_name
from jobroll_executor.replies import PoolRecord

# Of one app. The dispatcher reads them all whenever that app has a backlog.
POOLS_LIMIT = 1000
LIMITS = ("concurrency", "rate")

Changes = dict[str, tuple[Any, Any]]


def list_pools(ctx: Context, who: Principal, app: str | None = None) -> list[PoolRecord]:
    where = [who.sees(pools.c.app), *([] if app is None else [pools.c.app == app])]
    use = select(jobs.c.app, jobs.c.pool, func.sum(jobs.c.queued), func.count())
    with ctx.db.read() as conn:
        rows = conn.execute(select(pools).where(*where).order_by(pools.c.app, pools.c.name)).all()
        running = count_running_in(conn, rows)
        use = use.where(LIVE, among(jobs.c.pool, {row.name for row in rows}))
        found = conn.execute(use.group_by(jobs.c.app, jobs.c.pool))
        used = {(its_app, name): (int(queued), count) for its_app, name, queued, count in found}
    return [
        PoolRecord(
            *(key := (row.app, row.name)),
            row.concurrency,
            row.rate,
            running[key],
            *used.get(key, (0, 0)),
        )
        for row in rows
    ]


def put_pool(ctx: Context, who: Principal, spec: PoolSpec) -> PoolRecord:
    edit_jobs(ctx, who, lambda editor: save_pools(editor, [spec]))
    return next(each for each in list_pools(ctx, who, spec.app) if each.name == spec.name)


def replace_pool(ctx: Context, who: Principal, old: PoolRecord | None, new: PoolSpec) -> None:
    """Refuses unless the pool is still as `old`, which is None for one that must not exist yet."""

    def save(editor: Editor) -> None:
        who.require("editor", new.app)
        stored = _load(editor.conn, [new.app]).get((new.app, new.name))
        if stored and not old:
            raise Conflict(_("There is already a pool %(name)s.", name=new.name))
        if old and not (stored and all(getattr(stored, n) == getattr(old, n) for n in LIMITS)):
            raise Overtaken
        save_pools(editor, [new])

    edit_jobs(ctx, who, save)


def delete_pool(ctx: Context, who: Principal, app: str, name: str) -> None:
    def remove(editor: Editor) -> None:
        conn, is_known = editor.conn, (app, name) in _load(editor.conn, [app])
        who.require_on("editor", app if is_known else None, _("pool %(name)s", name=name))
        members = select(jobs.c.name).where(LIVE, jobs.c.app == app, jobs.c.pool == name)
        if member := conn.scalar(members.limit(1)):
            raise Conflict(
                _("%(job)s is in the pool %(name)s. Change it first.", job=member, name=name)
            )
        conn.execute(delete(pools).where(*_named(app, name)))
        audit.record(conn, ctx.db.now(), who, [audit.Action("pool.delete", name, app)])

    edit_jobs(ctx, who, remove)


def save_pools(editor: Editor, specs: Sequence[PoolSpec]) -> dict[FullName, tuple[bool, Changes]]:
    """For each pool that is new or changed, returns whether it is new and what has changed."""
    if not specs:
        return {}
    conn, now = editor.conn, editor.ctx.db.now()
    stored, changed, rows = _load(conn, {spec.app for spec in specs}), {}, []
    if len({(spec.app, spec.name) for spec in specs}) < len(specs):
        raise Invalid("Two of the pools have the same name.")
    for spec in specs:
        editor.who.require("editor", clean_app_name(spec.app, "app"))
        old = stored.get((spec.app, spec.name))
        pairs = {name: (getattr(old, name, None), getattr(spec, name)) for name in LIMITS}
        changes = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
        if changes or not old:
            changed[spec.app, spec.name] = not old, changes
            rows.append(spec.model_dump())
    for app in {app for app, _name in changed}:
        if sum(its_app == app for its_app, _name in stored.keys() | changed.keys()) > POOLS_LIMIT:
            raise Invalid(f"An app may have at most {POOLS_LIMIT:,} pools.")
    ensure_apps(conn, now, {app for app, _name in changed})
    upsert(conn, pools, rows, key=["app", "name"], replace=LIMITS)
    actions = [
        audit.Action("pool.create" if is_new else "pool.edit", name, app, detail=changes)
        for (app, name), (is_new, changes) in changed.items()
    ]
    audit.record(conn, now, editor.who, actions)
    return changed


def add_missing_pools(editor: Editor, specs: Sequence[PoolSpec]) -> None:
    stored = _load(editor.conn, {spec.app for spec in specs})
    declare_pools(editor, [spec for spec in specs if (spec.app, spec.name) not in stored])


def declare_pools(editor: Editor, specs: Sequence[PoolSpec]) -> None:
    """Code sets a pool's limits only when it changes them, so a restart undoes nobody's edit."""
    stored, changed = _load(editor.conn, {spec.app for spec in specs}), {}
    for spec in specs:
        old, limits = stored.get((spec.app, spec.name)), [spec.concurrency, spec.rate]
        text = json.encode(limits).decode()
        # Code that gives no limits only names the pool, unless it gave some before.
        if not old or (old.declared != text and (any(limits) or old.declared)):
            changed[spec] = text
    save_pools(editor, list(changed))
    for spec, text in changed.items():
        editor.conn.execute(update(pools).where(*_named(spec.app, spec.name)).values(declared=text))


def _load(conn: Connection, apps: Collection[str]) -> dict[FullName, Any]:
    found = conn.execute(select(pools).where(among(pools.c.app, apps))) if apps else ()
    return {(row.app, row.name): row for row in found}


def _named(app: str, name: str) -> list[ColumnElement[bool]]:
    return [pools.c.app == app, pools.c.name == name]
