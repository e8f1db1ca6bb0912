"""Active runs that have passed their deadline: unacknowledged, timed out or slow to stop."""

from collections.abc import Iterator

from jobroll_admin.engine.parcels import Claim, Recall
from jobroll_admin.model.records import ACTIVE, Run
from jobroll_admin.registry.mirror import Membership
from jobroll_admin.runs import state_machine as transitions
from jobroll_admin.runs.unit_of_work import Ledger


def chase(ledger: Ledger, open_runs: list[Run], membership: Membership) -> Iterator[Claim | Recall]:
    """Of one job's runs, those to send again and those to ask to stop."""
    for run in open_runs:
        if not run.deadline or run.deadline > ledger.now:
            continue
        member = membership.contact(*run.executor)
        if run.state == "sending" and member.pulls:
            transitions.requeue(ledger, run, f"{run.address} did not come for it")
            continue
        if run.state == "sending":
            transitions.doubt(ledger, run, f"{run.address} did not acknowledge it in time")
        rules, timeout_at = ledger.jobs[run.job_id].rules, transitions.timeout_at(ledger, run)
        if timeout_at and timeout_at <= ledger.now and not run.stopping:
            why = f"Timed out after {rules.timeout} s."
            transitions.request_stop(ledger, run, "timed_out", why)
        if run.stopping:
            run.deadline = ledger.now + transitions.STOP_AGAIN_MS
            if not (rules.overlap == "replace" and _is_covered(run, open_runs)):
                yield Recall(member, run)
        elif run.unconfirmed and run.boot:
            run.deadline = ledger.now + transitions.RESEND_AFTER_MS
            yield Claim(run, member)
        else:
            run.deadline = timeout_at


def _is_covered(run: Run, open_runs: list[Run]) -> bool:
    """Someone else's executor kills by job, which would hit the run sent to displace this one."""
    rivals = (other for other in open_runs if other.state in ACTIVE and not other.stopping)
    return not run.boot and any((r.address, r.shard) == (run.address, run.shard) for r in rivals)
