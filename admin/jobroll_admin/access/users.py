"""Users and their rights.

Every change takes one lock for the whole cluster, so two administrators who remove each other at
the same moment cannot both succeed.
"""

import unicodedata
from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, Row, delete, insert, select, update

from jobroll_admin.access import audit
from jobroll_admin.access.grants import (
    Grants,
    clean_grants,
    dump_grants,
    load_grants,
    principal_with,
)
from jobroll_admin.access.passwords import hash_new_password, wrap_unsalted
from jobroll_admin.access.principal import Principal
from jobroll_admin.access.secrets import digest
from jobroll_admin.context import Context
from jobroll_admin.db.paging import DEFAULT_LIMIT, Page, page_of
from jobroll_admin.db.sets import upsert
from jobroll_admin.db.tables.access import api_tokens, sessions, sign_in_failures, users
from jobroll_admin.db.tables.cluster import locks
from jobroll_admin.errors import Conflict, NotFound
from jobroll_admin.text import clean_name


class User(Struct):
    id: int
    name: str
    is_admin: bool
    grants: Grants
    has_password: bool
    uses_oidc: bool
    created_at: int
    signed_in_at: int | None

    def principal(self) -> Principal:
        return principal_with(self.name, self.is_admin, self.grants, self.id)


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
    query = select(users).order_by(users.c.id.desc()).limit(limit + 1)
    with ctx.db.read() as conn:
        rows = conn.execute(query if cursor is None else query.where(users.c.id < cursor)).all()
    return page_of([user_from(row) for row in rows], limit, lambda user: user.id)


def get_user(ctx: Context, who: Principal, user_id: int) -> User:
    if who.is_token or who.user_id != user_id:
        who.require_admin()
    with ctx.db.read() as conn:
        return user_from(load_row(conn, user_id))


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
) -> User:
    """What is None is left as it is. A new password ends the user's sessions."""
    who.require_admin()
    cleaned = None if grants is None else clean_grants(grants)
    hashed = None if password is None else hash_new_password(password)

    def change(conn: Connection) -> User:
        lock_users(conn)
        now, old = ctx.db.now(), user_from(load_row(conn, user_id))
        new_grants = old.grants if cleaned is None else cleaned
        set_rights(conn, now, who, old, new_grants, old.is_admin if is_admin is None else is_admin)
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
        _keep_an_admin(conn, user)
        conn.execute(delete(users).where(users.c.id == user_id))
        for table in (sessions, api_tokens):
            conn.execute(delete(table).where(table.c.user_id == user_id))
        audit.record(conn, ctx.db.now(), who, [audit.Deed("user.delete", user.name)])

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


# The rest work inside a caller's transaction. Those that write need `lock_users` first.


def lock_users(conn: Connection) -> None:
    upsert(conn, locks, [{"name": "users"}], replace=["name"])


def name_key(name: str) -> str:
    return digest(unicodedata.normalize("NFKC", name).strip().casefold())


def user_from(row: Row[Any]) -> User:
    return User(
        row.id,
        row.name,
        row.is_admin,
        load_grants(row.grants),
        has_password=row.password_hash is not None,
        uses_oidc=row.oidc_key is not None,
        created_at=row.created_at,
        signed_in_at=row.signed_in_at,
    )


def load_row(conn: Connection, user_id: int) -> Row[Any]:
    if row := conn.execute(select(users).where(users.c.id == user_id)).first():
        return row
    raise NotFound(f"There is no user {user_id}.")


def row_named(conn: Connection, name: str) -> Row[Any] | None:
    return conn.execute(select(users).where(users.c.name_key == name_key(name))).first()


def has_admin(conn: Connection, besides: int = 0) -> bool:
    query = select(users.c.id).where(users.c.is_admin, users.c.id != besides).limit(1)
    return conn.scalar(query) is not None


def add_user(
    conn: Connection,
    now: int,
    who: Principal,
    name: str,
    grants: Grants,
    is_admin: bool,
    *,
    password_hash: str | None = None,
    oidc_key: str | None = None,
) -> User:
    name = clean_name(name, "name")
    if taken := row_named(conn, name):
        raise Conflict(f"name is taken: there is already a user {taken.name}.")
    new = insert(users).values(
        name=name,
        name_key=name_key(name),
        password_hash=password_hash,
        oidc_key=oidc_key,
        is_admin=is_admin,
        grants=dump_grants(grants),
        created_at=now,
    )
    user = user_from(load_row(conn, conn.execute(new).inserted_primary_key_rows[0].id))
    detail = {"is_admin": is_admin, "grants": grants}
    audit.record(conn, now, who, [audit.Deed("user.create", name, detail=detail)])
    return user


def set_rights(
    conn: Connection, now: int, who: Principal, user: User, grants: Grants, is_admin: bool
) -> None:
    if not is_admin:
        _keep_an_admin(conn, user)
    pairs = {"is_admin": (user.is_admin, is_admin), "grants": (user.grants, grants)}
    if detail := {field: [old, new] for field, (old, new) in pairs.items() if old != new}:
        values = {"is_admin": is_admin, "grants": dump_grants(grants)}
        conn.execute(update(users).where(users.c.id == user.id).values(values))
        audit.record(conn, now, who, [audit.Deed("user.edit", user.name, detail=detail)])


def set_password(conn: Connection, now: int, who: Principal, user: User, hashed: str) -> None:
    conn.execute(update(users).where(users.c.id == user.id).values(password_hash=hashed))
    conn.execute(delete(sessions).where(sessions.c.user_id == user.id))
    conn.execute(delete(sign_in_failures).where(sign_in_failures.c.name_key == name_key(user.name)))
    audit.record(conn, now, who, [audit.Deed("user.password", user.name)])


def _keep_an_admin(conn: Connection, leaving: User) -> None:
    if leaving.is_admin and not has_admin(conn, besides=leaving.id):
        raise Conflict(f"{leaving.name} is the last administrator. Make another one first.")
