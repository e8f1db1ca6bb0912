"""Storing what executors report: results, logs and progress, many reports to a transaction.

The first result wins. A repeat, an unknown id or another app's run is dropped without fuss, since
an executor would resend a refused batch for ever.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from sqlalchemy import select

from jobroll_admin.access.executor_tokens import Scope
from jobroll_admin.context import Context
from jobroll_admin.db.planning import force_index
from jobroll_admin.db.sets import among, fetch_rows
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.model.records import ACTIVE, RETRIED, Run, State
from jobroll_admin.runs import state_machine as transitions
from jobroll_admin.runs.fan_in import children_of, fire_children
from jobroll_admin.runs.logs import store_logs, store_progress
from jobroll_admin.runs.unit_of_work import Ledger, in_ledger
from jobroll_admin.text import LARGEST_INTEGER, storable
from jobroll_executor.wire import MESSAGE_LIMIT, LogChunk, Progress, Report, Result

Item = TypeVar("Item", Result, LogChunk, Progress)

# A returned run waits this long, or it would bounce between executors that are all full.
RETURN_PAUSE_MS = 100
OWNERS = (
    select(runs.c.id, runs.c.job_id, runs.c.app)
    .where(among(runs.c.id, name="ids"))
    .with_hint(*force_index(runs))
)


class Submission(NamedTuple):
    scope: Scope
    report: Report
    uncritical: bool = False
    """Its executor calls every return a success, even one that a kill or a timeout forced."""


def store_reports(ctx: Context, submissions: Sequence[Submission]) -> None:
    in_ledger(ctx, lambda ledger: _store(ledger, submissions))


def _store(ledger: Ledger, submissions: Sequence[Submission]) -> None:
    conn = ledger.conn
    ids = {
        item.id
        for _, report, _ in submissions
        for items in (report.results, report.logs, report.progress)
        for item in items
        if 0 < item.id <= LARGEST_INTEGER
    }
    owners = {id: (job_id, app) for id, job_id, app in fetch_rows(conn, OWNERS, ids=ids)}

    def own(scope: Scope, items: list[Item]) -> list[Item]:
        return [item for item in items if item.id in owners and scope.covers(owners[item.id][1])]

    results, logs, progress = [], [], []
    for scope, report, uncritical in submissions:
        results += [(result, uncritical) for result in own(scope, report.results)]
        logs += own(scope, report.logs)
        progress += own(scope, report.progress)
    if results:
        _store_results(ledger, results, {owners[result.id][0] for result, _ in results})
    store_logs(conn, logs)
    store_progress(conn, progress)


def _store_results(ledger: Ledger, results: list[tuple[Result, bool]], job_ids: set[int]) -> None:
    children = children_of(ledger.conn, job_ids)
    ledger.lock(job_ids.union(*children.values()))
    found = ledger.get({result.id for result, _ in results})
    successes = []
    for result, uncritical in results:
        run = found.get(result.id)
        if run and _apply(ledger, run, result, uncritical) and run.state == "succeeded":
            successes.append(run)
    fire_children(ledger, successes, children)


def _apply(ledger: Ledger, run: Run, result: Result, uncritical: bool) -> bool:
    # It is about an earlier run with this id, in a database since replaced or restored.
    if 0 < result.claim < run.created_at:
        return False
    if result.outcome == "returned":
        if run.state in ACTIVE and run.claim == result.claim:
            reason = f"{run.address} handed it back"
            transitions.requeue(ledger, run, reason, RETURN_PAUSE_MS)
        return False
    state: State = result.outcome
    message = storable(result.message, MESSAGE_LIMIT)
    if run.state == "lost":
        _replace_lost(ledger, run, state, message, result.retry)
    elif run.state in ACTIVE:
        if state != "succeeded" or uncritical:
            state, message = _true_end(ledger, run, state, message)
        transitions.end(
            ledger, run, state, message, retry=result.retry, retry_after=result.retry_after
        )
    else:
        return False
    return True


def _true_end(ledger: Ledger, run: Run, state: State, message: str) -> tuple[State, str]:
    """Other people's executors report a run that was stopped or timed out like any other."""
    if run.stopping:
        return run.stopping, run.message
    timeout = ledger.jobs[run.job_id].rules.timeout
    if timeout and not run.boot and ledger.now >= (run.started_at or 0) + timeout * 1000:
        return "timed_out", f"Timed out after {timeout} s. Its executor said: {message}"
    return state, message


def _replace_lost(ledger: Ledger, run: Run, state: State, message: str, retry: bool) -> None:
    """Being lost has already started any retry. A real failure keeps it; anything else does not."""
    run.state, run.message, run.finished_at = state, message, ledger.now
    if retry and state in RETRIED:
        return
    ledger.verdicts.append(run)
    for later in ledger.find_fire(run):
        if (later.shard, later.state, later.triggered_by) == (run.shard, "queued", "retry"):
            why = f"Not needed: the result of run {run.id} arrived after all."
            transitions.end(ledger, later, "skipped", why)
