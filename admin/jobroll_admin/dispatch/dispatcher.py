"""The heart of the engine: lock the jobs that have something to do, do it, commit, then send.

Each job stores when it next needs attention, so a pass never looks at one that is merely waiting.
Its due times are planned and its runs claimed in one transaction. A crash before the commit
leaves nothing, and a crash after it leaves `sending` runs whose deadline brings any node back.
"""

import logging
import time

from sqlalchemy import Connection, bindparam, func, select

from jobroll_admin.context import Context
from jobroll_admin.db.planning import force_index, unindexed
from jobroll_admin.db.sets import among, update_rows
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.dispatch.admission import Admission
from jobroll_admin.dispatch.routing import Router, Usage
from jobroll_admin.engine.backlog import open_runs
from jobroll_admin.engine.overdue import chase
from jobroll_admin.engine.parcels import Claim, Post, Recall, post_on_commit
from jobroll_admin.errors import Unavailable
from jobroll_admin.model.records import ACTIVE, LockedJob
from jobroll_admin.registry.mirror import Membership
from jobroll_admin.runs import planner
from jobroll_admin.runs.unit_of_work import Ledger, in_ledger

# Jobs in a transaction. A crash leaves no more than about twice this many runs in doubt.
BATCH = 200
LOOKAHEAD = 10 * BATCH
# Whoever makes work wakes a dispatcher, so polling finds only what a dead node or a command left.
POLL_SECONDS = 0.5
BREATH_SECONDS = 0.002
LOCKED_SECONDS = 0.01
QUARANTINE_MS = 10_000

AWAKE = (
    select(jobs.c.id)
    .where(jobs.c.wake_at <= bindparam("now"))
    .order_by(jobs.c.wake_at)
    .limit(LOOKAHEAD)
    .with_hint(*force_index(jobs, "ix_jobs_wake_at"))
)
NEXT_WAKE = select(func.min(jobs.c.wake_at))
OVERDUE = (
    select(runs.c.job_id)
    .where(among(runs.c.state, ACTIVE), runs.c.deadline <= bindparam("now"))
    .with_hint(*force_index(runs, "ix_runs_state_id"))
)

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, ctx: Context, post: Post) -> None:
        self._ctx = ctx
        self._post = post
        self._usage = Usage()
        self._membership = Membership()
        self._recoveries = 0
        self._overdue_at = 0.0

    def run_once(self) -> float:
        db = self._ctx.db
        with db.read() as conn:
            # Found without locks, and many batches' worth at once: each look must step over the
            # index entries of all the jobs just done, until the database has cleaned those up.
            awake = list(conn.scalars(AWAKE, {"now": db.now()}))
            hurried = bool(awake) and time.monotonic() < self._overdue_at
            unblocked = [] if hurried else self._overdue(conn) + self._no_longer_starved(conn)
            wake_at = None if awake else conn.scalar(NEXT_WAKE)
        if self._dispatch_all(awake, if_awake=True) + self._dispatch_all(unblocked):
            # The sender needs the interpreter now more than the next look does.
            return BREATH_SECONDS if hurried and len(awake) < LOOKAHEAD else 0
        if awake:
            return LOCKED_SECONDS  # They are in another's hands: do not spin on them.
        pause = POLL_SECONDS if wake_at is None else (wake_at - db.now()) / 1000
        return min(max(pause, 0), POLL_SECONDS)

    def _overdue(self, conn: Connection) -> list[int]:
        if time.monotonic() < self._overdue_at:
            return []
        self._overdue_at = time.monotonic() + POLL_SECONDS
        return list(set(conn.scalars(OVERDUE, {"now": self._ctx.db.now()})))

    def _no_longer_starved(self, conn: Connection) -> list[int]:
        """Starved jobs of the apps whose executors have changed since the last look."""
        membership, recoveries = self._ctx.mirror.current(conn), self._post.recoveries
        if (membership, recoveries) == (self._membership, self._recoveries):
            return []
        seen = self._membership if recoveries == self._recoveries else Membership()
        changed = [app for app, members in membership.apps.items() if members is not seen.of(app)]
        of_changed = among(unindexed(jobs.c.app), changed)
        starved = select(jobs.c.id).where(jobs.c.starved_at > 0, of_changed)
        found = list(conn.scalars(starved))
        self._membership, self._recoveries = membership, recoveries
        return found

    def _dispatch_all(self, ids: list[int], *, if_awake: bool = False) -> int:
        """Returns how many of the jobs it took."""
        batches = (ids[start : start + BATCH] for start in range(0, len(ids), BATCH))
        return sum(self._dispatch(batch, if_awake=if_awake) for batch in batches)

    def _dispatch(self, ids: list[int], *, if_awake: bool = False) -> int:
        self._post.wait_for_room()
        self._ctx.tokens.refresh()
        locked: list[LockedJob] = []

        def advance(ledger: Ledger) -> None:
            locked[:] = ledger.lock_free(ids, if_awake=if_awake)
            if locked:
                post_on_commit(ledger, self._post, self._advance(ledger, locked))

        try:
            in_ledger(self._ctx, advance, wake=False)
        except Unavailable:
            raise
        except Exception:
            if not locked:
                raise
            self._isolate([job.id for job in locked])
        return len(locked)

    def _isolate(self, ids: list[int]) -> None:
        """A job that cannot be advanced must not hold up the others."""
        if len(ids) > 1:
            self._dispatch(ids[: len(ids) // 2])
            self._dispatch(ids[len(ids) // 2 :])
            return
        log.exception("Job %d cannot be dispatched, and will be tried again.", ids[0])
        later = [(ids[0], self._ctx.db.now() + QUARANTINE_MS)]
        self._ctx.db.write(lambda conn: update_rows(conn, jobs, ["wake_at"], later))

    def _advance(self, ledger: Ledger, locked: list[LockedJob]) -> list[Claim | Recall]:
        # Read after the claims' time is fixed, so none is routed past an earlier removal.
        membership = self._ctx.mirror.current(ledger.conn)
        router = Router(membership, self._post.obstacles(), self._usage)
        stored = open_runs(ledger, locked)
        orders: list[Claim | Recall] = []
        for job in locked:
            old = stored[job.id]
            unread = job.queued - sum(run.state == "queued" for run in old)
            new = planner.plan(ledger, job)
            job.wake_at = planner.next_wake(job)
            admission = Admission(ledger, router, job)
            admission.admit(old + new)
            orders += admission.claims
            if unread and not admission.blocked:
                job.wake(ledger.now)
            if old:
                orders += chase(ledger, old, membership)
        return orders
