"""Storing what executors report: results, logs and progress, many reports to a transaction.

The first result wins. A repeat, an unknown id or another app's run is dropped without an error,
since an executor would resend a refused batch for ever.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from sqlalchemy import select

from jobroll_admin.access.executor_tokens import Scope
from jobroll_admin.db.planning import force_index
from jobroll_admin.db.sets import among, fetch_short_rows
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.errors import Unavailable
from jobroll_admin.model.records import Run, State
from jobroll_admin.runs import state_machine
from jobroll_admin.runs.job_graph import load_children
from jobroll_admin.runs.logs import store_logs, store_progress
from jobroll_admin.runs.outcomes import apply_outcomes
from jobroll_admin.runs.store import RunStore
from jobroll_admin.runs.unit_of_work import Demand, Finished, UnitOfWork
from jobroll_admin.runs.values import NOT_KEPT, is_storable, store_value
from jobroll_admin.text import LARGEST_INTEGER, storable
from jobroll_executor.wire import (
    MAPPED_RESULT_LIMIT,
    MESSAGE_LIMIT,
    RESULT_LIMIT,
    LogChunk,
    Progress,
    Report,
    Result,
)

Item = TypeVar("Item", Result, LogChunk, Progress)

MOST_AHEAD = 2000
# An executor that hands a run back gets no more for this long, unless it finishes one first.
FULL_MS = 500
OWNERS = (
    select(runs.c.id, runs.c.job_id, runs.c.app, runs.c.created_at)
    .where(among(runs.c.id, name="ids"))
    .with_hint(*force_index(runs))
)


class Submission(NamedTuple):
    scope: Scope
    report: Report
    trusted: bool = True
    """False if its executor calls every return a success, even one that a kill forced."""


def store_reports(
    store: RunStore,
    submissions: Sequence[Submission],
    refill: Callable[[UnitOfWork], None] | None = None,
) -> None:
    """`refill` gives out the slots that the results free, in the same transaction."""

    def change(work: UnitOfWork) -> None:
        _store(work, submissions)
        if refill:
            apply_outcomes(work)
            refill(work)

    try:
        store.transact(change)
    except Unavailable:
        raise
    except Exception:
        if not refill:
            raise
        # A job that cannot be dispatched must not keep results out. The dispatcher will find it.
        store_reports(store, submissions)


def _store(work: UnitOfWork, submissions: Sequence[Submission]) -> None:
    ids = {
        item.id
        for _, report, _ in submissions
        for items in (report.results, report.logs, report.progress)
        for item in items
        if 0 < item.id <= LARGEST_INTEGER
    }
    owners = {row[0]: row for row in fetch_short_rows(work.conn, OWNERS, ids)}

    def own(scope: Scope, items: list[Item]) -> list[Item]:
        # A claim from before the run was recorded is about another run, which had this id in a
        # database that has since been restored or has failed over.
        return [
            item
            for item in items
            if (owner := owners.get(item.id))
            and scope.covers(owner[2])
            and not 0 < item.claim < owner[3]
        ]

    results = [(r, each) for each in submissions for r in own(each.scope, each.report.results)]
    if results:
        _store_results(work, results, {owners[result.id][1] for result, _ in results})
    store_logs(work.conn, [c for each in submissions for c in own(each.scope, each.report.logs)])
    progress = [p for each in submissions for p in own(each.scope, each.report.progress)]
    store_progress(work.conn, progress)


def _store_results(
    work: UnitOfWork, results: list[tuple[Result, Submission]], job_ids: set[int]
) -> None:
    work.children = load_children(work.conn, job_ids)
    work.lock(job_ids.union(*work.children.values()))
    found = work.get_runs({result.id for result, _ in results})
    for result, submission in results:
        if (run := found.get(result.id)) is None:
            continue
        if run.boot and result.outcome == "returned":
            work.demand[run.boot] = Demand(full_until=work.now + FULL_MS)
        elif run.boot and run.policy.retry_lost:
            # Only such runs are sent ahead, so an app without them is spared looking for any.
            work.demand[run.boot] = Demand(min(max(submission.report.ahead, 0), MOST_AHEAD))
        elif run.boot:
            work.demand.setdefault(run.boot, Demand())
        _apply(work, run, result, submission.trusted)


def _apply(work: UnitOfWork, run: Run, result: Result, trusted: bool) -> None:
    if result.outcome == "returned":
        if run.claim == result.claim:
            state_machine.returned(work, run)
        return
    job, before, value = work.jobs[run.job_id], run.state, result.value
    limit = MAPPED_RESULT_LIMIT if job.mapped_over else RESULT_LIMIT
    if result.value_dropped or (value is not None and not is_storable(value, limit)):
        value = NOT_KEPT
    outcome: State = result.outcome
    ending = Finished(run, False, result.retry, result.retry_after, result.snoozed)
    # The result of these jobs is what they are run for, and another attempt would do no better.
    if value == NOT_KEPT and outcome == "succeeded" and (job.rules.task or job.mapped_over):
        outcome, ending = "failed", Finished(run, retry=False)
    message = storable(result.message, MESSAGE_LIMIT)
    if before == "lost":
        state_machine.finish_late(work, run, outcome, message, ending)
    else:
        state_machine.finish(work, run, outcome, message, ending, trusted=trusted)
    if value is not None and run.state != before:
        store_value(work.conn, run, value)
