"""One job's rules for its waiting runs: holds, limits, overlap, expiry and misfire.

It works on the records of a locked job, so the rules hold across all executors and nodes. The fair
queue decides when the job may start a run, and this decides which run that is.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from functools import cached_property

from jobroll_admin.delivery.clients import Request, StartRequest, StopRequest
from jobroll_admin.dispatch.limits import Limit
from jobroll_admin.dispatch.routing import ALL_FULL, Router
from jobroll_admin.model.reasons import Reason, because
from jobroll_admin.model.records import ACTIVE, UNSPLIT, LockedJob, Run
from jobroll_admin.registry.members import Member
from jobroll_admin.runs import maps, state_machine
from jobroll_admin.runs.fires import CAUGHT_UP, is_map, next_wake, skip_if_stopped, split
from jobroll_admin.runs.queue import Front, holds_place, lane_for
from jobroll_admin.runs.unit_of_work import UnitOfWork

# How many scheduled fires of a job may wait while it has executors.
SCHEDULED_LIMIT = 10

EARLIER_RUN = because("waiting_for_earlier_run")
REPLACED_RUN = because("waiting_for_replaced_run")
HELD = because("held")
ITS_TURN = because("waiting_for_turn")
# As a job's `waiting_for`, these mean that a further run of it could not start either.
NO_SLOT_AT_ALL = (ITS_TURN.dump(), because("waiting", cause=ALL_FULL).dump())


def takes_turns(job: LockedJob, queued: list[Run]) -> bool:
    """Whether any of these runs may have to wait for another of the same shard."""
    rules = job.rules
    return rules.overlap != "allow" or (not rules.map_over and any(r.parallel for r in queued))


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
        limits: list[Limit],
    ) -> None:
        """`queued` are the runs of `front` and any new ones, in order."""
        self.job = job
        self.requests: list[Request] = []
        self.has_started = False
        self.no_room: Reason | None = None
        self._work = work
        self._router = router
        self._active = active
        self._front = front
        self._limits = limits
        self._has_rate = any(limit.rate for limit in limits)
        self._wake_at = front.wake_at(work.now)
        self._behind: Reason | None = None
        self._starved: list[tuple[Run, Reason]] = []
        self._running_at = {run.address for run in active}
        # By shard, the runs that later fires must wait for.
        self._holders: defaultdict[int, list[Run]] = defaultdict(list)
        self._takes_turns = takes_turns(job, queued)
        if self._takes_turns:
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

    def rank(self) -> int:
        """The priority of its next run, negated."""
        untried, front = self._untried, self._front
        while untried and untried[0].boost and not self._is_startable(untried[0]):
            untried.popleft()
        offset = -(untried[0].boost or 0) if untried else None
        if front.horizon and (offset is None or offset > front.horizon[0]):
            offset = front.horizon[0]
        return (offset or 0) - self.job.rules.priority

    def start_next(self) -> bool:
        """Start the first run that can. False if none can, so that further turns are useless."""
        untried = self._untried
        while untried and self._front.allows(untried[0]):
            run = untried.popleft()
            if not self._is_startable(run):
                continue
            if self._limits and self._is_at_limit():
                break
            if run.shard_total == UNSPLIT:
                self._expand(run)
                continue
            # A run that waited inside an executor would start later than its rate has counted on.
            choice = self._router.route(self.job, run, self._running_at, at_once=self._has_rate)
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
        has_next = any(map(self._front.allows, startable))
        is_ready = (has_next and not self._is_at_limit()) or bool(self.no_room)
        job.waiting_for = None
        if self._front.is_partial or any(run.state == "queued" for run in self._due):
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

    def _is_at_limit(self) -> bool:
        """A job that waits for its pool stays in the line, which is the order for that pool too."""
        if not (limit := next((each for each in self._limits if not each.left), None)):
            return False
        if limit.pool:
            self.no_room = limit.why_reached()
        else:
            self._behind, self.no_room = because("waiting", cause=limit.why_reached()), None
        if opens_at := limit.opens_at():
            self._wake(opens_at)
        return True

    def _expand(self, run: Run) -> None:
        if self._work.is_full:
            self._wake(self._work.now)
            self._untried.clear()
            return
        if not run.shard and self._maps_take_turns(run):
            self._maps_under_way.add(run.fire_id)
        items = maps.expand(self._work, run)
        self._due += items[1:]
        self._untried.extendleft(reversed(items))

    def _maps_take_turns(self, run: Run) -> bool:
        return bool(run.parallel) or self.job.rules.map_overlap != "allow"

    @cached_property
    def _maps_under_way(self) -> set[int]:
        return maps.fires_under_way(self._work.conn, self.job.id)

    def _may_begin_map(self, run: Run) -> bool:
        if not self._maps_take_turns(run) or len(self._maps_under_way) < (run.parallel or 1):
            return True
        if self.job.rules.map_overlap == "skip" and not run.always_waits:
            state_machine.drop(self._work, run, "skipped", because("overlap_skip"))
        else:
            self._behind = EARLIER_RUN
        return False

    def _prepare(self, queued: list[Run]) -> list[Run]:
        """The runs that are due, split into shards."""
        work, job, due = self._work, self.job, []
        for run in queued:
            if run.expires_at:
                state_machine.expire(work, run)
            if run.state != "queued" or skip_if_stopped(work, job, run):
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
        if self.job.held:
            self._behind = HELD
            return False
        if run.shard_total == UNSPLIT and self._is_new_map(run) and not self._may_begin_map(run):
            return False
        holders = self._holders.get(run.shard)
        is_behind = holders and not self._passes_overlap_rule(run)
        # A retry can wait for an executor for ever, so the runs behind one count as starved too.
        if is_behind and (run.state != "queued" or any(h.state in ACTIVE for h in holders or ())):
            return False
        if why := self._router.why_starved(self.job.rules, run):
            self._starved.append((run, why))
        return not (why or is_behind)

    def _is_new_map(self, run: Run) -> bool:
        return not run.shard and is_map(self._work, run)

    def _passes_overlap_rule(self, run: Run) -> bool:
        work, overlap = self._work, self.job.rules.overlap
        if overlap == "allow" and not run.parallel:
            return True
        holders = [each for each in self._holders[run.shard] if each.finished_at is None]
        if holds_place(self.job, run):
            holders = [each for each in holders if each.state in ACTIVE]
        if len(holders) < (run.parallel or 1):
            return True
        if overlap in ("queue", "allow") or run.always_waits:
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
        if address is None or run.target not in (None, address) or self._limits:
            return None
        return self._router.find(self.job.rules, address)

    def _claim(self, run: Run, member: Member, replaces: tuple[Run, ...] = ()) -> None:
        if self._takes_turns:
            self._holders[run.shard].append(run)
        for limit in self._limits:
            limit.taken += 1
        state_machine.claim(self._work, run, member)
        self._running_at.add(member.address)
        self.requests.append(StartRequest(member, run, self.job, None, replaces))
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
                yield StartRequest(member, run, self.job)

    def _is_displaced(self, run: Run) -> bool:
        """Whether a stop by job would hit the run that was sent to replace this one."""
        if self.job.rules.overlap != "replace" or run.protocol.stops_by_run:
            return False
        return any(
            other.state in ACTIVE and not other.stopping and other.address == run.address
            for other in self._holders[run.shard]
        )
