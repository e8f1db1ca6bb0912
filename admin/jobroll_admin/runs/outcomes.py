"""What follows when runs end: retries, a fire's success, and its job's failures.

It happens in the transaction that ends them, so nobody sees a failure without its retry, or a
parent's success without its child. Each fire has one outcome, whatever order its results come in.
"""

from collections import defaultdict
from collections.abc import Sequence

from jobroll_admin.db.sets import upsert
from jobroll_admin.db.tables.xxl import log_copies
from jobroll_admin.model.reasons import because
from jobroll_admin.model.records import FAILURES, RETRIED, Run
from jobroll_admin.runs import state_machine
from jobroll_admin.runs.failures import FailureChanges
from jobroll_admin.runs.fan_in import fire_children
from jobroll_admin.runs.fires import add_attempt, start_delay
from jobroll_admin.runs.unit_of_work import Finished, UnitOfWork


def complete(work: UnitOfWork) -> None:
    """The last step of every transaction that changes runs."""
    apply_outcomes(work)
    work.close()


def apply_outcomes(work: UnitOfWork) -> None:
    failures = FailureChanges(work)
    # Cancelling a retry or skipping a child ends more runs, hence the loop.
    while work.finished:
        finished, work.finished = work.finished, []
        _Outcomes(work, failures, finished).apply()
        for job in (work.jobs[id] for id in {each.run.job_id for each in finished}):
            if job.rules.fixed_delay:
                start_delay(work, job, work.now)
    for run in work.failing:
        if run.finished_at is None:
            failures.add(run)
    work.failing = []
    failures.write()


class _Outcomes:
    def __init__(
        self, work: UnitOfWork, failures: FailureChanges, finished: Sequence[Finished]
    ) -> None:
        self._work = work
        self._failures = failures
        self._finished = finished
        self._unapplied = {each.run.id for each in finished}
        # A first attempt that ends in the usual way has no others, which saves most runs a query.
        repeated = [each.run for each in finished if each.was_lost or each.run.attempt > 1]
        self._attempts: defaultdict[tuple[int, int], list[Run]] = defaultdict(list)
        for run in work.other_attempts(repeated):
            self._attempts[run.fire_id, run.shard].append(run)

    def apply(self) -> None:
        work = self._work
        work.load_fires(each.run for each in self._finished if self._needs_fire(each.run))
        succeeded = []
        for ending in self._finished:
            run = ending.run
            self._unapplied.discard(run.id)
            if run.state == "succeeded":
                if self._succeed(run):
                    succeeded.append(run)
            elif ending.was_lost:
                self._end_late(ending)
            elif run.state in FAILURES:
                self._fail(ending)
            else:
                self._failures.withdraw(run)
                if ending.snoozed and run.state == "skipped":
                    self._snooze(run, ending.retry_after)
        failed = (run for run, *_ in self._finished if run.state in FAILURES)
        fire_children(
            work, succeeded, [r for r in failed if r.shard_total > 1 and r.fire.shards_left]
        )
        copies = [
            {"run_id": run.id, "due_at": work.now}
            for run, *_ in self._finished
            if not run.protocol.sends_logs and self._wants_log(run)
        ]
        upsert(work.conn, log_copies, copies, replace=["due_at"])

    def _wants_log(self, run: Run) -> bool:
        keeps_all = self._work.jobs[run.job_id].rules.keep_logs
        return run.started_at is not None and (run.state in RETRIED or keeps_all)

    def _needs_fire(self, run: Run) -> bool:
        """Most runs end without their fire being read. The others' are loaded in one query."""
        job = self._work.jobs[run.job_id]
        may_mend_others = job.failing_run and not job.rules.task
        return bool(run.shard_total > 1 or may_mend_others or job.id in self._work.children)

    def _succeed(self, run: Run) -> bool:
        """Returns whether this makes its fire succeed for the first time."""
        is_first = is_whole = True
        if others := self._others(run):
            self._cancel_retries(run, others)
            applied = (other for other in others if other.id not in self._unapplied)
            is_first = not any(other.state == "succeeded" for other in applied)
        if run.shard_total > 1:
            run.fire.shards_left = (run.fire.shards_left or 0) - is_first
            is_whole = run.fire.shards_left == 0
        self._failures.mend(run, whole_fire=is_whole)
        return is_first and is_whole

    def _fail(self, ending: Finished) -> None:
        run = ending.run
        if self._is_needless_retry(run):
            self._failures.withdraw(run)
        elif not (ending.retry and self._retry(run, ending.retry_after)):
            self._failures.add(run)

    def _end_late(self, ending: Finished) -> None:
        """A lost run's real result, other than a success.

        Being lost has already queued a retry or counted as a failure. Either stands, unless the
        result rules out a retry, or is a snooze and so no failure.
        """
        run = ending.run
        if ending.retry and run.state in RETRIED:
            return
        if ending.snoozed:
            if all(other.attempt < run.attempt for other in self._others(run)):
                self._failures.mend(run, whole_fire=False)
                self._snooze(run, ending.retry_after)
            return
        if self._cancel_retries(run, self._others(run)) and run.state in FAILURES:
            self._failures.add(run)

    def _retry(self, run: Run, asked_seconds: float | None) -> bool:
        policy = run.policy
        if run.state not in RETRIED or self._work.jobs[run.job_id].rules.deleted:
            return False
        is_free = run.state == "lost" and run.free_attempts < policy.retry_lost
        spent = run.attempt - run.free_attempts - (run.snoozes or 0)
        if not is_free and spent > policy.retries:
            return False
        delay = 0 if is_free else policy.delay_ms(spent, asked_seconds)
        again = add_attempt(self._work, run, "retry", run.attempt + 1, delay_ms=delay)
        again.free_attempts += is_free
        again.reason = because("waiting_to_retry", run=run.id).dump()
        return True

    def _snooze(self, run: Run, seconds: float | None) -> None:
        if not self._is_needless_retry(run):
            delay = run.policy.delay_ms(1, seconds)
            again = add_attempt(self._work, run, "retry", run.attempt + 1, delay_ms=delay)
            again.snoozes = (run.snoozes or 0) + 1
            again.reason = because("waiting_after_snooze", run=run.id).dump()

    def _is_needless_retry(self, run: Run) -> bool:
        """Whether an attempt that it was retrying has succeeded after all."""
        later = run
        for earlier in reversed([o for o in self._others(run) if o.attempt < run.attempt]):
            if later.triggered_by != "retry":
                return False
            if earlier.state == "succeeded":
                return True
            later = earlier
        return False

    def _cancel_retries(self, run: Run, others: list[Run]) -> bool:
        waiting = [o for o in others if (o.state, o.triggered_by) == ("queued", "retry")]
        for retry in waiting:
            why = because("retry_not_needed", run=run.id)
            state_machine.drop(self._work, retry, "skipped", why)
        return bool(waiting)

    def _others(self, run: Run) -> list[Run]:
        attempts = self._attempts.get((run.fire_id, run.shard))
        return [other for other in attempts if other is not run] if attempts else []
