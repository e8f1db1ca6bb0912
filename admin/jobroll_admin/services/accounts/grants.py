"""Grants: a role for each of some apps, where the app `*` stands for all of them."""

from collections.abc import Mapping
from typing import get_args

from msgspec import json

from jobroll_admin.access.principal import RANK, Principal, Role
from jobroll_admin.errors import Invalid
from jobroll_admin.phrases import _
from jobroll_admin.text import clean_name

Grants = dict[str, Role]

ROLES: dict[str, Role] = {role: role for role in get_args(Role)}
EVERY_APP = "*"
GRANT_LIMIT = 5000


def clean_grants(given: Mapping[str, str]) -> Grants:
    if len(given) > GRANT_LIMIT:
        raise Invalid(f"grants may name at most {GRANT_LIMIT:,} apps; got {len(given):,}.")
    grants: Grants = {}
    for name, text in given.items():
        app, role = clean_name(name, "An app in grants"), ROLES.get(text.strip().lower())
        if role is None:
            raise Invalid(f"grants.{app} must be viewer, operator or editor; got {text[:40]!r}.")
        if grants.setdefault(app, role) != role:
            raise Invalid(
                _(
                    "%(field)s names the app %(app)s twice, with different roles.",
                    field="grants",
                    app=app,
                )
            )
    return grants


def dump_grants(grants: Grants) -> str:
    return json.encode(grants, order="sorted").decode()


def load_grants(stored: str) -> Grants:
    return json.decode(stored, type=Grants)


def role_in(grants: Grants, app: str) -> Role | None:
    return max(grants.get(app), grants.get(EVERY_APP), key=RANK.__getitem__)


def lesser(first: Grants, second: Grants) -> Grants:
    """In each app, the lower of the two roles."""
    roles = {
        app: min(role_in(first, app), role_in(second, app), key=RANK.__getitem__)
        for app in first | second
    }
    return {app: role for app, role in roles.items() if role}


def greater(first: Grants, second: Grants) -> Grants:
    """In each app, the higher of the two roles."""
    return first | {app: role for app, role in second.items() if RANK[role] > RANK[first.get(app)]}


def principal_with(
    name: str, is_admin: bool, grants: Grants, user_id: int | None, *, is_token: bool = False
) -> Principal:
    by_app = {app: role for app, role in grants.items() if app != EVERY_APP}
    return Principal(name, is_admin, by_app, grants.get(EVERY_APP), user_id, is_token)
