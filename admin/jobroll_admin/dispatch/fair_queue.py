"""Sharing an app's slots among its jobs: by priority, and in turn among equals.

A job that has a run lacking only a slot stands in its app's line, which is an index on `jobs`. Each
start sends the job to the back of those with its priority. A transaction locks only as many jobs
from the front as there are free slots, so its cost does not depend on how much is waiting.
"""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from heapq import heappop, heappush
from typing import NamedTuple

from sqlalchemy import bindparam, or_, select

from jobroll_admin.db.planning import force_index
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import IS_ACTIVE, runs
from jobroll_admin.delivery.clients import Request, StartRequest, with_scripts
from jobroll_admin.delivery.sender import Sender
from jobroll_admin.dispatch.admission import Admission, takes_turns
from jobroll_admin.dispatch.capacity import Capacity
from jobroll_admin.dispatch.limits import Limits, full_pools
from jobroll_admin.dispatch.routing import BY_USAGE, Router, Usage
from jobroll_admin.model.reasons import because
from jobroll_admin.model.records import LockedJob, Run
from jobroll_admin.registry.mirror import Mirror
from jobroll_admin.runs import queue
from jobroll_admin.runs.fires import plan
from jobroll_admin.runs.unit_of_work import RUNS, UnitOfWork

# The most jobs that one transaction takes from the lines, and the most runs that it reads for one.
JOBS_LIMIT = 200
RUNS_LIMIT = 1000
# Where runs may pass or displace one another, this many more are read than there are slots.
LOOKAHEAD = 100
# Jobs that could start nothing are tried again when anything changes, or after this long.
RETRY_SECONDS = 5
FIRST_TURN, LAST_TURN = 0, 2**63

READY_APPS = select(jobs.c.ready_app).where(jobs.c.ready_app.is_not(None)).distinct()
LINE = (
    select(jobs.c.id, jobs.c.ready_rank, jobs.c.ready_turn, jobs.c.pool)
    .where(jobs.c.ready_app == bindparam("app"))
    .order_by(jobs.c.ready_rank, jobs.c.ready_turn)
    .limit(bindparam("count"))
    .with_hint(*force_index(jobs, "ix_jobs_line"))
)
ACTIVE_RUNS = RUNS.where(
    among(runs.c.job_id, name="ids"),
    IS_ACTIVE,
    or_(runs.c.deadline <= bindparam("now"), ~among(runs.c.job_id, name="only_overdue")),
).with_hint(*force_index(runs, "ix_runs_job_id_state_id"))


class Place(NamedTuple):
    """A job's position in its app's line. The lower goes first."""

    rank: int
    turn: int


class Served(NamedTuple):
    jobs: int
    """How many were taken from the lines."""
    skipped_locked: bool


class FairQueue:
    """The one way in which runs start. Each process that can send has one."""

    def __init__(self, mirror: Mirror, sender: Sender) -> None:
        self.sender = sender
        self._mirror = mirror
        self._usage = Usage()
        self._last_turn = 0
        # By app, how many jobs at the front of its line could not use its free slots, as when each
        # needs one particular executor. The next transaction takes that many more, to get past.
        self._stuck: dict[str, int] = {}
        # By app, its line and executors as they were when nothing could start. Until either
        # changes, locking those jobs again would be useless.
        self._blocked_state: dict[str, object] = {}

    def serve(self, work: UnitOfWork, locked: list[LockedJob], *, lines: bool) -> Served:
        """Plan and admit these jobs and, with `lines`, the front of each line that has room."""
        ready_apps = list(work.conn.scalars(READY_APPS)) if lines else []
        for app in self._blocked_state.keys() - ready_apps:
            del self._blocked_state[app]
            self._stuck.pop(app, None)
        router = self._router(work, {*ready_apps, *(job.rules.app for job in locked)})
        return self._serve(work, router, locked, ready_apps)

    def refill(self, work: UnitOfWork) -> None:
        """Give out the slots that a transaction's results have freed, if their jobs have a queue.

        Left to the dispatcher, each slot would stay empty through a second process and commit.
        """
        waiting = [job for job in work.jobs.values() if job.queued]
        # Only the engine process keeps usage counts, and the windows of XXL-JOB's executors.
        known = self._mirror.latest
        apps = {job.rules.app for job in waiting if known.of(job.rules.app).all_name_slots}
        if not (apps := apps - {j.rules.app for j in waiting if j.rules.route in BY_USAGE}):
            return
        work.flush()
        router = self._router(work, apps)
        woken = [job for job in waiting if job.rules.app in apps and job.is_woken(work.now)]
        served = self._serve(work, router, woken, list(apps))
        if not served.skipped_locked:
            work.full_apps = {app for app in apps if not router.room(app)}
        _leave_starved_to_engine(work, work.jobs.values())

    def _serve(
        self, work: UnitOfWork, router: Router, locked: list[LockedJob], ready_apps: list[str]
    ) -> Served:
        fronts, barriers, states = self._read_lines(work, router, ready_apps)
        taken = [work.jobs[id] for id in fronts.keys() & work.jobs.keys() - {j.id for j in locked}]
        taken += work.try_lock([id for id in fronts if id not in work.jobs])
        # A job that another transaction holds still goes ahead of those with a lower priority.
        skipped = [each for id, each in fronts.items() if id not in work.jobs]
        for app, place in skipped:
            _hold_back(barriers, app, Place(place.rank, LAST_TURN))
        planned = {job.id: [] if work.is_full else plan(work, job) for job in (*locked, *taken)}
        admissions = self._admit(work, router, planned, barriers)
        for app, _ in skipped:
            states.pop(app, None)
        self._note_blocked(router, states, admissions)
        return Served(len(taken), bool(skipped))

    def serve_new(self, work: UnitOfWork, job: LockedJob, new: list[Run]) -> None:
        """Start a job's new runs in the transaction that stores them, if nothing is ahead of them.

        Left to the dispatcher, they would wait for a second process and a second commit.
        """
        app = job.rules.app
        # The lfu and lru routes need the usage counts, which only the engine process keeps.
        if job.waiting_for or job.rules.route in BY_USAGE:
            return
        first = work.conn.execute(LINE, {"app": app, "count": 1}).first()
        barriers = {app: Place(first.ready_rank, FIRST_TURN)} if first else {}
        self._admit(work, self._router(work, [app]), {job.id: new}, barriers)
        _leave_starved_to_engine(work, [job])

    def _router(self, work: UnitOfWork, apps: Collection[str]) -> Router:
        # `work.now` is fixed before this read, so no claim is dated after its executor's removal.
        membership = self._mirror.current(work.conn)
        capacity = Capacity(self.sender.availability(), self.sender.room_in_window, work.now)
        capacity.load(work.conn, apps, [app for app in apps if membership.of(app).has_native])
        capacity.adjust(work.slots_taken, work.demand)
        return Router(membership, capacity, self._usage)

    def _read_lines(
        self, work: UnitOfWork, router: Router, apps: list[str]
    ) -> tuple[dict[int, tuple[str, Place]], dict[str, Place], dict[str, object]]:
        """Returns the jobs to take and, by app, a barrier and the state for `_note_blocked`.

        A barrier is the place of the first job that is left in the line. No job may pass it.
        """
        fronts: dict[int, tuple[str, Place]] = {}
        barriers: dict[str, Place] = {}
        states: dict[str, object] = {}
        # In a new order each time, so that no app is always past the limit.
        for app in random.sample(apps, len(apps)):
            # With no executor at all, the jobs are taken in order to be marked as starved.
            room = router.room(app) if router.reachable(app) else JOBS_LIMIT
            if not room:
                continue
            count = min(room, max(JOBS_LIMIT - len(fronts), 0))
            count += self._stuck.get(app, 0) if count else 0
            query = LINE
            if full := router.full_handlers(app):
                query = query.where(~among(jobs.c.handler, full))
            asked = {"app": app, "count": count + 1}
            rows = list(work.conn.execute(query, asked))
            has_pools = any(row.pool for row in rows)
            if has_pools and (full := full_pools(work.conn, app, work.now, router.membership)):
                query = query.where(jobs.c.pool.is_(None) | ~among(jobs.c.pool, full))
                rows = list(work.conn.execute(query, asked))
            if len(rows) > count:
                barriers[app] = Place(*rows.pop()[1:3])
            state = router.state_of(app), rows, time.monotonic() // RETRY_SECONDS
            if state != self._blocked_state.get(app):
                fronts |= {id: (app, Place(rank, turn)) for id, rank, turn, _ in rows}
                states[app] = state
        return fronts, barriers, states

    def _note_blocked(
        self, router: Router, states: Mapping[str, object], admissions: list[Admission]
    ) -> None:
        started = {each.job.rules.app for each in admissions if each.has_started}
        stuck = Counter(each.job.rules.app for each in admissions if each.no_room)
        for app, state in states.items():
            if router.room(app):
                self._stuck[app] = stuck[app]
            self._blocked_state[app] = None if app in started else state

    def _admit(
        self,
        work: UnitOfWork,
        router: Router,
        new_runs: Mapping[int, list[Run]],
        barriers: dict[str, Place],
    ) -> list[Admission]:
        """`new_runs` has an entry for each job to admit. No job starts a run past its barrier."""
        limits = Limits(work, [work.jobs[id] for id in new_runs], router.membership)
        admissions = _load_admissions(work, router, limits, new_runs)
        # Another process may have given out later turns in the same millisecond.
        known = [each.job.ready_turn or 0 for each in admissions]
        known += [place.turn for place in barriers.values() if place.turn != LAST_TURN]
        self._last_turn = max([self._last_turn, *known])
        places = {each.job.id: self._place_of(work, each) for each in admissions}
        turns = sorted((places[each.job.id], each.job.id, each) for each in admissions)
        while turns:
            place, id, admission = heappop(turns)
            app = admission.job.rules.app
            if app in barriers and place > barriers[app]:
                continue
            if not admission.start_next():
                if admission.has_more_unread:
                    _hold_back(barriers, app, Place(place.rank, LAST_TURN))
            elif admission.job.queued:
                places[id] = place = Place(admission.rank(), self._next_turn(work))
                heappush(turns, (place, id, admission))
        limits.write()
        for admission in admissions:
            job = admission.job
            in_line = (job.rules.app, *places[job.id]) if admission.finish() else (None, None, None)
            job.ready_app, job.ready_rank, job.ready_turn = in_line
        self._send_after_commit(work, [r for each in admissions for r in each.requests])
        return admissions

    def _place_of(self, work: UnitOfWork, admission: Admission) -> Place:
        return Place(admission.rank(), admission.job.ready_turn or self._next_turn(work))

    def _next_turn(self, work: UnitOfWork) -> int:
        """Turns follow the database's clock, so that those of different nodes interleave."""
        self._last_turn = turn = max(work.now * 1000, self._last_turn + 1)
        return turn

    def _send_after_commit(self, work: UnitOfWork, requests: list[Request]) -> None:
        if not requests:
            return
        starts = [each for each in requests if isinstance(each, StartRequest)]
        work.load_fires(each.run for each in starts)
        stops = [each for each in requests if not isinstance(each, StartRequest)]
        ready: list[Request] = [*stops, *with_scripts(work.conn, starts)]
        claimed_at = time.monotonic()
        work.after_commit = lambda: self.sender.send(ready, claimed_at)
        work.after_commit_in_doubt = lambda: self.sender.return_unsent(
            ready, because("database_failed")
        )


def _leave_starved_to_engine(work: UnitOfWork, admitted: Iterable[LockedJob]) -> None:
    """The engine process may be able to reach an executor that this one cannot."""
    for job in admitted:
        if job.starved_at:
            job.wake(work.now)


def _hold_back(barriers: dict[str, Place], app: str, place: Place) -> None:
    barriers[app] = min(place, barriers.get(app, place))


def _load_admissions(
    work: UnitOfWork, router: Router, limits: Limits, new_runs: Mapping[int, list[Run]]
) -> list[Admission]:
    locked = [work.jobs[id] for id in new_runs]
    if not locked:
        return []
    active = _load_active(work, locked, lambda job: _needs_all_active(router, job))
    stored = {job.id: n for job in locked if (n := job.queued - len(new_runs[job.id])) > 0}
    fronts = queue.read_short_queues(
        work.conn, [id for id, n in stored.items() if n <= queue.SHORT]
    )
    rivals = Counter((job.rules.app, job.rules.priority) for job in locked)
    for job in (work.jobs[id] for id, n in stored.items() if n > queue.SHORT):
        rules = job.rules
        share = min(router.room(rules.app), RUNS_LIMIT) // rivals[rules.app, rules.priority]
        count = min([0 if job.held else share, *(limit.left for limit in limits.of(job))]) + 1
        if rules.deleted:
            count = RUNS_LIMIT
        elif rules.overlap == "queue" and not rules.has_shards:
            count = 2
        elif rules.overlap != "allow" or rules.route == "broadcast":
            count += LOOKAHEAD + 2 * len(active[job.id])
        fronts[job.id] = queue.read_front(
            work.conn,
            job.id,
            work.now,
            count,
            all_scheduled=bool(job.starved_at or new_runs[job.id]),
            # Runs for an executor that has gone never leave the front of their lane.
            pinned_to=[m.address for m in router.reachable(rules.app)] if job.starved_at else (),
        )
    wanted = {id: front.run_ids(work.now) for id, front in fronts.items()}
    found = work.get_runs([id for ids in wanted.values() for id in ids])
    admissions = []
    for job in locked:
        front, queued = fronts.get(job.id, queue.EMPTY), new_runs[job.id]
        if job.id in wanted:
            queued = [found[id] for id in wanted[job.id]] + queued
        if any(run.boost for run in queued):
            queued = sorted(queued, key=lambda run: -(run.boost or 0))
        if takes_turns(job, queued) and not _needs_all_active(router, job):
            active |= _load_active(work, [job], lambda job: True)
        running = active.get(job.id, [])
        admissions.append(Admission(work, router, job, running, queued, front, limits.of(job)))
    return admissions


def _needs_all_active(router: Router, job: LockedJob) -> bool:
    return job.rules.overlap != "allow" or router.needs_active_runs(job.rules)


def _load_active(
    work: UnitOfWork, locked: list[LockedJob], needs_all: Callable[[LockedJob], bool]
) -> defaultdict[int, list[Run]]:
    """By job, its active runs that are past their deadlines, or all if it needs them."""
    # No job has the id 0. It is there because MySQL makes NOT IN of an empty list unknown.
    only_overdue = [0, *(job.id for job in locked if not needs_all(job))]
    ids = {"ids": [job.id for job in locked], "only_overdue": only_overdue}
    active = defaultdict(list)
    for run in work.load_runs(ACTIVE_RUNS, now=work.now, **ids):
        active[run.job_id].append(run)
    return active
