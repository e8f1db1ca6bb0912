"""Signing in with a password, and the sessions that follow.

A session is a row, so ending it ends it on every node, whoever has copied the cookie.
"""

import logging
from typing import Any, Literal

from sqlalchemy import Connection, Row, delete, insert, select, update

from jobroll_admin.access.principal import Principal
from jobroll_admin.access.secrets import digest, new_token
from jobroll_admin.context import Context
from jobroll_admin.db.tables.access import sessions, users
from jobroll_admin.errors import Unauthenticated
from jobroll_admin.services.accounts import passwords, throttle
from jobroll_admin.services.accounts.user_store import (
    User,
    lock_users,
    name_key,
    row_named,
    set_password,
    user_from,
)
from jobroll_admin.times import DAY

SessionKind = Literal["console", "xxl"]
"""A session works only at the edge that began it: XXL-JOB's API has no CSRF protection."""

SESSION_MS = 7 * DAY
WRONG = "The name or the password is wrong."

log = logging.getLogger(__name__)


def sign_in(ctx: Context, name: str, password: str, address: str | None, kind: SessionKind) -> str:
    """Returns a session's token, or raises Unauthenticated or TooMany."""
    origin = throttle.origin_of(address)
    row = _verify(ctx, name, password, origin)
    wrapped = passwords.is_wrapped(row.password_hash)
    hashed = passwords.hash_password(password) if wrapped else row.password_hash

    def begin(conn: Connection) -> str | None:
        if not _unchanged(conn, row):
            return None
        conn.execute(update(users).where(users.c.id == row.id).values(password_hash=hashed))
        throttle.forgive(conn, row.name_key, origin)
        return begin_session(conn, ctx.db.now(), user_from(row), origin, kind)

    # If the password was changed while we checked it, check it again.
    return ctx.db.write(begin) or sign_in(ctx, name, password, address, kind)


def change_password(ctx: Context, who: Principal, old: str, new: str, address: str | None) -> str:
    """Change the caller's password and end their sessions. Returns a new console session."""
    origin = throttle.origin_of(address)
    row = _verify(ctx, who.name, old, origin)
    hashed = passwords.hash_new_password(new)

    def change(conn: Connection) -> str:
        if not _unchanged(conn, row):
            raise Unauthenticated(WRONG)
        set_password(conn, ctx.db.now(), who, user_from(row), hashed)
        return begin_session(conn, ctx.db.now(), user_from(row), origin, "console")

    return ctx.db.write(change)


def principal_for_session(ctx: Context, token: str | None, kind: SessionKind) -> Principal:
    query = (
        select(users)
        .join(sessions, sessions.c.user_id == users.c.id)
        .where(sessions.c.digest == _key(token, kind), sessions.c.expires_at > ctx.db.now())
    )
    with ctx.db.read() as conn:
        if row := conn.execute(query).first():
            return user_from(row).principal()
    raise Unauthenticated("You are not signed in.")


def sign_out(ctx: Context, token: str | None, kind: SessionKind) -> None:
    end = delete(sessions).where(sessions.c.digest == _key(token, kind))
    ctx.db.write(lambda conn: conn.execute(end))


def begin_session(
    conn: Connection, now: int, user: User, origin: str, kind: SessionKind, lasts: int = SESSION_MS
) -> str:
    token = new_token()
    conn.execute(delete(sessions).where(sessions.c.expires_at <= now))
    row = {"digest": _key(token, kind), "user_id": user.id, "expires_at": now + lasts}
    conn.execute(insert(sessions).values(row))
    seen = {"signed_in_at": now, "signed_in_from": origin}
    conn.execute(update(users).where(users.c.id == user.id).values(seen))
    return token


def _verify(ctx: Context, name: str, password: str, origin: str) -> Row[Any]:
    if len(name) > passwords.LONGEST or len(password) > 2 * passwords.LONGEST:
        raise Unauthenticated(WRONG)
    key = name_key(name)

    def admit() -> Row[Any] | None:
        with ctx.db.read() as conn:
            row = row_named(conn, name)
            familiar = row is not None and row.signed_in_from == origin
            throttle.check(conn, ctx.db.now(), key, origin, familiar=familiar)
        return row

    # Check before queueing, so that a throttled caller takes no slot. Check again afterwards, since
    # the attempts ahead in the queue may have reached the limit.
    admit()
    with passwords.hashing_slot():
        row = admit()
        if passwords.matches(row.password_hash if row else None, password) and row:
            return row
        ctx.db.write(lambda conn: throttle.count_failure(conn, ctx.db.now(), key, origin))
    # An unknown name is not logged, since it may be a password typed into the wrong field.
    log.warning("Wrong password for %s from %r.", repr(row.name) if row else "no user", origin)
    raise Unauthenticated(WRONG)


def _unchanged(conn: Connection, row: Row[Any]) -> bool:
    lock_users(conn)
    stored: str | None = conn.scalar(select(users.c.password_hash).where(users.c.id == row.id))
    return bool(stored == row.password_hash)


def _key(token: str | None, kind: SessionKind) -> str:
    return digest(f"{kind} {token}")
