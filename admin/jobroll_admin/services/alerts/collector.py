"""Moving the failures and recoveries that were recorded with runs into the outbox."""

from collections import Counter

from sqlalchemy import Connection, delete, func, select

from jobroll_admin.context import Context
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import incidents
from jobroll_admin.phrases import Phrase, Wording, _
from jobroll_admin.services.alerts.audience import load_audiences
from jobroll_admin.services.alerts.messages import alert_wording
from jobroll_admin.services.alerts.outbox import Event, add_events, with_alerts_lock
from jobroll_admin.services.runs.queries import load_runs
from jobroll_admin.text import storable

BATCH = 2000
POLL_SECONDS = 1
# Between full batches, so that results get their turn at SQLite's one writer.
REST_SECONDS = 0.05
MESSAGE_LIMIT = 200
OUTCOMES = {
    "failed": _("failed"),
    "timed_out": _("timed out"),
    "lost": _("was lost"),
    "missed": _("was missed"),
    "queued": _("is late"),
    "running": _("timed out"),
    "succeeded": _("succeeded"),
    "dismissed": _("no longer counts as a failure"),
}
RECOVERIES = ("succeeded", "dismissed")


def collect(ctx: Context) -> float:
    """Returns the seconds until the next pass."""
    with ctx.db.read() as conn:
        if conn.scalar(select(func.min(incidents.c.id))) is None:
            return POLL_SECONDS
    wording = alert_wording(ctx.settings)
    taken = with_alerts_lock(ctx, lambda conn: _collect(conn, ctx.db.now(), wording))
    return REST_SECONDS if taken == BATCH else POLL_SECONDS


def _collect(conn: Connection, now: int, wording: Wording) -> int:
    # A job's incidents are written under its lock, so their ids are in the order of events.
    rows = conn.execute(select(incidents).order_by(incidents.c.id).limit(BATCH)).all()
    failures = [row for row in rows if row.state not in RECOVERIES]
    counts = Counter(row.job_id for row in failures)
    latest = {row.job_id: row for row in rows}
    shown = latest | {row.job_id: row for row in failures}
    found = load_runs(conn, now, [row.run_id for row in shown.values()])
    messages = {run.id: storable(run.word(wording), MESSAGE_LIMIT) for run in found}
    events = []
    for job_id, job in load_audiences(conn, among(jobs.c.id, list(latest))).items():
        run_id, state = shown[job_id].run_id, shown[job_id].state
        detail = _describe(run_id, state, messages.get(run_id) if counts[job_id] else None)
        events.append(
            Event(
                channels=job.notify,
                kind="runs",
                subject=str(job_id),
                app=job.app,
                name=job.name,
                detail=job.with_owner(detail).word(wording),
                path=f"/runs/{run_id}",
                count=counts[job_id],
                over=latest[job_id].state in RECOVERIES,
            )
        )
    add_events(conn, now, events)
    conn.execute(delete(incidents).where(among(incidents.c.id, [row.id for row in rows])))
    return len(rows)


def _describe(run_id: int, state: str, message: str | None) -> Phrase:
    outcome = _("Run %(id)s %(outcome)s", id=run_id, outcome=OUTCOMES[state])
    if not message:
        return _("%(outcome)s.", outcome=outcome)
    if state == "queued":
        return _("%(outcome)s. %(message)s", outcome=outcome, message=message)
    return _("%(outcome)s: %(message)s", outcome=outcome, message=message)
