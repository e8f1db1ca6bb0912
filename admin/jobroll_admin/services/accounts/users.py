"""What an administrator does with users."""

from collections.abc import Mapping

from sqlalchemy import Connection, delete, select, update

from jobroll_admin.access import audit
from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.paging import DEFAULT_LIMIT, Page, read_page
from jobroll_admin.db.tables.access import api_tokens, sessions, users
from jobroll_admin.errors import Overtaken
from jobroll_admin.services.accounts.grants import clean_grants
from jobroll_admin.services.accounts.passwords import hash_new_password, wrap_unsalted
from jobroll_admin.services.accounts.user_store import (
    User,
    add_user,
    keep_an_admin,
    load_row,
    lock_users,
    row_named,
    set_password,
    set_rights,
    user_from,
)


def create_user(
    ctx: Context,
    who: Principal,
    name: str,
    password: str,
    grants: Mapping[str, str],
    is_admin: bool = False,
) -> User:
    who.require_admin()
    return _create(ctx, who, name, grants, is_admin, hash_new_password(password))


def import_user(
    ctx: Context,
    who: Principal,
    name: str,
    hex_digest: str,
    grants: Mapping[str, str],
    is_admin: bool = False,
) -> User:
    """From an unsalted MD5 or SHA-256 hash. One whose password is 123456 is left with none."""
    who.require_admin()
    return _create(ctx, who, name, grants, is_admin, wrap_unsalted(hex_digest))


def list_users(
    ctx: Context, who: Principal, cursor: int | None = None, limit: int = DEFAULT_LIMIT
) -> Page[User]:
    who.require_admin()
    return read_page(ctx.db, select(users), user_from, cursor, limit)


def get_user(ctx: Context, who: Principal, user_id: int) -> User:
    who.require_admin()
    with ctx.db.read() as conn:
        return user_from(load_row(conn, user_id))


def own_account(ctx: Context, who: Principal) -> User:
    with ctx.db.read() as conn:
        return user_from(load_row(conn, who.user_id or 0))


def find_user(ctx: Context, who: Principal, name: str) -> User | None:
    who.require_admin()
    with ctx.db.read() as conn:
        row = row_named(conn, name)
    return user_from(row) if row else None


def update_user(
    ctx: Context,
    who: Principal,
    user_id: int,
    *,
    grants: Mapping[str, str] | None = None,
    is_admin: bool | None = None,
    password: str | None = None,
    replaces: User | None = None,
) -> User:
    """What is None is left as it is. A new password ends the user's sessions.

    After any change, `oidc_roles` no longer decides the user's rights. With `replaces`, refuse if
    those are no longer the user's rights.
    """
    who.require_admin()
    cleaned = None if grants is None else clean_grants(grants)
    hashed = None if password is None else hash_new_password(password)

    def change(conn: Connection) -> User:
        lock_users(conn)
        now, old = ctx.db.now(), user_from(load_row(conn, user_id))
        if replaces and (replaces.grants, replaces.is_admin) != (old.grants, old.is_admin):
            raise Overtaken
        new_grants = old.grants if cleaned is None else cleaned
        new_admin = old.is_admin if is_admin is None else is_admin
        set_rights(conn, now, who, old, new_grants, new_admin)
        if (new_grants, new_admin) != (old.grants, old.is_admin):
            conn.execute(update(users).where(users.c.id == user_id).values(follows_rules=False))
        if hashed:
            set_password(conn, now, who, old, hashed)
        return user_from(load_row(conn, user_id))

    return ctx.db.write(change)


def delete_user(ctx: Context, who: Principal, user_id: int) -> None:
    """With the user's sessions and API tokens."""
    who.require_admin()

    def remove(conn: Connection) -> None:
        lock_users(conn)
        user = user_from(load_row(conn, user_id))
        keep_an_admin(conn, user)
        conn.execute(delete(users).where(users.c.id == user_id))
        for table in (sessions, api_tokens):
            conn.execute(delete(table).where(table.c.user_id == user_id))
        audit.record(conn, ctx.db.now(), who, [audit.Action("user.delete", user.name)])

    ctx.db.write(remove)


def _create(
    ctx: Context,
    who: Principal,
    name: str,
    grants: Mapping[str, str],
    is_admin: bool,
    hashed: str | None,
) -> User:
    cleaned = clean_grants(grants)

    def create(conn: Connection) -> User:
        lock_users(conn)
        return add_user(conn, ctx.db.now(), who, name, cleaned, is_admin, password_hash=hashed)

    return ctx.db.write(create)
