"""Trouble that no run reports: no recent success, an old backlog, and an app without executors.

Each is watched from when it is first seen, and is an alert once it has lasted long enough. So a
job that was just created or resumed has its whole period, and a rolling restart goes unremarked.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import urlencode

from msgspec import json
from sqlalchemy import Connection, delete, select

from jobroll_admin.context import Context
from jobroll_admin.db.sets import among, upsert
from jobroll_admin.db.tables.alerts import alerts, watches
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.registry import apps
from jobroll_admin.phrases import Phrase, _
from jobroll_admin.registry.changes import read_state
from jobroll_admin.registry.sweep import in_grace
from jobroll_admin.runs.queue import oldest_due_times
from jobroll_admin.services.alerts.audience import load_audiences
from jobroll_admin.services.alerts.messages import alert_wording
from jobroll_admin.services.alerts.outbox import (
    LONGEST_QUIET_MS,
    Event,
    Kind,
    add_events,
    with_alerts_lock,
)
from jobroll_admin.services.jobs.overview import LAST_SUCCESS
from jobroll_admin.services.jobs.queries import LIVE, STATUSES
from jobroll_admin.times import DAY


@dataclass(frozen=True)
class Watch:
    since: int
    alerted: frozenset[str] = frozenset()


@dataclass
class Findings:
    watches: dict[str, Watch] = field(default_factory=dict)
    """Everything that should now be watched, by subject."""
    events: list[Event] = field(default_factory=list)


Look = Callable[[Context, Connection, dict[str, Watch], Collection[str] | None], Findings]
"""Takes the watches so far, and the subjects to look at: None is all."""


def watch(ctx: Context) -> float:
    """Returns the seconds until the next pass."""
    looks: dict[Kind, Look] = {
        "overdue": _look_at_successes,
        "backlog": _look_at_backlogs,
        "executors": _look_at_apps,
    }
    for kind, look in looks.items():
        with ctx.db.read() as conn:
            old = _load(conn, kind, None)
            new = look(ctx, conn, old, None).watches
        # Looking at everything takes no lock. What differs is looked at again under it.
        if changed := {subject for subject, _ in old.items() ^ new.items()}:
            with_alerts_lock(ctx, partial(_update, ctx, kind, look, changed))
    _prune(ctx)
    return ctx.settings.sweep_seconds


def _update(
    ctx: Context, kind: Kind, look: Look, subjects: Collection[str], conn: Connection
) -> None:
    found = look(ctx, conn, _load(conn, kind, subjects), subjects)
    conn.execute(delete(watches).where(watches.c.kind == kind, among(watches.c.subject, subjects)))
    rows = [
        {"kind": kind, "subject": s, "since": w.since, "alerted": json.encode(w.alerted).decode()}
        for s, w in found.watches.items()
    ]
    upsert(conn, watches, rows)
    add_events(conn, ctx.db.now(), found.events)


def _load(conn: Connection, kind: Kind, subjects: Collection[str] | None) -> dict[str, Watch]:
    query = select(watches).where(watches.c.kind == kind)
    if subjects is not None:
        query = query.where(among(watches.c.subject, subjects))
    return {
        subject: Watch(since, frozenset(json.decode(alerted)))
        for _, subject, since, alerted in conn.execute(query)
    }


def _look_at_successes(
    ctx: Context, conn: Connection, old: dict[str, Watch], subjects: Collection[str] | None
) -> Findings:
    """A job that is paused or deleted drops out without a word: it has not recovered."""
    now, found = ctx.db.now(), Findings()
    within = jobs.c.expect_success_within
    query = select(jobs.c.id, within, LAST_SUCCESS).where(within > 0, STATUSES["enabled"])
    if subjects is not None:
        query = query.where(among(jobs.c.id, list(map(int, subjects))))
    late, well = {}, {}
    for id, seconds, succeeded_at in conn.execute(query):
        watched = found.watches[str(id)] = old.get(str(id), Watch(now))
        last = _("Last success: none.")
        if succeeded_at:
            last = _("Last success: %(succeeded_at)s.", succeeded_at=succeeded_at)
        if now - max(watched.since, succeeded_at or 0) > seconds * 1000:
            late[id] = _("A success is expected every %(n)s s. %(last)s", n=seconds, last=last)
        elif watched.alerted:
            well[id] = last
    return _with_job_events(ctx, conn, "overdue", found, late, well)


def _look_at_backlogs(
    ctx: Context, conn: Connection, old: dict[str, Watch], subjects: Collection[str] | None
) -> Findings:
    now, found = ctx.db.now(), Findings()
    within = jobs.c.expect_start_within
    query = select(jobs.c.id, within, jobs.c.queued).where(within > 0, LIVE)
    if subjects is not None:
        query = query.where(among(jobs.c.id, list(map(int, subjects))))
    rows = conn.execute(query).all()
    oldest = oldest_due_times(conn, [id for id, _seconds, queued in rows if queued])
    late, well = {}, {}
    for id, seconds, queued in rows:
        watched = found.watches[str(id)] = old.get(str(id), Watch(now))
        if now - oldest.get(id, now) > seconds * 1000:
            late[id] = _(
                "A run has been due since %(due_at)s. Runs waiting: %(n)s.",
                due_at=oldest[id],
                n=queued,
            )
        elif watched.alerted:
            well[id] = _("No run has waited for over %(n)s s.", n=seconds)
    return _with_job_events(ctx, conn, "backlog", found, late, well)


def _with_job_events(
    ctx: Context,
    conn: Connection,
    kind: Kind,
    found: Findings,
    late: dict[int, Phrase],
    well: dict[int, Phrase],
) -> Findings:
    """`late` and `well` have the details of the jobs in trouble, and of those that were."""
    details = well if _in_grace(ctx, conn) else well | late
    for id, job in load_audiences(conn, among(jobs.c.id, list(details))).items():
        subject, over = str(id), id in well
        watched = found.watches[subject]
        alerted = frozenset() if over else watched.alerted.union(job.notify)
        found.watches[subject] = Watch(watched.since, alerted)
        detail = job.with_owner(details[id]).word(alert_wording(ctx.settings))
        about = job.app, job.name, detail, f"/jobs/{id}"
        channels = watched.alerted ^ alerted
        found.events.append(Event(channels, kind, subject, *about, int(not over), over))
    return found


def _look_at_apps(
    ctx: Context, conn: Connection, old: dict[str, Watch], subjects: Collection[str] | None
) -> Findings:
    """An app's alert goes to every channel that one of its enabled jobs names."""
    now, found = ctx.db.now(), Findings()
    membership = ctx.mirror.current(conn)
    for app in conn.scalars(select(apps.c.name)).all():
        if subjects is not None and app not in subjects:
            continue
        if not any(member.takes_work for member in membership.of(app).by_address.values()):
            found.watches[app] = old.get(app, Watch(now))
        elif app in old:
            detail = _("Its jobs can run.")
            found.events.append(_app_event(ctx, app, old[app].alerted, detail, over=True))
    if _in_grace(ctx, conn):
        return found
    empty = [app for app, w in found.watches.items() if now - w.since >= ctx.settings.lease_ms]
    named = defaultdict(set)
    for job in load_audiences(conn, among(jobs.c.app, empty), STATUSES["enabled"]).values():
        named[job.app].update(job.notify)
    for app, channels in named.items():
        watched = found.watches[app]
        found.watches[app] = Watch(watched.since, watched.alerted | channels)
        detail = _(
            "None has taken work since %(since_at)s, so its jobs cannot run.",
            since_at=watched.since,
        )
        found.events.append(_app_event(ctx, app, channels - watched.alerted, detail, over=False))
    return found


def _app_event(
    ctx: Context, app: str, channels: Collection[str], detail: Phrase, *, over: bool
) -> Event:
    path = f"/executors?{urlencode({'app': app})}"
    text = detail.word(alert_wording(ctx.settings))
    return Event(channels, "executors", app, app, "", text, path, int(not over), over)


def _in_grace(ctx: Context, conn: Connection) -> bool:
    return in_grace(ctx.settings, read_state(conn), ctx.db.now())


def _prune(ctx: Context) -> None:
    """Forget trouble that has gone quiet, and alerts that have outlived the runs they link to."""
    now = ctx.db.now()
    calm = alerts.c.due_at.is_(None) & (alerts.c.at < now - 2 * LONGEST_QUIET_MS)
    expired = calm | (alerts.c.at < now - ctx.settings.retention_days * DAY)
    with ctx.db.read() as conn:
        found = conn.scalar(select(alerts.c.at).where(expired).limit(1))
    if found is not None:
        with_alerts_lock(ctx, lambda conn: conn.execute(delete(alerts).where(expired)))
