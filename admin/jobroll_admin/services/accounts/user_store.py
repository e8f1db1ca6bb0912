"""The users' rows, for use inside a caller's transaction.

Whatever writes calls `lock_users` first. That is one lock for the whole cluster, so two
administrators who remove each other at the same moment cannot both succeed.
"""

import unicodedata
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, Row, delete, insert, select, update

from jobroll_admin.access import audit
from jobroll_admin.access.principal import Principal
from jobroll_admin.access.secrets import digest
from jobroll_admin.db.database import take_lock
from jobroll_admin.db.tables.access import sessions, sign_in_failures, users
from jobroll_admin.errors import Conflict, NotFound
from jobroll_admin.phrases import _
from jobroll_admin.services.accounts.grants import Grants, dump_grants, load_grants, principal_with
from jobroll_admin.text import clean_name


class User(Struct):
    id: int
    name: str
    is_admin: bool
    grants: Grants
    has_password: bool
    uses_oidc: bool
    follows_rules: bool
    created_at: int
    signed_in_at: int | None

    def principal(self) -> Principal:
        return principal_with(self.name, self.is_admin, self.grants, self.id)


def lock_users(conn: Connection) -> None:
    take_lock(conn, "users")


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
        follows_rules=row.follows_rules,
        created_at=row.created_at,
        signed_in_at=row.signed_in_at,
    )


def load_row(conn: Connection, user_id: int) -> Row[Any]:
    if row := conn.execute(select(users).where(users.c.id == user_id)).first():
        return row
    raise NotFound(_("There is no user %(id)s.", id=user_id))


def row_named(conn: Connection, name: str) -> Row[Any] | None:
    return conn.execute(select(users).where(users.c.name_key == name_key(name))).first()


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
    follows_rules: bool = False,
) -> User:
    name = clean_name(name, "name")
    if taken := row_named(conn, name):
        raise Conflict(
            _(
                "%(field)s is taken: there is already a user %(name)s.",
                field="name",
                name=taken.name,
            )
        )
    new = insert(users).values(
        name=name,
        name_key=name_key(name),
        password_hash=password_hash,
        oidc_key=oidc_key,
        follows_rules=follows_rules,
        is_admin=is_admin,
        grants=dump_grants(grants),
        created_at=now,
    )
    conn.execute(new)
    user = user_from(conn.execute(select(users).where(users.c.name_key == name_key(name))).one())
    detail = {"is_admin": is_admin, "grants": grants}
    audit.record(conn, now, who, [audit.Action("user.create", name, detail=detail)])
    return user


def set_rights(
    conn: Connection, now: int, who: Principal, user: User, grants: Grants, is_admin: bool
) -> None:
    if not is_admin:
        keep_an_admin(conn, user)
    pairs = {"is_admin": (user.is_admin, is_admin), "grants": (user.grants, grants)}
    if detail := {field: [old, new] for field, (old, new) in pairs.items() if old != new}:
        values = {"is_admin": is_admin, "grants": dump_grants(grants)}
        conn.execute(update(users).where(users.c.id == user.id).values(values))
        audit.record(conn, now, who, [audit.Action("user.edit", user.name, detail=detail)])


def set_password(conn: Connection, now: int, who: Principal, user: User, hashed: str) -> None:
    # Rules are applied at single sign-on, which a password would get around.
    values = {"password_hash": hashed, "follows_rules": False}
    conn.execute(update(users).where(users.c.id == user.id).values(values))
    conn.execute(delete(sessions).where(sessions.c.user_id == user.id))
    conn.execute(delete(sign_in_failures).where(sign_in_failures.c.name_key == name_key(user.name)))
    audit.record(conn, now, who, [audit.Action("user.password", user.name)])


def keep_an_admin(conn: Connection, leaving: User) -> None:
    can_sign_in = users.c.password_hash.is_not(None) | users.c.signed_in_at.is_not(None)
    others = select(users.c.id).where(users.c.is_admin, can_sign_in, users.c.id != leaving.id)
    if leaving.is_admin and conn.scalar(others.limit(1)) is None:
        raise Conflict(
            _("%(name)s is the last administrator. Make another one first.", name=leaving.name)
        )
