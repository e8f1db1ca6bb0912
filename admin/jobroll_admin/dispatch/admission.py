"""Deciding which of a job's waiting runs start now: the overlap rule, and lack of executors.

Everything here works on records in a ledger, under the job's lock, so the rule holds across all
executors and all nodes.
"""

from collections import defaultdict

from jobroll_admin.dispatch.routing import NoRoute, Router
from jobroll_admin.engine.parcels import Claim
from jobroll_admin.model.records import LockedJob, Run
from jobroll_admin.registry.members import Member
from jobroll_admin.runs import state_machine as transitions
from jobroll_admin.runs.fires import split
from jobroll_admin.runs.planner import CAUGHT_UP
from jobroll_admin.runs.unit_of_work import Ledger

# Scheduled fires that may wait behind a run under `overlap="queue"`.
SCHEDULED_BEHIND = 10
# These stand for work that was missed or went wrong, so they wait their turn under any policy.
PATIENT = ("catch-up", "backfill", "rerun")
# These follow the misfire policy when there is no executor. The rest are simply missed.
RECURRING = ("schedule", "catch-up", "parents")
BUSY_RECHECK_MS = 250
# A join wakes starved jobs at once. This covers an executor that only another node can reach.
STARVED_RECHECK_MS = 5000


class Admission:
    def __init__(self, ledger: Ledger, router: Router, job: LockedJob) -> None:
        self._ledger = ledger
        self._router = router
        self._job = job
        self._holders: defaultdict[int, list[Run]] = defaultdict(list)
        self._behind: list[Run] = []
        self._starved: list[tuple[Run, str]] = []
        self.claims: list[Claim] = []

    @property
    def blocked(self) -> bool:
        """Whether a run is waiting for something that will wake the job when it happens."""
        return bool(self._behind or self._starved)

    def admit(self, open_runs: list[Run]) -> None:
        """`open_runs` are oldest first."""
        ledger, job = self._ledger, self._job
        members = self._router.membership.of(job.rules.app)
        line = []
        for run in open_runs:
            if run.holds_slot:
                self._holders[run.shard].append(run)
            if run.state == "queued":
                line += split(ledger, run, members)
        if job.rules.overlap == "replace":
            self._keep_newest([run for run in line if run.due_at <= ledger.now])
        for run in line:
            if run.state != "queued":
                continue
            if run.due_at > ledger.now:
                job.wake(run.due_at)
            elif run.holds_slot or job.rules.overlap == "allow" or not self._holders[run.shard]:
                self._start(run)
            else:
                self._overlap(run, self._holders[run.shard])
        if self._behind:
            self._trim()
        if self._starved:
            self._starve()
        else:
            job.starved_at = None

    def _start(self, run: Run) -> None:
        choice = self._router.route(self._job, run)
        if not isinstance(choice, NoRoute):
            self._claim(run, choice)
            return
        run.message = f"Waiting: {choice.reason}."
        if choice.starved:
            self._starved.append((run, choice.reason))
        else:
            self._behind.append(run)
            self._job.wake(self._ledger.now + BUSY_RECHECK_MS)

    def _claim(self, run: Run, member: Member, covers: tuple[Run, ...] = ()) -> None:
        if not run.holds_slot:
            self._holders[run.shard].append(run)
        transitions.claim(self._ledger, run, member)
        self.claims.append(Claim(run, member, covers))

    def _overlap(self, run: Run, holders: list[Run]) -> None:
        overlap = "queue" if run.triggered_by in PATIENT else self._job.rules.overlap
        if overlap == "skip":
            self._skip(run, "An earlier run had not ended, and the job's overlap policy is skip.")
        elif overlap == "replace":
            self._replace(run, holders)
        else:
            self._wait(run, "Waiting for an earlier run to end.")

    def _keep_newest(self, line: list[Run]) -> None:
        replacing = [r for r in line if not r.holds_slot and r.triggered_by not in PATIENT]
        newest = {run.shard: run for run in replacing}
        for run in replacing:
            if run is not newest[run.shard]:
                self._skip(run, "A newer fire replaced it before it started.")

    def _replace(self, run: Run, holders: list[Run]) -> None:
        for holder in holders:
            if not holder.stopping:
                transitions.request_stop(
                    self._ledger, holder, "killed", "Replaced by a newer fire."
                )
        holders[:] = [holder for holder in holders if holder.finished_at is None]
        if not holders:
            self._start(run)
        elif member := self._cover_at(run, holders):
            # The new run displaces them. They are recalled later only if it fails to.
            for holder in holders:
                holder.deadline = self._ledger.now + transitions.STOP_AGAIN_MS
            self._claim(run, member, tuple(holders))
        else:
            self._wait(run, "Waiting for the run that it replaces to stop.")

    def _cover_at(self, run: Run, holders: list[Run]) -> Member | None:
        """Someone else's executor, if it has all the holders and will take this run too."""
        address = holders[0].address
        if any(h.boot or h.state != "running" or h.address != address for h in holders):
            return None
        # One that timed out is retried, and the retry would start beside this run.
        if any(holder.stopping == "timed_out" for holder in holders):
            return None
        if address is None or run.target not in (None, address):
            return None
        choice = self._router.route_to(self._job, address)
        return None if isinstance(choice, NoRoute) else choice

    def _wait(self, run: Run, message: str) -> None:
        run.message = message
        self._behind.append(run)

    def _skip(self, run: Run, why: str) -> None:
        transitions.end(self._ledger, run, "skipped", why)

    def _trim(self) -> None:
        waiting: defaultdict[int, int] = defaultdict(int)
        for run in self._behind:
            if run.triggered_by == "schedule":
                waiting[run.shard] += 1
                if waiting[run.shard] > SCHEDULED_BEHIND:
                    self._skip(run, f"{SCHEDULED_BEHIND} scheduled fires were already waiting.")

    def _starve(self) -> None:
        """Grace counts from when executors ran out, not from a long wait behind other runs."""
        job, now = self._job, self._ledger.now
        rules, since = job.rules, job.starved_at or now
        recurring = [run.fire_key for run, _ in self._starved if run.triggered_by in RECURRING]
        spared = list(dict.fromkeys(reversed(recurring)))[: CAUGHT_UP[rules.misfire]]
        for run, reason in self._starved:
            grace_ends = max(run.due_at, since) + rules.grace * 1000
            if now < grace_ends:
                job.wake(grace_ends)
            elif run.triggered_by not in RECURRING or run.fire_key not in spared:
                why = f"It waited {rules.grace} s, but {reason}."
                transitions.end(self._ledger, run, "missed", why)
            elif run.triggered_by == "schedule":
                run.triggered_by = "catch-up"
        self._starved = [each for each in self._starved if each[0].state == "queued"]
        job.starved_at = since if job.queued else None
        if job.queued:
            job.wake(now + STARVED_RECHECK_MS)
