"""One job's rules for its waiting runs: overlap, the limit on scheduled fires, and misfire.

It works on the records of a locked job, so the rules hold across all executors and nodes. The fair
queue decides when the job may start a run, and this decides which run that is.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator

from jobroll_admin.delivery.clients import Request, StartRequest, StopRequest
from jobroll_admin.dispatch.routing import Router
from jobroll_admin.model.reasons import Reason, because
from jobroll_admin.model.records import ACTIVE, UNSPLIT, LockedJob, Run
from jobroll_admin.registry.members import Member
from jobroll_admin.runs import state_machine
from jobroll_admin.runs.fires import CAUGHT_UP, next_wake, skip_if_stopped, split
from jobroll_admin.runs.queue import Front, holds_place, lane_for
from jobroll_admin.runs.unit_of_work import UnitOfWork

# How many scheduled fires of a job may wait while it has executors.
SCHEDULED_LIMIT = 10

EARLIER_RUN = because("waiting_for_earlier_run")
REPLACED_RUN = because("waiting_for_replaced_run")
ITS_TURN = because("waiting_for_turn")


class Admission:
    """Create it, call `start_next` for each turn that the job gets, and then `finish`."""

    def __init__(
        self,
        work: UnitOfWork,
        router: Router,
        job: LockedJob,
        active: list[Run],
        queued: list[Run],
        front: Front,
    ) -> None:
        """`queued` are the runs of `front`, in order, and then any new ones."""
        self.job = job
        self.requests: list[Request] = []
        self.has_started = False
        self.no_room: Reason | None = None
        self._work = work
        self._router = router
        self._active = active
        self._front = front
        self._wake_at = front.wake_at(work.now)
        self._behind: Reason | None = None
        self._starved: list[tuple[Run, Reason]] = []
        self._running_at = {run.address for run in active}
        # By shard, the runs that later fires must wait for.
        self._holders: defaultdict[int, list[Run]] = defaultdict(list)
        if job.rules.overlap != "allow":
            for run in (*active, *(run for run in queued if holds_place(job, run))):
                self._holders[run.shard].append(run)
        self._due = self._prepare(queued)
        self._untried = deque(self._due)

    @property
    def has_more_unread(self) -> bool:
        """Whether, having used up what was read of its queue, it could start more."""
        if not self._front.is_partial or self.no_room or self._behind:
            return False
        return any(run.state != "queued" for run in self._due)

    def start_next(self) -> bool:
        """Start the first run that can. False if none can, so that further turns are useless."""
        untried = self._untried
        while untried and self._front.allows(untried[0]):
            run = untried.popleft()
            if not self._is_startable(run):
                continue
            choice = self._router.route(self.job, run, self._running_at)
            if isinstance(choice, Member):
                self._claim(run, choice)
                return True
            self.no_room = choice
            # Only a run for one particular executor may be passed by later ones.
            if not run.target:
                break
        return False

    def finish(self) -> bool:
        """Returns whether the job has a run that lacks only a slot or its turn."""
        job = self.job
        startable = [run for run in self._untried if self._is_startable(run)]
        # Scheduled runs that have no executor are bounded by `misfire` instead.
        if job.queued > SCHEDULED_LIMIT and not any(run.is_scheduled for run, _ in self._starved):
            self._limit_scheduled()
        if self._starved:
            self._starve()
        else:
            job.starved_at = None
        is_ready = bool(self.no_room) or any(map(self._front.allows, startable))
        job.waiting_for = None
        if job.queued:
            self._leave_pending_lane()
            job.waiting_for = self._explain(is_ready).dump()
        # Everything that woke the job has been dealt with, including the runs that ended here.
        job.wake_at = next_wake(job)
        if self._wake_at is not None:
            job.wake(self._wake_at)
        if not is_ready and self.has_more_unread:
            job.wake(self._work.now)
        if self._active:
            self.requests += self._check_deadlines()
        return is_ready and job.queued > 0

    def _wake(self, at: int) -> None:
        self._wake_at = min(at, self._wake_at or at)

    def _prepare(self, queued: list[Run]) -> list[Run]:
        """The runs that are due, split into shards."""
        work, job, due = self._work, self.job, []
        for run in queued:
            if skip_if_stopped(work, job, run):
                due.append(run)
            elif run.due_at > work.now:
                self._wake(run.due_at)
            elif run.shard_total != UNSPLIT:
                due.append(run)
            elif not work.is_full:
                due += split(work, run, self._router.membership.of(job.rules.app))
            else:
                self._wake(work.now)
                break
        if job.rules.overlap == "replace":
            self._keep_newest([run for run in due if not run.always_waits])
        return due

    def _keep_newest(self, runs: list[Run]) -> None:
        newest = {run.shard: run for run in runs}
        for run in runs:
            if run is not newest[run.shard]:
                state_machine.drop(self._work, run, "skipped", because("replaced_before_start"))

    def _is_startable(self, run: Run) -> bool:
        """Whether it lacks at most a slot. If not, this notes why, or skips it."""
        if run.state != "queued":
            return False
        holders = self._holders.get(run.shard)
        is_behind = holders and not self._passes_overlap_rule(run)
        # A retry can wait for an executor for ever, so the runs behind one count as starved too.
        if is_behind and (run.state != "queued" or any(h.state in ACTIVE for h in holders or ())):
            return False
        if why := self._router.why_starved(self.job.rules, run):
            self._starved.append((run, why))
        return not (why or is_behind)

    def _passes_overlap_rule(self, run: Run) -> bool:
        work, overlap = self._work, self.job.rules.overlap
        holders = [each for each in self._holders[run.shard] if each.finished_at is None]
        if holds_place(self.job, run):
            holders = [each for each in holders if each.state in ACTIVE]
        if not holders:
            return True
        if overlap == "queue" or run.always_waits:
            self._behind = EARLIER_RUN
        elif overlap == "skip":
            state_machine.drop(work, run, "skipped", because("overlap_skip"))
        else:
            return self._replace(run, holders)
        return False

    def _replace(self, run: Run, holders: list[Run]) -> bool:
        """Stop the earlier runs. Returns whether they have all ended already."""
        for holder in holders:
            if not holder.stopping:
                state_machine.request_stop(self._work, holder, "killed", because("replaced"))
        holders = [holder for holder in holders if holder.finished_at is None]
        if holders and (member := self._displacing_executor(run, holders)):
            # They get a stop request of their own only if the new run fails to displace them.
            for holder in holders:
                holder.deadline = self._work.now + state_machine.STOP_AGAIN_MS
            self._claim(run, member, tuple(holders))
        elif holders:
            self._behind = REPLACED_RUN
        return not holders

    def _displacing_executor(self, run: Run, holders: list[Run]) -> Member | None:
        """An executor that stops by job can stop these runs and start the new one in one call."""
        address = holders[0].address
        for holder in holders:
            # One that timed out is retried, and the retry would start beside the new run.
            is_killed = holder.state == "running" and holder.stopping == "killed"
            if holder.protocol.stops_by_run or holder.address != address or not is_killed:
                return None
        if address is None or run.target not in (None, address):
            return None
        return self._router.find(self.job.rules, address)

    def _claim(self, run: Run, member: Member, replaces: tuple[Run, ...] = ()) -> None:
        if self.job.rules.overlap != "allow":
            self._holders[run.shard].append(run)
        state_machine.claim(self._work, run, member)
        self._running_at.add(member.address)
        self.requests.append(StartRequest(member, run, self.job.rules, None, replaces))
        self.has_started = True

    def _limit_scheduled(self) -> None:
        waiting: Counter[int] = Counter()
        for run in self._due:
            if run.state == "queued" and run.is_scheduled and not run.always_waits:
                waiting[run.shard] += 1
                if waiting[run.shard] > SCHEDULED_LIMIT:
                    why = because("too_many_scheduled", n=SCHEDULED_LIMIT)
                    state_machine.drop(self._work, run, "skipped", why)

    def _starve(self) -> None:
        """Past its grace, a scheduled run obeys `misfire`. What still waits makes the job failing.

        Grace counts from when the executors ran out, not from a long wait behind other runs.
        """
        work, job, rules = self._work, self.job, self.job.rules
        if job.starved_at is None and self._front.horizon:
            # Misfire must see every scheduled run, and all are read only for a job known to starve.
            job.starved_at = work.now
            self._wake(work.now)
            return
        since = job.starved_at or work.now
        times = {run.scheduled_at for run, _ in self._starved if run.is_scheduled}
        caught_up = set(sorted(times, reverse=True)[: CAUGHT_UP[rules.misfire]])
        overdue = []
        for run, why in self._starved:
            grace_ends = max(run.due_at, since) + rules.grace * 1000
            if work.now < grace_ends:
                self._wake(grace_ends)
            elif run.is_scheduled and run.scheduled_at not in caught_up:
                missed = because("grace_ended", n=rules.grace, cause=why)
                state_machine.drop(work, run, "missed", missed)
            else:
                overdue.append(run)
                if run.is_scheduled:
                    state_machine.catch_up(work, run)
        # The scheduled runs of a job that is failing already would only repeat its alert.
        if overdue and not (job.failing_run and overdue[0].is_scheduled):
            work.failing.append(overdue[0])
        self._starved = [each for each in self._starved if each[0].state == "queued"]
        job.starved_at = since if job.queued else None

    def _leave_pending_lane(self) -> None:
        """A run that is due and still waits moves to its own lane, where it stays."""
        pending = {entry.run_id for entry in self._front.entries if entry.lane == "pending"}
        for run in self._due:
            if run.state == "queued" and (not run.id or run.id in pending):
                self._work.place(run, lane_for(self.job, run, self._work.now))

    def _explain(self, is_ready: bool) -> Reason:
        if self.no_room:
            return because("waiting", cause=self.no_room)
        if is_ready or not (self._behind or self._starved):
            return ITS_TURN
        return self._behind or because("waiting", cause=self._starved[0][1])

    def _check_deadlines(self) -> Iterator[Request]:
        """What to send for the active runs that are unanswered, timed out or slow to stop."""
        work = self._work
        for run in self._active:
            if not run.deadline or run.deadline > work.now:
                continue
            state_machine.deadline_passed(work, run)
            member = self._router.membership.contact(*run.executor)
            if run.stopping:
                if not self._is_displaced(run):
                    yield StopRequest(member, run)
            elif state_machine.phase_of(run) == "resending":
                yield StartRequest(member, run, self.job.rules)

    def _is_displaced(self, run: Run) -> bool:
        """Whether a stop by job would hit the run that was sent to replace this one."""
        if self.job.rules.overlap != "replace" or run.protocol.stops_by_run:
            return False
        return any(
            other.state in ACTIVE and not other.stopping and other.address == run.address
            for other in self._holders[run.shard]
        )
