"""Who gets in by OpenID Connect, and with what rights.

An account at the provider is worth nothing by itself. A person gets in if an administrator has
invited their verified email address, or if a rule in `oidc_roles` fits them. From then on they are
known by the provider's id for them, as an address can pass to someone else. Nobody is ever joined
to a password user of the same name.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, select, update

from jobroll_admin.access.principal import Principal
from jobroll_admin.access.secrets import digest
from jobroll_admin.config import Settings
from jobroll_admin.context import Context
from jobroll_admin.db.tables.access import sessions, users
from jobroll_admin.errors import Forbidden, Invalid, Refusal
from jobroll_admin.model.access_options import OidcRoles
from jobroll_admin.phrases import _
from jobroll_admin.services.accounts import user_store
from jobroll_admin.services.accounts.grants import EVERY_APP, Grants, clean_grants, greater
from jobroll_admin.services.accounts.sessions import begin_session
from jobroll_admin.services.accounts.throttle import origin_of
from jobroll_admin.times import HOUR

# Someone whom the provider has shut out is out of the console within this time.
SESSION_MS = 12 * HOUR
RULES = Principal("oidc_roles", is_admin=True)
GOOGLE = ("https://accounts.google.com", "accounts.google.com")

Claims = Mapping[str, Any]

log = logging.getLogger(__name__)


class NotAdmitted(Forbidden):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} has no access here. Ask an administrator to add you.")
        self.name = name


class PrivateAccount(NotAdmitted):
    """A Google account with an organisation's address, which that organisation does not manage."""


class GroupsLeftOut(Forbidden):
    """The token only says where the groups could be fetched, so the rules cannot be applied."""


class UserinfoNeeded(Refusal):
    """The userinfo call failed, and the ID token alone is not enough."""

    status = 502


@dataclass(frozen=True)
class Person:
    key: str
    name: str
    email: str | None
    """Only if the provider vouches for it."""
    groups: frozenset[str]
    is_private_account: bool

    @property
    def selectors(self) -> set[str]:
        by_email = {self.email, _domain_selector(self.email)} if self.email else set()
        return by_email | {f"group:{group}" for group in self.groups}


def invite_user(
    ctx: Context, who: Principal, email: str, grants: Mapping[str, str], is_admin: bool = False
) -> user_store.User:
    who.require_admin()
    email, cleaned = email.strip().lower(), clean_grants(grants)
    if not all(email.partition("@")):
        raise Invalid(
            _("%(field)s must be an email address, for a user who has no password.", field="name")
        )

    def invite(conn: Connection) -> user_store.User:
        user_store.lock_users(conn)
        key = _invitation(email)
        return user_store.add_user(conn, ctx.db.now(), who, email, cleaned, is_admin, oidc_key=key)

    return ctx.db.write(invite)


def sign_in(ctx: Context, id_token: Claims, userinfo: Claims | None, address: str | None) -> str:
    """Returns a session's token. `id_token` is verified; `userinfo` is None if that call failed."""
    claims = _merge(id_token, userinfo or {})
    person = _person(claims, ctx.settings)
    grants, is_admin = _rights(ctx.settings.oidc_roles, person)
    fits_a_rule = bool(grants or is_admin)

    def admit(conn: Connection) -> str | None:
        user_store.lock_users(conn)
        now, user = ctx.db.now(), _find_user(conn, person)
        if user is None or user.follows_rules:
            _require_claims_for_rules(ctx.settings, claims, userinfo_failed=userinfo is None)
        if user is None:
            if not fits_a_rule:
                return None
            user = user_store.add_user(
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
            # The loss of rights is committed even on a refusal, so that the user's API tokens
            # lose them too.
            user_store.set_rights(conn, now, RULES, user, grants, is_admin)
            if not fits_a_rule:
                conn.execute(delete(sessions).where(sessions.c.user_id == user.id))
                return None
        return begin_session(conn, now, user, origin_of(address), "console", SESSION_MS)

    if token := ctx.db.write(admit):
        return token
    if userinfo is None and "email_verified" not in claims:
        raise UserinfoNeeded("Without the userinfo call, no invitation can be found.")
    raise (PrivateAccount if person.is_private_account else NotAdmitted)(person.name)


def _merge(id_token: Claims, userinfo: Claims) -> Claims:
    """One source's `email_verified` must not vouch for the other's address."""
    if "email" in userinfo and "email" in id_token and userinfo["email"] != id_token["email"]:
        return {**userinfo, "email_verified": False, **id_token}
    return {**userinfo, **id_token}


def _person(claims: Claims, settings: Settings) -> Person:
    # Amazon Cognito writes this flag as text.
    verified = claims.get("email_verified") in (True, "true") and claims.get("email")
    email = str(claims["email"]).strip().lower() if verified else None
    is_private = bool(email and _is_private_account(claims, email, settings.oidc_roles))
    groups = claims.get(settings.oidc_groups_claim) or []
    return Person(
        key=digest(f"subject {claims['iss']} {claims['sub']}"),
        name=email or str(claims.get("preferred_username") or claims["sub"]),
        email=None if is_private else email,
        groups=frozenset(map(str, groups if isinstance(groups, list) else [groups])),
        is_private_account=is_private,
    )


def _is_private_account(claims: Claims, email: str, rules: OidcRoles) -> bool:
    """Whether the address is in a domain that has a rule, but the account is not that domain's.

    Anyone who once received mail at an address can keep a Google account with it, verified. Only
    the `hd` claim says that an organisation manages the account.
    """
    domain = _domain_selector(email)
    managed_by = f"@{claims.get('hd', 'gmail.com')}".lower()
    return claims["iss"] in GOOGLE and domain in rules and domain != managed_by


def _require_claims_for_rules(settings: Settings, claims: Claims, *, userinfo_failed: bool) -> None:
    """Refuse to apply the rules to claims that are known to be incomplete."""
    groups = settings.oidc_groups_claim
    is_group_rule = [selector.startswith("group:") for selector in settings.oidc_roles]
    lacks_groups = any(is_group_rule) and groups not in claims
    lacks_email = not all(is_group_rule) and not {"email", "email_verified"} <= claims.keys()
    # `_claim_names` is OpenID Connect's pointer to claims kept elsewhere; `hasgroups` is Entra's.
    elsewhere = {*claims.get("_claim_names", ()), *(["groups"] if claims.get("hasgroups") else ())}
    if lacks_groups and groups in elsewhere:
        problem = f"The provider left the claim {groups} out of the token for {claims['sub']!r}."
        log.warning("%s Have it send only the groups that are assigned to Jobroll.", problem)
        raise GroupsLeftOut(problem)
    if userinfo_failed and (lacks_groups or lacks_email):
        raise UserinfoNeeded("Without the userinfo call, oidc_roles cannot be applied.")


def _domain_selector(email: str) -> str:
    return f"@{email.rpartition('@')[2]}"


def _rights(rules: OidcRoles, person: Person) -> tuple[Grants, bool]:
    """The most that any fitting rule gives."""
    fitting = [rules[selector] for selector in person.selectors & rules.keys()]
    grants: Grants = {}
    for rights in fitting:
        if rights != "admin":
            given = {EVERY_APP: rights} if isinstance(rights, str) else rights
            grants = greater(grants, clean_grants(given))
    return grants, "admin" in fitting


def _find_user(conn: Connection, person: Person) -> user_store.User | None:
    """On a first sign-in, this binds an invited user to the person's account."""
    query = select(users).where(users.c.oidc_key == person.key)
    if person.email and not conn.execute(query).first():
        invited = users.c.oidc_key == _invitation(person.email)
        conn.execute(update(users).where(invited).values(oidc_key=person.key))
    row = conn.execute(query).first()
    return user_store.user_from(row) if row else None


def _invitation(email: str) -> str:
    return digest(f"invitation {email}")
