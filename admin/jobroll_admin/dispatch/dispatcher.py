"""The engine's main loop: lock the jobs that have something to do, do it, commit, and then send.

Each job stores when it next needs attention, so a pass never looks at one that is only waiting.
A crash before the commit leaves nothing. A crash after it leaves `sending` runs, whose deadlines
bring any node back to them.
"""

import logging
import time

from sqlalchemy import Connection, bindparam, func, select, update

from jobroll_admin.access.executor_tokens import ExecutorTokens
from jobroll_admin.db.planning import force_index
from jobroll_admin.db.sets import among, fetch_ids
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.dispatch.fair_queue import FairQueue, Served
from jobroll_admin.errors import Unavailable
from jobroll_admin.model.reasons import because
from jobroll_admin.model.records import ACTIVE
from jobroll_admin.registry.mirror import Membership, Mirror
from jobroll_admin.runs.store import RunStore
from jobroll_admin.runs.unit_of_work import UnitOfWork

# Jobs in a transaction. A crash leaves no more than about twice this many runs in doubt.
BATCH = 200
LOOKAHEAD = 10 * BATCH
# Both polls are fallbacks: new work, and a slot that comes free, normally wake the dispatcher.
POLL_SECONDS = 0.5
BACKLOG_POLL_SECONDS = 0.1
STARVED_POLL_SECONDS = 5
YIELD_SECONDS = 0.002
LOCKED_SECONDS = 0.005
QUARANTINE_MS = 10_000

DUE = (
    select(jobs.c.id)
    .where(jobs.c.wake_at <= bindparam("now"))
    .order_by(jobs.c.wake_at)
    .limit(LOOKAHEAD)
    .with_hint(*force_index(jobs, "ix_jobs_wake_at"))
)
NEXT_WAKE_AND_BACKLOG = select(
    select(func.min(jobs.c.wake_at)).scalar_subquery(),
    select(func.min(jobs.c.ready_app)).where(jobs.c.ready_app.is_not(None)).scalar_subquery(),
)
OVERDUE = (
    select(runs.c.job_id)
    .where(among(runs.c.state, ACTIVE), runs.c.deadline <= bindparam("now"))
    .with_hint(*force_index(runs, "ix_runs_state_id"))
)
STARVED = select(jobs.c.id, jobs.c.app, jobs.c.handler, jobs.c.script_id).where(
    jobs.c.starved_at > 0
)

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(
        self, store: RunStore, mirror: Mirror, tokens: ExecutorTokens, fair_queue: FairQueue
    ) -> None:
        self._store = store
        self._mirror = mirror
        self._tokens = tokens
        self._fair_queue = fair_queue
        self._sender = fair_queue.sender
        self._membership = Membership()
        self._down: set[str] = set()
        self._overdue_at = self._starved_at = 0.0
        self._quarantined: dict[int, int] = {}

    def run_once(self) -> float:
        """Returns the seconds to wait, unless it is woken first."""
        db = self._store.db
        with db.read() as conn:
            # Many batches' worth are found at once, because each query must step over the index
            # entries of all the jobs just done, until the database has cleaned those up.
            due = fetch_ids(conn, DUE, now=db.now())
            # While jobs keep falling due, the rarer kinds of work are looked for once a poll.
            is_busy = bool(due) and time.monotonic() < self._overdue_at
            others = [] if is_busy else self._overdue(conn) + self._no_longer_starved(conn)
            wake_at, backlog = (None, None) if due else conn.execute(NEXT_WAKE_AND_BACKLOG).one()
        passes = [self._dispatch(batch, if_due=True) for batch in _batches(due)]
        passes += [self._dispatch(batch) for batch in _batches(others)]
        if backlog and not passes:
            passes.append(self._dispatch([]))
        if any(each.jobs for each in passes):
            # A short pause leaves the GIL to the sender, which has these runs to send.
            return YIELD_SECONDS if is_busy and len(due) < LOOKAHEAD else 0
        if due or any(each.skipped_locked for each in passes):
            return LOCKED_SECONDS
        pause = BACKLOG_POLL_SECONDS if backlog else POLL_SECONDS
        return pause if wake_at is None else min(max((wake_at - db.now()) / 1000, 0), pause)

    def _overdue(self, conn: Connection) -> list[int]:
        """Jobs with an active run that is past its deadline."""
        if time.monotonic() < self._overdue_at:
            return []
        self._overdue_at = time.monotonic() + POLL_SECONDS
        now = self._store.db.now()
        self._quarantined = {id: until for id, until in self._quarantined.items() if until > now}
        return list(set(conn.scalars(OVERDUE, {"now": now})) - self._quarantined.keys())

    def _no_longer_starved(self, conn: Connection) -> list[int]:
        """Starved jobs whose executors have changed, or that this node has an executor for."""
        old, new = self._membership, self._mirror.current(conn)
        down = set(self._sender.availability().down)
        if new is old and down == self._down and time.monotonic() < self._starved_at:
            return []
        found = [
            id
            for id, app, handler, script_id in conn.execute(STARVED)
            if new.of(app) is not old.of(app)
            or any(
                member.address not in down
                for member in new.of(app).able_to_run(None if script_id else handler)
            )
        ]
        self._membership, self._down = new, down
        self._starved_at = time.monotonic() + STARVED_POLL_SECONDS
        return [id for id in found if id not in self._quarantined]

    def _dispatch(self, ids: list[int], *, if_due: bool = False, lines: bool = True) -> Served:
        self._sender.wait_for_room()
        self._tokens.refresh()
        involved = set(ids)

        def advance(work: UnitOfWork) -> Served:
            try:
                locked = work.try_lock(ids, if_due=if_due)
                served = self._fair_queue.serve(work, locked, lines=lines)
            finally:
                involved.update(work.requested_locks)
            return served._replace(jobs=served.jobs + len(locked))

        try:
            return self._store.transact(advance, wake=False)
        except Unavailable:
            raise
        except Exception:
            if not involved:
                raise
            self._isolate(sorted(involved), alone=not lines)
            return Served(len(involved), False)

    def _isolate(self, ids: list[int], *, alone: bool) -> None:
        """Halve a failed batch until the job at fault is found, so that it holds up no other.

        `alone` says that the batch took no further jobs from the lines, which could be at fault.
        """
        if len(ids) > 1 or not alone:
            for half in filter(None, (ids[: len(ids) // 2], ids[len(ids) // 2 :])):
                self._dispatch(half, lines=False)
            return
        [id] = ids
        log.exception("Job %d cannot be dispatched, and will be tried again.", id)
        self._quarantined[id] = until = self._store.db.now() + QUARANTINE_MS
        why = because("waiting", cause=because("dispatch_failed")).dump()
        postpone = update(jobs).values(wake_at=until, waiting_for=why, ready_app=None)
        self._store.db.write(lambda conn: conn.execute(postpone.where(jobs.c.id == id)))


def _batches(ids: list[int]) -> list[list[int]]:
    return [ids[start : start + BATCH] for start in range(0, len(ids), BATCH)]
