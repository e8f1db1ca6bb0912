"""Reading the open runs that a pass over some jobs needs.

Of a long queue that is only the front, so that draining it takes linear time, and the few runs
that count wherever they stand in line.
"""

from collections import defaultdict

from jobroll_admin.db.tables.runs import runs
from jobroll_admin.dispatch.admission import RECURRING
from jobroll_admin.model.records import ACTIVE, LockedJob, Run
from jobroll_admin.runs.unit_of_work import Ledger

FRONT = 100


def open_runs(ledger: Ledger, locked: list[LockedJob]) -> defaultdict[int, list[Run]]:
    """By job."""
    found: defaultdict[int, list[Run]] = defaultdict(list)
    for run in ledger.find_open([job.id for job in locked if job.queued <= FRONT]):
        found[run.job_id].append(run)
    for job in locked:
        if job.queued > FRONT:
            found[job.id] = _front(ledger, job)
    return found


def _front(ledger: Ledger, job: LockedJob) -> list[Run]:
    active = ledger.find(job, ACTIVE)
    limit = FRONT + 2 * len(active)
    front = ledger.find(job, ["queued"], runs.c.due_at <= ledger.now, limit=limit)
    if len(front) < limit:
        return active + ledger.find(job, ["queued"])
    unread = (runs.c.id > front[-1].id) | (runs.c.due_at > ledger.now)
    # Retries hold their slot. They are nearly always at the very back.
    if retries := job.retrying - sum(run.triggered_by == "retry" for run in front):
        retry = runs.c.triggered_by == "retry"
        front += ledger.find(job, ["queued"], retry, unread, limit=retries, from_back=True)
    # Misfire counts the fires that wait, and so does overlap whenever another falls due.
    if job.starved_at or (job.next_at is not None and job.next_at <= ledger.now):
        counted = runs.c.triggered_by.in_(RECURRING if job.starved_at else ["schedule"])
        front += ledger.find(job, ["queued"], counted, unread)
    return active + sorted(front, key=lambda run: run.id)
