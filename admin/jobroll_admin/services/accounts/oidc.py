"""Who gets in by OpenID Connect, and with what rights.

An account at the provider is worth nothing by itself. A person gets in if an administrator has
invited their verified email address, or if a rule in `oidc_roles` fits them. From then on they are
known by the provider's id for them, as an address can pass to someone else. Nobody is ever joined
to a password user of the same name.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, select, update

from jobroll_admin.access.principal import Principal
from jobroll_admin.access.secrets import digest
from jobroll_admin.config import Settings
from jobroll_admin.context import Context
from jobroll_admin.db.tables.access import sessions, users
from jobroll_admin.errors import Forbidden, Invalid
from jobroll_admin.model.access_options import OidcRoles
from jobroll_admin.services.accounts import user_store as roster
from jobroll_admin.services.accounts.grants import EVERY_APP, Grants, clean_grants, greater
from jobroll_admin.services.accounts.sessions import begin_session
from jobroll_admin.services.accounts.throttle import origin_of
from jobroll_admin.times import HOUR

# Someone whom the provider has shut out is out of the console within this time.
SESSION_MS = 12 * HOUR
RULES = Principal("oidc_roles", is_admin=True)


class NotAdmitted(Forbidden):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} has no access here. Ask an administrator to add you.")
        self.name = name


@dataclass(frozen=True)
class Person:
    key: str
    name: str
    email: str | None
    """Only if the provider vouches for it."""
    groups: frozenset[str]

    @property
    def selectors(self) -> set[str]:
        by_email = {self.email, f"@{self.email.rpartition('@')[2]}"} if self.email else set()
        return by_email | {f"group:{group}" for group in self.groups}


def invite_user(
    ctx: Context, who: Principal, email: str, grants: Mapping[str, str], is_admin: bool = False
) -> roster.User:
    who.require_admin()
    email, cleaned = email.strip().lower(), clean_grants(grants)
    if not all(email.partition("@")):
        raise Invalid("name must be an email address, for a user who has no password.")

    def invite(conn: Connection) -> roster.User:
        roster.lock_users(conn)
        key = _invitation(email)
        return roster.add_user(conn, ctx.db.now(), who, email, cleaned, is_admin, oidc_key=key)

    return ctx.db.write(invite)


def sign_in(ctx: Context, claims: Mapping[str, Any], address: str | None) -> str:
    """`claims` have been verified. Returns a session's token."""
    person = _person(claims, ctx.settings)
    grants, is_admin = _rights(ctx.settings.oidc_roles, person)
    fits_a_rule = bool(grants or is_admin)

    def admit(conn: Connection) -> str | None:
        roster.lock_users(conn)
        now, user = ctx.db.now(), _known(conn, person)
        if user is None:
            if not fits_a_rule:
                return None
            user = roster.add_user(
                conn,
                now,
                RULES,
                person.name,
                grants,
                is_admin,
                oidc_key=person.key,
                follows_rules=True,
            )
        elif user.follows_rules:
            # Taking the rights away is committed even on a refusal, for the user's tokens' sake.
            roster.set_rights(conn, now, RULES, user, grants, is_admin)
            if not fits_a_rule:
                conn.execute(delete(sessions).where(sessions.c.user_id == user.id))
                return None
        return begin_session(conn, now, user, origin_of(address), "console", SESSION_MS)

    if token := ctx.db.write(admit):
        return token
    raise NotAdmitted(person.name)


def _person(claims: Mapping[str, Any], settings: Settings) -> Person:
    # Amazon Cognito writes this flag as text.
    verified = claims.get("email_verified") in (True, "true") and claims.get("email")
    email = str(claims["email"]).strip().lower() if verified else None
    groups = claims.get(settings.oidc_groups_claim) or []
    return Person(
        key=digest(f"subject {claims['iss']} {claims['sub']}"),
        name=email or str(claims.get("preferred_username") or claims["sub"]),
        email=email,
        groups=frozenset(map(str, groups if isinstance(groups, list) else [groups])),
    )


def _rights(rules: OidcRoles, person: Person) -> tuple[Grants, bool]:
    """The most that any fitting rule gives."""
    fitting = [rules[selector] for selector in person.selectors & rules.keys()]
    grants: Grants = {}
    for rights in fitting:
        if rights != "admin":
            given = {EVERY_APP: rights} if isinstance(rights, str) else rights
            grants = greater(grants, clean_grants(given))
    return grants, "admin" in fitting


def _known(conn: Connection, person: Person) -> roster.User | None:
    """Takes up an invitation, if there is one."""
    query = select(users).where(users.c.oidc_key == person.key)
    if person.email and not conn.execute(query).first():
        invited = users.c.oidc_key == _invitation(person.email)
        conn.execute(update(users).where(invited).values(oidc_key=person.key))
    row = conn.execute(query).first()
    return roster.user_from(row) if row else None


def _invitation(email: str) -> str:
    return digest(f"invitation {email}")
