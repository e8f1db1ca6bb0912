"""XXL-JOB's users. An ordinary one may do anything to the jobs of the groups that it is given."""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.tables.cluster import audit
from jobroll_admin.errors import Invalid
from jobroll_admin.services.accounts.passwords import unsalted_kind
from jobroll_admin.services.accounts.user_store import name_key
from jobroll_admin.services.accounts.users import find_user
from jobroll_admin.text import clean_name
from jobroll_admin.xxl.jobinfo import split_ids
from jobroll_admin.xxl.migration.groups import Group
from jobroll_admin.xxl.migration.report import Report
from jobroll_admin.xxl.migration.source import Row

ADMINISTRATOR = 1


class NewUser(NamedTuple):
    name: str
    hex_digest: str
    grants: dict[str, str]
    is_admin: bool


def plan_users(
    ctx: Context, who: Principal, rows: list[Row], groups: Mapping[int, Group], report: Report
) -> list[NewUser]:
    with ctx.db.read() as conn:
        names = conn.scalars(select(audit.c.subject).where(audit.c.action == "user.delete"))
        deleted = set(map(name_key, names))
    planned, taken = [], set()
    for row in rows:
        subject = f"user {row['username']}"
        try:
            name = clean_name(row["username"], "username")
        except Invalid as error:
            report.refuse(subject, error)
            continue
        if name_key(name) in taken or find_user(ctx, who, name):
            report.note(subject, "A user here has this name, and keeps its password and rights.")
            continue
        if name_key(name) in deleted:
            report.note(subject, "A user of this name was deleted here, and is not brought back.")
            continue
        taken.add(name_key(name))
        if unsalted_kind(row["password"]) is None:
            report.note(
                subject,
                "The password is 123456 or unreadable, so it will not work. "
                "`jobroll reset-password NAME` makes a new one.",
            )
        ids, _ = split_ids(row["permission"] or "")
        grants = {groups[id].app: "editor" for id in ids if id in groups}
        planned.append(NewUser(name, row["password"], grants, row["role"] == ADMINISTRATOR))
    return planned
