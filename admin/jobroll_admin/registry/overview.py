"""Executors app by app, read from this process's copy of the membership."""

from itertools import islice

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.paging import Page
from jobroll_admin.registry.executors import Executor, describe


def count_executors(ctx: Context, who: Principal) -> dict[str, int]:
    pools = ctx.mirror.current().pools
    return {app: len(pool.members) for app, pool in pools.items() if who.can("viewer", app)}


def executors_by_app(
    ctx: Context, who: Principal, app: str | None, search: str | None, offset: int, limit: int
) -> Page[Executor]:
    """`search` is part of an address or of a metadata value, in any letter case."""
    pools = ctx.mirror.current().pools
    names = sorted(name for name in pools if app in (None, name) and who.can("viewer", name))
    members = (member for name in names for member in pools[name].in_order)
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
    members = ctx.mirror.current().pool(app).members.values() if who.can("viewer", app) else ()
    return sorted({name for member in members for name in member.details.handlers or ()})
