"""Ending the waiting runs that have expired.

The dispatcher starts none of them, but it sees only the front of each queue.
"""

from sqlalchemy import bindparam, select

from jobroll_admin.db.tables.runs import queue
from jobroll_admin.runs import state_machine
from jobroll_admin.runs.store import RunStore
from jobroll_admin.runs.unit_of_work import UnitOfWork

BATCH = 1000
PASS_SECONDS = 1

EXPIRED = (
    select(queue.c.id, queue.c.job_id)
    .where(queue.c.expires_at <= bindparam("now"))
    .order_by(queue.c.expires_at)
    .limit(BATCH)
)


def expire_runs(store: RunStore) -> float:
    with store.db.read() as conn:
        found = dict(conn.execute(EXPIRED, {"now": store.db.now()}).all())

    def expire(work: UnitOfWork) -> None:
        work.lock(set(found.values()))
        for run in work.get_runs(found).values():
            state_machine.expire(work, run)

    if found:
        store.transact(expire)
    return 0 if len(found) == BATCH else PASS_SECONDS
