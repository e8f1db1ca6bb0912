"""XXL-JOB's executor groups, as apps with the same ids."""

from dataclasses import dataclass, field

from sqlalchemy import Connection, delete, insert, select

from jobroll_admin.access.executor_tokens import WELL_KNOWN_TOKEN
from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import among, upsert
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.registry import apps
from jobroll_admin.errors import Invalid
from jobroll_admin.registry.addresses import clean_address
from jobroll_admin.services.apps import save_app, set_app_token
from jobroll_admin.services.jobs.queries import LIVE
from jobroll_admin.text import CONTROL, NAME_LIMIT, clean_name
from jobroll_admin.xxl.jobinfo import split_list
from jobroll_admin.xxl.migration.report import Report
from jobroll_admin.xxl.migration.source import Row


@dataclass
class Group:
    id: int
    app: str
    title: str
    addresses: list[str] = field(default_factory=list)
    token: str | None = None
    keeps_id: bool = True
    is_new: bool = True
    """False for an app that someone, or an earlier import, has already set up."""


def plan_groups(ctx: Context, rows: list[Row], report: Report) -> dict[int, Group]:
    """By XXL-JOB's id. Groups that share their executors become one app."""
    groups: dict[int, Group] = {}
    by_name: dict[str, Group] = {}
    # Executors register under the name, so a group that relies on registration keeps it.
    for row in sorted(rows, key=lambda row: (row["address_type"], row["id"])):
        subject = f"app {row['id']} {row['app_name']}"
        try:
            group = _group(ctx, row, subject, report)
        except Invalid as error:
            report.refuse(subject, error)
            continue
        namesake = by_name.get(group.app)
        if namesake and namesake.addresses == group.addresses:
            report.note(subject, f"It is merged into app {namesake.id}, which has the same name.")
            groups[group.id] = namesake
            continue
        if namesake:
            group.app = f"{group.app}-{group.id}"
            report.note(subject, f"Another group has its name, so it is named {group.app}.")
        groups[group.id] = by_name[group.app] = group
    _compare_with_stored(ctx, list(by_name.values()), report)
    return groups


def write_groups(ctx: Context, who: Principal, groups: list[Group]) -> None:
    """The sequence of app ids must already be past theirs."""
    ctx.db.write(lambda conn: _number(conn, ctx.db.now(), [g for g in groups if g.keeps_id]))
    for group in groups:
        if group.is_new:
            save_app(ctx, who, group.app, title=group.title, addresses=group.addresses or None)
            if group.token:
                set_app_token(ctx, who, group.app, group.token)


def _group(ctx: Context, row: Row, subject: str, report: Report) -> Group:
    name = clean_name(row["app_name"] or "", "app_name")
    title = CONTROL.sub(" ", row.get("title") or row.get("name") or "").strip()
    group = Group(row["id"], name, title[:NAME_LIMIT] or name)
    for address in split_list(row["address_list"] or "") if row["address_type"] else ():
        try:
            group.addresses.append(clean_address(address, ctx.settings.executor_networks))
        except Invalid as error:
            report.refuse(f"an address of {subject}", error)
    group.addresses.sort()
    if row["address_type"] and not group.addresses:
        report.note(subject, "It has no usable address, so executors that register get its work.")
    group.token = (row.get("access_token") or "").strip() or None
    if group.token == WELL_KNOWN_TOKEN:
        group.token = None
        report.note(subject, f"Its token is {WELL_KNOWN_TOKEN}, so it gets the shared one instead.")
    return group


def _compare_with_stored(ctx: Context, groups: list[Group], report: Report) -> None:
    """An app that appeared with a heartbeat gives up its id. One that has jobs keeps it."""
    with ctx.db.read() as conn:
        stored = {row.name: row for row in conn.execute(select(apps))}
        in_use = set(conn.scalars(select(jobs.c.app).where(LIVE).distinct())) & stored.keys()
    held = {stored[name].id: name for name in in_use}
    for group in groups:
        group.is_new = group.app not in stored or stored[group.app].title is None
        if held.get(group.id) != group.app and (group.id in held or group.app in in_use):
            group.keeps_id = False
            report.note(
                f"app {group.id} {group.app}",
                "An app that has jobs here already has its id or its name, so its id (jobGroup) "
                "is another. /jobgroup/pageList shows which.",
            )


def _number(conn: Connection, now: int, groups: list[Group]) -> None:
    """Nothing refers to an app by id, so one that is in the way is simply stored anew."""
    wanted = {group.app: group.id for group in groups}
    taken = set(wanted.values())
    displaced = [
        row._asdict()
        for row in conn.execute(select(apps).with_for_update())
        if wanted.get(row.name) != row.id and (row.name in wanted or row.id in taken)
    ]
    conn.execute(delete(apps).where(among(apps.c.id, [row.pop("id") for row in displaced])))
    for row in displaced:
        kept = {"id": wanted[row["name"]]} if row["name"] in wanted else {}
        conn.execute(insert(apps).values(row | kept))
    rows = [{"id": id, "name": name, "created_at": now} for name, id in wanted.items()]
    upsert(conn, apps, rows, key=["name"])
