"""Copying a log from an XXL-JOB executor, if its run went wrong or its job has `keep_logs`.

The transaction that ends the run adds it to `log_copies`. A node takes a row by putting its due
time off, and deletes it when it stores the copy. So one node fetches each log, and a crash or an
executor that does not answer only delays it.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

from sqlalchemy import Connection, bindparam, delete, select, update

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.context import Context
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.runs import run_logs
from jobroll_admin.db.tables.xxl import log_copies
from jobroll_admin.delivery.transport import Transport, with_transport
from jobroll_admin.model.records import Run
from jobroll_admin.registry.mirror import Membership
from jobroll_admin.runs.logs import store_logs
from jobroll_admin.services.runs.queries import get_runs
from jobroll_admin.xxl.remote_log import Fetched, fetch_log

BATCH = 20
POLL_SECONDS = 0.5
# Longer than a fetch can take.
AGAIN_MS = 20_000
# Enough for an executor to restart, with its log files still on its disk.
GIVE_UP_MS = 600_000
DUE = (
    select(log_copies.c.run_id)
    .where(log_copies.c.due_at <= bindparam("now"))
    .order_by(log_copies.c.due_at)
    .limit(BATCH)
)


def copy_logs(ctx: Context) -> float:
    """One pass. Returns the seconds to wait before the next."""
    now = ctx.db.now()
    with ctx.db.read() as conn:
        if conn.execute(DUE, {"now": now}).first() is None:
            return POLL_SECONDS

    def take(conn: Connection) -> Sequence[int]:
        ids = conn.scalars(DUE.with_for_update(skip_locked=True), {"now": now}).all()
        taken = among(log_copies.c.run_id, ids)
        conn.execute(update(log_copies).where(taken).values(due_at=now + AGAIN_MS))
        return ids

    ids = ctx.db.write(take)
    runs = get_runs(ctx, SYSTEM, ids)
    fetched = with_transport(
        ctx.tokens, ctx.settings.executor_networks, partial(_fetch_all, ctx.mirror.current(), runs)
    )
    copies = [chunk for each in fetched for chunk in each.log.unsent()]
    unfinished = {
        run.id
        for run, each in zip(runs, fetched, strict=True)
        if each.problem and now < (run.finished_at or 0) + GIVE_UP_MS
    }

    def store(conn: Connection) -> None:
        # A run that was lost and then failed is copied twice.
        conn.execute(delete(run_logs).where(among(run_logs.c.run_id, {c.id for c in copies})))
        store_logs(conn, copies)
        finished = among(log_copies.c.run_id, set(ids) - unfinished)
        # Such a run may have been added again meanwhile, with another due time.
        conn.execute(delete(log_copies).where(finished, log_copies.c.due_at == now + AGAIN_MS))

    ctx.db.write(store)
    return 0 if len(ids) == BATCH else POLL_SECONDS


async def _fetch_all(membership: Membership, runs: list[Run], via: Transport) -> list[Fetched]:
    fetches = (fetch_log(via, membership.contact(*run.executor), run) for run in runs)
    return await asyncio.gather(*fetches)
