"""API tokens. Each use reads the token and its owner afresh, so a change holds at once."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from hmac import compare_digest
from typing import Any

from msgspec import Struct
from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    bindparam,
    delete,
    insert,
    select,
    true,
    update,
)

from jobroll_admin.access import audit
from jobroll_admin.access.executor_tokens import Scope
from jobroll_admin.access.principal import Principal
from jobroll_admin.access.secrets import digest, new_token
from jobroll_admin.context import Context
from jobroll_admin.db.paging import DEFAULT_LIMIT, Page, read_page
from jobroll_admin.db.tables.access import api_tokens, users
from jobroll_admin.errors import Conflict, Forbidden, Invalid, NotFound, Unauthenticated
from jobroll_admin.phrases import _
from jobroll_admin.services.accounts.grants import (
    EVERY_APP,
    Grants,
    clean_grants,
    dump_grants,
    lesser,
    load_grants,
    principal_with,
)
from jobroll_admin.services.accounts.user_store import lock_users
from jobroll_admin.text import NAME_LIMIT, clean_name, storable
from jobroll_admin.times import MINUTE, time_text
from jobroll_executor.credentials import Credentials

# Lets a secret scanner, or a person, tell what a stray token is for.
PREFIX = "jobroll_"
USE_NOTED_EVERY_MS = MINUTE
EVERYTHING: Grants = {EVERY_APP: "editor"}

PROVISIONING = Principal("provisioning token", is_admin=True, is_token=True)
LOCAL = replace(PROVISIONING, name="local CLI")

WITH_OWNER = select(
    api_tokens,
    users.c.name.label("owner"),
    users.c.is_admin.label("owner_is_admin"),
    users.c.grants.label("owner_grants"),
).outerjoin(users, users.c.id == api_tokens.c.user_id)
BY_DIGEST = WITH_OWNER.where(api_tokens.c.digest == bindparam("digest"))


class Rights(Struct):
    is_admin: bool
    grants: Grants


class ApiToken(Struct):
    id: int
    name: str
    hint: str
    """Its last four characters."""
    owner: str | None
    is_admin: bool
    grants: Grants
    created_at: int
    expires_at: int | None
    used_at: int | None
    effective: Rights
    """What it can do now, which is less if its owner has lost a right."""


def principal_for_token(ctx: Context, token: str) -> Principal:
    token = token.strip()
    hashed, configured = digest(token), ctx.settings.api_token
    if configured and compare_digest(hashed, digest(configured.get_secret_value())):
        return PROVISIONING
    if token.startswith(PREFIX):
        with ctx.db.read() as conn:
            row = conn.execute(BY_DIGEST, {"digest": hashed}).first()
        if row and (row.user_id is None or row.owner):
            return _use(ctx, row)
    local = Credentials.read(ctx.settings.data_dir)
    if local and compare_digest(hashed, digest(local.api_token)):
        return LOCAL
    raise Unauthenticated("The API token is wrong, or was revoked. The console makes new ones.")


def caller_for_token(ctx: Context, token: str) -> Principal | Scope:
    """For the calls that take an executor's token as well as an API token."""
    try:
        return ctx.tokens.scope(token)
    except Unauthenticated:
        return principal_for_token(ctx, token)


def registry_access(ctx: Context, token: str) -> Callable[[str], bool]:
    """Whether the token may see an app in the registry."""
    caller = caller_for_token(ctx, token)
    return caller.covers if isinstance(caller, Scope) else partial(caller.can, "viewer")


def create_token(
    ctx: Context,
    who: Principal,
    name: str,
    grants: Mapping[str, str],
    is_admin: bool = False,
    expires_at: int | None = None,
    *,
    unique_name: bool = False,
) -> tuple[ApiToken, str]:
    """Returns the record and the token itself, which is not stored.

    With `unique_name`, a request that is sent twice makes one token.
    """
    _require_person_or_admin(who)
    name, scope = clean_name(name, "name"), clean_grants(grants)
    if is_admin:
        who.require_admin()
    elif not scope:
        raise Invalid(
            _(
                "%(field)s must give the token a role in at least one app, or in every app (*).",
                field="grants",
            )
        )
    for app, role in scope.items():
        # A role in every app is harmless to ask for: it reaches only as far as its owner's.
        if app != EVERY_APP:
            who.require(role, app)
    if expires_at is not None and expires_at <= ctx.db.now():
        raise Invalid("expires_at must be in the future.")
    token = PREFIX + new_token()

    def create(conn: Connection) -> ApiToken:
        if unique_name:
            lock_users(conn)
            same = api_tokens.c.user_id == who.user_id, api_tokens.c.name == name
            if conn.scalar(select(api_tokens.c.id).where(*same).limit(1)):
                raise Conflict(
                    _(
                        "You already have a token named %(name)s. Choose another name, or revoke "
                        "it.",
                        name=name,
                    )
                )
        now = ctx.db.now()
        new = insert(api_tokens).values(
            digest=digest(token),
            name=name,
            hint=token[-4:],
            user_id=who.user_id,
            is_admin=is_admin,
            grants=dump_grants(scope),
            created_at=now,
            expires_at=expires_at,
        )
        conn.execute(new)
        detail = {"is_admin": is_admin, "grants": scope}
        audit.record(conn, now, who, [audit.Action("token.create", name, detail=detail)])
        return _token_from(conn.execute(BY_DIGEST, {"digest": digest(token)}).one())

    return ctx.db.write(create), token


def list_tokens(
    ctx: Context, who: Principal, cursor: int | None = None, limit: int = DEFAULT_LIMIT
) -> Page[ApiToken]:
    """One's own tokens, or everyone's for an administrator."""
    return read_page(ctx.db, WITH_OWNER.where(_managed_by(who)), _token_from, cursor, limit)


def revoke_token(ctx: Context, who: Principal, token_id: int) -> None:
    chosen = (api_tokens.c.id == token_id) & _managed_by(who)

    def revoke(conn: Connection) -> None:
        if (row := conn.execute(WITH_OWNER.where(chosen)).first()) is None:
            raise NotFound(_("There is no API token %(id)s.", id=token_id))
        conn.execute(delete(api_tokens).where(chosen))
        action = audit.Action("token.revoke", row.name, detail={"owner": row.owner})
        audit.record(conn, ctx.db.now(), who, [action])

    ctx.db.write(revoke)


def _use(ctx: Context, row: Row[Any]) -> Principal:
    now = ctx.db.now()
    if row.expires_at is not None and row.expires_at <= now:
        raise Unauthenticated(f"The API token expired at {time_text(row.expires_at)}.")
    if now - (row.used_at or 0) >= USE_NOTED_EVERY_MS:
        note = update(api_tokens).where(api_tokens.c.id == row.id).values(used_at=now)
        ctx.db.write(lambda conn: conn.execute(note))
    rights = _effective_rights(row)
    name = f"{row.owner} (token {row.name})" if row.owner else f"token {row.name}"
    return principal_with(
        storable(name, NAME_LIMIT), rights.is_admin, rights.grants, row.user_id, is_token=True
    )


def _effective_rights(row: Row[Any]) -> Rights:
    grants = load_grants(row.grants)
    if not row.owner or row.owner_is_admin:
        return Rights(row.is_admin, grants)
    return Rights(
        False, lesser(EVERYTHING if row.is_admin else grants, load_grants(row.owner_grants))
    )


def _require_person_or_admin(who: Principal) -> None:
    """Otherwise a limited token could create its own replacement, or revoke its owner's others."""
    if not who.is_admin and (who.is_token or who.user_id is None):
        raise Forbidden("Only an administrator's token can manage tokens. Use the console.")


def _managed_by(who: Principal) -> ColumnElement[bool]:
    _require_person_or_admin(who)
    return true() if who.is_admin else api_tokens.c.user_id == who.user_id


def _token_from(row: Row[Any]) -> ApiToken:
    return ApiToken(
        row.id,
        row.name,
        row.hint,
        row.owner,
        row.is_admin,
        load_grants(row.grants),
        row.created_at,
        row.expires_at,
        row.used_at,
        _effective_rights(row),
    )
