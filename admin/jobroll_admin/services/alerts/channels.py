"""Alert channels. A URL goes in, and comes out only masked."""

from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, Row, delete, func, or_, select, update

from jobroll_admin.access import audit
from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.paging import DEFAULT_LIMIT, Page, read_page
from jobroll_admin.db.sets import among, insert_rows
from jobroll_admin.db.tables.alerts import alerts, channels
from jobroll_admin.errors import Conflict, Invalid, NotFound
from jobroll_admin.model.channel_urls import clean_url, is_email, masked, split_emails
from jobroll_admin.phrases import _
from jobroll_admin.services.alerts.apprise_client import send_now
from jobroll_admin.services.alerts.messages import trial
from jobroll_admin.services.alerts.outbox import with_alerts_lock
from jobroll_admin.services.alerts.problems import problem_phrase
from jobroll_admin.text import clean_name


class Channel(Struct):
    id: int
    name: str
    url: str
    """Masked."""
    sent_at: int | None
    error: str | None
    """Why the last try failed, if it did."""
    retry_at: int | None


class Stuck(Struct):
    """An app's alerts that wait for a channel that is failing, or `missing` altogether."""

    channel: str
    app: str
    count: int
    missing: bool


def channel_names(ctx: Context) -> list[str]:
    """Anyone may know them: they are what a job's `notify` holds."""
    with ctx.db.read() as conn:
        return list(conn.scalars(select(channels.c.name).order_by(channels.c.name)))


def list_channels(
    ctx: Context, who: Principal, cursor: int | None = None, limit: int = DEFAULT_LIMIT
) -> Page[Channel]:
    who.require_admin()
    return read_page(ctx.db, select(channels), _channel, cursor, limit)


def get_channel(ctx: Context, who: Principal, channel_id: int) -> Channel:
    who.require_admin()
    with ctx.db.read() as conn:
        return _channel(_row(conn, channel_id))


def list_stuck(ctx: Context, who: Principal) -> list[Stuck]:
    missing = channels.c.id.is_(None)
    query = (
        select(alerts.c.channel, alerts.c.app, func.count(), func.count(channels.c.id))
        .outerjoin(channels, channels.c.name == alerts.c.channel)
        .where(alerts.c.due_at > 0, or_(missing, channels.c.failures > 0), who.sees(alerts.c.app))
        .group_by(alerts.c.channel, alerts.c.app)
        .order_by(alerts.c.channel, alerts.c.app)
    )
    with ctx.db.read() as conn:
        return [Stuck(name, app, n, not known) for name, app, n, known in conn.execute(query)]


def create_channel(ctx: Context, who: Principal, name: str, url: str) -> Channel:
    """Alerts that were waiting for this name go to it."""
    who.require_admin()
    name, url = clean_name(name, "name"), _checked(ctx, url)

    def create(conn: Connection) -> Channel:
        if conn.scalar(select(channels.c.id).where(channels.c.name == name)):
            raise Conflict(
                _("%(field)s: there is already a channel named %(name)s.", field="name", name=name)
            )
        [id] = _insert(conn, ctx.db.now(), who, {name: url})
        return _channel(_row(conn, id))

    return with_alerts_lock(ctx, create)


def set_channel_url(ctx: Context, who: Principal, channel_id: int, url: str) -> Channel:
    """Alerts that were waiting for a retry go to the new URL at once."""
    who.require_admin()
    url = _checked(ctx, url)

    def change(conn: Connection) -> Channel:
        name = _row(conn, channel_id).name
        conn.execute(update(channels).where(channels.c.id == channel_id).values(url=url))
        _end_backoff(conn, channel_id)
        audit.record(conn, ctx.db.now(), who, [_audit_action("channel.edit", name, url)])
        return _channel(_row(conn, channel_id))

    return with_alerts_lock(ctx, change)


def delete_channel(ctx: Context, who: Principal, channel_id: int) -> None:
    """Its alerts, now and later, wait for a channel of that name, or to be discarded."""
    who.require_admin()

    def remove(conn: Connection) -> None:
        row = _row(conn, channel_id)
        conn.execute(delete(channels).where(channels.c.id == channel_id))
        audit.record(conn, ctx.db.now(), who, [_audit_action("channel.delete", row.name, row.url)])

    with_alerts_lock(ctx, remove)


def discard_alerts(ctx: Context, who: Principal, name: str) -> None:
    """Drop all that is waiting for the channel of this name, whether or not there is one."""
    who.require_admin()
    name = clean_name(name, "channel")

    def discard(conn: Connection) -> None:
        if conn.execute(delete(alerts).where(alerts.c.channel == name)).rowcount:
            audit.record(conn, ctx.db.now(), who, [audit.Action("channel.discard", name)])

    with_alerts_lock(ctx, discard)


def try_channel(ctx: Context, who: Principal, channel_id: int) -> str | None:
    """Send a test message now. Returns what went wrong, if anything did."""
    who.require_admin()
    with ctx.db.read() as conn:
        row = _row(conn, channel_id)
    error = send_now(ctx.settings, row.url, trial(row.name, ctx.settings))

    def record(conn: Connection) -> None:
        outcome = {"error": error} if error else {"error": None, "sent_at": ctx.db.now()}
        conn.execute(update(channels).where(channels.c.id == channel_id).values(outcome))
        if not error:
            _end_backoff(conn, channel_id)
        audit.record(conn, ctx.db.now(), who, [audit.Action("channel.test", row.name)])

    with_alerts_lock(ctx, record)
    return error


def try_url(ctx: Context, who: Principal, name: str, url: str) -> str | None:
    """As `try_channel`, for a URL that has not been saved."""
    who.require_admin()
    name, url = clean_name(name, "name"), clean_url(url)
    error = send_now(ctx.settings, url, trial(name, ctx.settings))
    action = _audit_action("channel.test", name, url)
    ctx.db.write(lambda conn: audit.record(conn, ctx.db.now(), who, [action]))
    return error


def ensure_email_channels(
    conn: Connection, now: int, who: Principal, text: str
) -> tuple[list[str], list[str]]:
    """A channel for each address in `text`, named by it. Returns the names, and what was none."""
    who.require_admin()
    names, rejected = split_emails(text)
    known = set(conn.scalars(select(channels.c.name).where(among(channels.c.name, names))))
    _insert(conn, now, who, {name: name for name in names if name not in known})
    return names, rejected


def _checked(ctx: Context, text: str) -> str:
    url = clean_url(text)
    if not is_email(url) and (problem := send_now(ctx.settings, url)):
        raise Invalid(_("%(field)s: %(cause)s", field="url", cause=problem_phrase(problem)))
    return url


def _insert(conn: Connection, now: int, who: Principal, urls: dict[str, str]) -> list[int]:
    audit.record(conn, now, who, [_audit_action("channel.create", *each) for each in urls.items()])
    columns = ["name", "url", "held_until", "rested_at", "failures"]
    return insert_rows(conn, channels, columns, [(*each, 0, 0, 0) for each in urls.items()])


def _end_backoff(conn: Connection, channel_id: int) -> None:
    """A channel that is not failing keeps `held_until`: that is the lease of a send in flight."""
    change = update(channels).where(channels.c.id == channel_id).values(error=None)
    conn.execute(change)
    conn.execute(change.where(channels.c.failures > 0).values(held_until=0, failures=0))


def _row(conn: Connection, channel_id: int) -> Row[*tuple[Any, ...]]:
    if row := conn.execute(select(channels).where(channels.c.id == channel_id)).first():
        return row
    raise NotFound(_("There is no channel %(id)s.", id=channel_id))


def _channel(row: Row[*tuple[Any, ...]]) -> Channel:
    retry_at = row.held_until if row.failures else None
    return Channel(row.id, row.name, masked(row.url), row.sent_at, row.error, retry_at)


def _audit_action(action: str, name: str, url: str) -> audit.Action:
    return audit.Action(action, name, detail={"url": masked(url)})
