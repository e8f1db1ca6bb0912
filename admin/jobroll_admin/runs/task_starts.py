"""How many runs of each task have started, in all and lately.

Senders count them in memory and `runs.totals` stores the counts, so no run pays for a write. They
are rows of `metric_totals` whose label is the job's id.
"""

from collections import Counter
from collections.abc import Collection

from sqlalchemy import Connection, delete, func, select

from jobroll_admin.db.sets import among, upsert
from jobroll_admin.db.tables.alerts import metric_totals
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.times import MINUTE

TOTAL = "starts"
# Recent starts are also kept by period, each under a metric of its own.
PERIOD_MS = 5000
PERIODS_IN_MINUTE = MINUTE // PERIOD_MS
# The period under way is incomplete, and some process may have yet to store the one before it.
INCOMPLETE_PERIODS = 2

Starts = Counter[tuple[int, int]]
"""By job and period."""


def store_starts(conn: Connection, starts: Starts, now: int) -> None:
    if not starts:
        return
    tasks = among(jobs.c.id, {job_id for job_id, _ in starts}), jobs.c.task.is_(True)
    app_of = dict(conn.execute(select(jobs.c.id, jobs.c.app).where(*tasks)).all())
    added: Counter[tuple[str, int]] = Counter()
    for (job_id, period), count in starts.items():
        if job_id in app_of:
            added.update({(TOTAL, job_id): count, (_metric(period), job_id): count})
    rows = [
        {"metric": metric, "app": app_of[id], "label": str(id), "total": total}
        for (metric, id), total in added.items()
    ]
    upsert(conn, metric_totals, rows, add=["total"])
    too_old = metric_totals.c.metric.between(_metric(0), _metric(_last_minute(now)[0] - 1))
    conn.execute(delete(metric_totals).where(too_old))


def total_starts(conn: Connection, job_ids: Collection[int]) -> Counter[int]:
    return _add_up(conn, [TOTAL], job_ids)


def starts_in_last_minute(conn: Connection, job_ids: Collection[int], now: int) -> Counter[int]:
    return _add_up(conn, [_metric(period) for period in _last_minute(now)], job_ids)


def _add_up(conn: Connection, metrics: list[str], job_ids: Collection[int]) -> Counter[int]:
    table = metric_totals.c
    query = select(table.label, func.sum(table.total)).group_by(table.label)
    query = query.where(among(table.metric, metrics), among(table.label, list(map(str, job_ids))))
    return Counter({int(label): int(total) for label, total in conn.execute(query)})


def _last_minute(now: int) -> range:
    end = now // PERIOD_MS - INCOMPLETE_PERIODS + 1
    return range(end - PERIODS_IN_MINUTE, end)


def _metric(period: int) -> str:
    return f"period{period:010}"
