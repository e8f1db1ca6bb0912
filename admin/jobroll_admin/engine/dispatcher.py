"""The heart of the engine: lock the jobs that have something to do, do it, commit, then send.

Each job stores when it next needs attention, so a pass never looks at one that is merely waiting.
Its due times are planned and its runs claimed in one transaction. A crash before the commit
leaves nothing, and a crash after it leaves `sending` runs whose deadline brings any node back.
"""

import logging
import time
from collections import defaultdict

from sqlalchemy import Connection, bindparam, func, select

from jobroll_admin.context import Context
from jobroll_admin.db.database import CommitInDoubt
from jobroll_admin.db.sets import among, force_index, update_rows
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.engine.admission import RECURRING, Admission, Claim
from jobroll_admin.engine.parcels import Parcel, Post, Recall
from jobroll_admin.engine.routing import Router, Usage
from jobroll_admin.errors import Unavailable
from jobroll_admin.metrics.lateness import LATENESS
from jobroll_admin.registry.members import Member
from jobroll_admin.registry.mirror import Membership
from jobroll_admin.runs import planner, transitions
from jobroll_admin.runs.ledger import Ledger
from jobroll_admin.runs.records import ACTIVE, LockedJob, Run
from jobroll_admin.runs.work import assignments

# Jobs in a transaction. A crash leaves no more than about twice this many runs in doubt.
BATCH = 200
LOOKAHEAD = 10 * BATCH
# Of a longer queue, a pass reads only the front, so that draining it takes linear time.
FRONT = 100
POLL_SECONDS = 0.2
BREATH_SECONDS = 0.002
LOCKED_SECONDS = 0.01
OVERDUE_SECONDS = 0.5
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
        ctx = self._ctx
        ctx.tokens.refresh()
        # Found without locks, and many batches' worth at once: each look must step over the index
        # entries of all the jobs just done, until the database has cleaned those up.
        with ctx.db.read() as conn:
            awake = list(conn.scalars(AWAKE, {"now": ctx.db.now()}))
        taken = self._dispatch_all(awake, if_awake=True)
        if taken and time.monotonic() < self._overdue_at:
            # The sender needs the interpreter now more than the next look does.
            return 0 if len(awake) == LOOKAHEAD else BREATH_SECONDS
        with ctx.db.read() as conn:
            unblocked = self._overdue(conn) + self._no_longer_starved(conn)
            wake_at = conn.scalar(NEXT_WAKE)
        if self._dispatch_all(unblocked):
            return 0
        pause = POLL_SECONDS if wake_at is None else (wake_at - ctx.db.now()) / 1000
        # Jobs that are awake but were not to be had are in another's hands: do not spin on them.
        return min(max(pause, LOCKED_SECONDS if awake and not taken else 0), POLL_SECONDS)

    def _overdue(self, conn: Connection) -> list[int]:
        if time.monotonic() < self._overdue_at:
            return []
        self._overdue_at = time.monotonic() + OVERDUE_SECONDS
        return list(set(conn.scalars(OVERDUE, {"now": self._ctx.db.now()})))

    def _no_longer_starved(self, conn: Connection) -> list[int]:
        """Starved jobs of the apps whose executors have changed since the last look."""
        membership, recoveries = self._ctx.mirror.current(conn), self._post.recoveries
        if (membership, recoveries) == (self._membership, self._recoveries):
            return []
        seen = self._membership if recoveries == self._recoveries else Membership()
        changed = [app for app, pool in membership.pools.items() if pool is not seen.pool(app)]
        starved = select(jobs.c.id).where(jobs.c.starved_at > 0, among(jobs.c.app, changed))
        found = list(conn.scalars(starved))
        self._membership, self._recoveries = membership, recoveries
        return found

    def _dispatch_all(self, ids: list[int], *, if_awake: bool = False) -> int:
        """Returns how many of the jobs it took."""
        batches = (ids[start : start + BATCH] for start in range(0, len(ids), BATCH))
        return sum(self._dispatch(batch, if_awake=if_awake) for batch in batches)

    def _dispatch(self, ids: list[int], *, if_awake: bool = False) -> int:
        self._post.wait_for_room()
        locked: list[LockedJob] = []
        mail: list[Parcel | Recall] = []

        def transact(conn: Connection) -> float:
            ledger = Ledger(conn, self._ctx)
            locked[:] = ledger.lock_free(ids, if_awake=if_awake)
            mail[:] = self._advance(ledger, locked) if locked else []
            return time.monotonic()

        try:
            made_at = self._ctx.db.write(transact)
        except CommitInDoubt:
            self._post.return_unsent(mail)
            raise
        except Unavailable:
            raise
        except Exception:
            if not locked:
                raise
            self._isolate([job.id for job in locked])
        else:
            self._post.send(mail, made_at)
            LATENESS.observe((each.run for each in mail), self._ctx.db.now())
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

    def _advance(self, ledger: Ledger, locked: list[LockedJob]) -> list[Parcel | Recall]:
        # Read after the claims' time is fixed, so none is routed past an earlier removal.
        membership = self._ctx.mirror.current(ledger.conn)
        router = Router(membership, self._post.obstacles(), self._usage)
        open_runs = _load_open(ledger, locked)
        claims: list[Claim] = []
        mail: list[Parcel | Recall] = []
        for job in locked:
            runs_of_job = open_runs.get(job.id, [])
            unread = job.queued - sum(run.state == "queued" for run in runs_of_job)
            admission = Admission(ledger, router, job)
            fresh = planner.plan(ledger, job)
            job.wake_at = planner.next_wake(job)
            admission.admit(runs_of_job + fresh)
            claims += admission.claims
            if unread and not admission.blocked:
                job.wake(ledger.now)
            for run in runs_of_job:
                if not run.deadline or run.deadline > ledger.now:
                    continue
                if job.rules.overlap == "replace" and _is_covered(run, runs_of_job):
                    run.deadline = ledger.now + transitions.STOP_AGAIN_MS
                else:
                    _chase(ledger, run, membership.contact(*run.executor), claims, mail)
        ledger.flush()
        work = [(run, ledger.jobs[run.job_id].rules) for run, _, _ in claims]
        return mail + [
            Parcel(member, run, assignment, rules.route, rules.overlap, covers)
            for (run, member, covers), (_, rules), assignment in zip(
                claims, work, assignments(ledger.conn, work), strict=True
            )
        ]


def _load_open(ledger: Ledger, locked: list[LockedJob]) -> dict[int, list[Run]]:
    short = [job.id for job in locked if job.queued <= FRONT]
    found: defaultdict[int, list[Run]] = defaultdict(list)
    for run in ledger.find_open(short):
        found[run.job_id].append(run)
    for job in locked:
        if job.queued > FRONT:
            found[job.id] = _load_front(ledger, job)
    return found


def _load_front(ledger: Ledger, job: LockedJob) -> list[Run]:
    active = ledger.find(job, ACTIVE)
    limit = FRONT + 2 * len(active)
    front = ledger.find(job, ["queued"], runs.c.due_at <= ledger.now, limit=limit)
    if len(front) < limit:
        return active + ledger.find(job, ["queued"])
    if job.rules.retries or job.rules.schedule or job.starved_at:
        # Retries hold their slot, and overlap and misfire count fires, wherever they stand in line.
        counted = RECURRING if job.starved_at else ("schedule",)
        unread = (runs.c.id > front[-1].id) | (runs.c.due_at > ledger.now)
        front += ledger.find(job, ["queued"], runs.c.triggered_by.in_(("retry", *counted)), unread)
    return active + front


def _is_covered(run: Run, open_runs: list[Run]) -> bool:
    """Someone else's executor kills by job, which would hit the run sent to displace this one."""
    if run.boot or not run.stopping:
        return False
    rivals = (other for other in open_runs if other.state in ACTIVE and not other.stopping)
    return any((other.address, other.shard) == (run.address, run.shard) for other in rivals)


def _chase(
    ledger: Ledger,
    run: Run,
    member: Member,
    claims: list[Claim],
    mail: list[Parcel | Recall],
) -> None:
    """An active run has passed its deadline: it is unacknowledged, timed out or slow to stop."""
    if run.state == "sending" and member.pulls:
        transitions.requeue(ledger, run, f"{run.address} did not come for it")
        return
    if run.state == "sending":
        transitions.doubt(ledger, run, f"{run.address} did not acknowledge it in time")
    timeout_at = transitions.timeout_at(ledger, run)
    if timeout_at and timeout_at <= ledger.now and not run.stopping:
        seconds = ledger.jobs[run.job_id].rules.timeout
        transitions.request_stop(ledger, run, "timed_out", f"Timed out after {seconds} s.")
    if run.stopping:
        mail.append(Recall(member, run))
        run.deadline = ledger.now + transitions.STOP_AGAIN_MS
    elif run.unconfirmed and run.boot:
        claims.append(Claim(run, member))
        run.deadline = ledger.now + transitions.RESEND_AFTER_MS
    else:
        run.deadline = timeout_at
