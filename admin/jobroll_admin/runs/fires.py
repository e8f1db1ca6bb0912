"""Turning a fire into runs, one for each shard."""

from msgspec.structs import replace

from jobroll_admin.model.records import UNSPLIT, Cause, LockedJob, Run
from jobroll_admin.registry.mirror import AppMembers
from jobroll_admin.runs.state_machine import end
from jobroll_admin.runs.unit_of_work import Ledger

# Fires of one job that may wait at once, so that one hung run cannot pile up work without bound.
WAITING_LIMIT = 10_000


def new_fire(
    ledger: Ledger,
    job: LockedJob,
    key: str,
    cause: Cause,
    scheduled_at: int,
    due_at: int | None = None,
) -> Run:
    """A queued run that stands for the whole fire until it is split."""
    rules, now = job.rules, ledger.now
    run = Run(0, job.id, rules.app, key, cause, scheduled_at, now, due_at or now, rules.params)
    if rules.is_split:
        run.shard_total = UNSPLIT
    return ledger.add(run)


def split(ledger: Ledger, run: Run, members: AppMembers) -> list[Run]:
    """The fire's runs. A broadcast stays whole while there is nobody to send it to."""
    if run.shard_total != UNSPLIT:
        return [run]
    rules = ledger.jobs[run.job_id].rules
    targets = [run.target] * rules.shards
    if rules.route == "broadcast" and not run.target:
        targets = [member.address for member in members.able_to_run(rules.needs)]
        if not targets:
            return [run]
    run.shard_total = len(targets)
    if len(targets) > 1:
        run.target = targets[0]
    others = enumerate(targets[1:], 1)
    return [run, *(ledger.add(replace(run, id=0, shard=n, target=to)) for n, to in others)]


def has_room(job: LockedJob, fires: int = 1) -> bool:
    return job.queued // job.rules.shards + fires <= WAITING_LIMIT


def skip_if_overfull(ledger: Ledger, run: Run) -> None:
    """For a new fire that has no caller to refuse."""
    if not has_room(ledger.jobs[run.job_id], 0):
        end(ledger, run, "skipped", f"{WAITING_LIMIT:,} fires were already waiting.")
