"""Making a database that came from a backup safe to start.

It knows nothing of the time since the backup, in which executors went on running its jobs.
"""

import time
from collections.abc import Sequence
from functools import partial

from sqlalchemy import select

from jobroll_admin.access import audit
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.context import Context
from jobroll_admin.db.database import Database
from jobroll_admin.db.failover import skip_forgotten_ids
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.cluster import SILENT_MS, nodes
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import queue, runs
from jobroll_admin.errors import Conflict
from jobroll_admin.model.reasons import because
from jobroll_admin.runs import state_machine
from jobroll_admin.runs.fires import miss_since_backup
from jobroll_admin.runs.unit_of_work import RUNS, UnitOfWork

JOBS_AT_ONCE = 200


def require_no_node(db: Database) -> None:
    """A node that has only just stopped, or was in a fresh backup, looks alive for a while."""
    deadline = time.monotonic() + SILENT_MS / 1000 + 1
    while True:
        alive = select(nodes.c.host, nodes.c.listen).where(nodes.c.seen_at > db.now() - SILENT_MS)
        with db.read() as conn:
            if not (node := conn.execute(alive).first()):
                return
        if time.monotonic() > deadline:
            raise Conflict(
                f"A node is running on this database, at {node.host} ({node.listen}). "
                "Stop every node first. Nothing has been changed."
            )
        time.sleep(0.2)


def recover(ctx: Context) -> int:
    """Returns how many due times it recorded as missed. If it is cut short, it can be run again."""
    db, now = ctx.db, ctx.db.now()
    with db.read() as conn:
        behind = (jobs.c.next_at <= now) | (jobs.c.queued > 0)
        ids = conn.scalars(select(jobs.c.id).where(behind)).all()
    db.write(lambda conn: skip_forgotten_ids(conn, now))
    missed = sum(
        ctx.runs.transact(partial(_record_missed, ids[start : start + JOBS_AT_ONCE], now))
        for start in range(0, len(ids), JOBS_AT_ONCE)
    )
    action = audit.Action("database.restore", "database", detail={"missed": missed})
    db.write(lambda conn: audit.record(conn, now, SYSTEM, [action]))
    return missed


def _record_missed(job_ids: Sequence[int], until: int, work: UnitOfWork) -> int:
    locked = work.lock(job_ids)
    waiting = select(queue.c.id).where(
        among(queue.c.job_id, job_ids), queue.c.lane.in_(["scheduled", "pending"])
    )
    due = RUNS.where(runs.c.id.in_(waiting), runs.c.due_at <= until)
    scheduled = [run for run in work.load_runs(due) if run.is_scheduled]
    for run in scheduled:
        state_machine.drop(work, run, "missed", because("restored_waiting"))
    fires = len({run.fire_id for run in scheduled})
    return fires + sum(miss_since_backup(work, job, until) for job in locked)
