"""Firing jobs after their parents.

A parent's success locks its children too, so of two parents that finish at once, the second
always sees the first, and the child fires exactly once.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from msgspec import json
from sqlalchemy import Connection, delete, select

from jobroll_admin.db.sets import among, upsert
from jobroll_admin.db.tables.jobs import job_parents, job_waits
from jobroll_admin.model.records import INHERITED, LockedJob, Run
from jobroll_admin.runs.fires import new_fire, skip_if_overfull
from jobroll_admin.runs.meetings import Repeats, load_fires, repeat_key
from jobroll_admin.runs.state_machine import end
from jobroll_admin.runs.unit_of_work import Ledger

Key = tuple[int, str]
"""A job's id and a fire key."""

LINKS = select(job_parents).where(among(job_parents.c.parent_id, name="ids"))


def children_of(conn: Connection, job_ids: Collection[int]) -> dict[int, list[int]]:
    children = defaultdict(list)
    for parent_id, job_id in conn.execute(LINKS, {"ids": job_ids}):
        children[parent_id].append(job_id)
    return dict(children)


def fire_children(
    ledger: Ledger, successes: Collection[Run], children: Mapping[int, Collection[int]]
) -> None:
    """`children` must be locked."""
    candidates = {
        (child, run.root_key): run.scheduled_at
        for run in successes
        for child in children.get(run.job_id, ())
        if child in ledger.jobs and _parents(ledger.jobs[child])
    }
    if not candidates:
        return
    ledger.flush()
    fired, succeeded = _load_fires(ledger, candidates)
    met, settled, waits, repeated = set(), [], [], {}
    for (child, root), time in candidates.items():
        job = ledger.jobs[child]
        missing = [parent for parent in _parents(job) if (parent, root) not in succeeded]
        is_due = len(missing) < len(job.rules.after_any) or not missing
        is_new = (child, INHERITED + root) not in fired
        if is_due and is_new:
            _fire(ledger, job, root, time)
            met.add((child, time))
        if _is_repeated(job, root, time, fired):
            repeated[child, time] = root
        elif is_new and not is_due:
            waits.append((child, root, time, missing))
        else:
            settled.append((child, root))
    _forget_waits(ledger, settled)
    _store_waits(ledger, waits)
    run_ids = {run.id for run in successes}
    for (child, time), root in repeated.items():
        if (child, time) in met:
            _forget_time(ledger, child, time)
        else:
            _meet_again(ledger, ledger.jobs[child], root, time, run_ids)


def _parents(job: LockedJob) -> tuple[int, ...]:
    return () if job.rules.deleted else job.rules.after or job.rules.after_any


def _load_fires(ledger: Ledger, candidates: Mapping[Key, int]) -> tuple[set[Key], set[Key]]:
    """Which of the jobs concerned have fired, and which have succeeded in every shard, by root."""
    jobs = [ledger.jobs[child] for child, _ in candidates]
    job_ids = {id for job in jobs for id in (job.id, *_parents(job))}
    roots = {root for _, root in candidates}
    if any(len(job.rules.after) > 1 for job in jobs):
        roots |= {repeat_key(time, 1) for time in candidates.values()}
    fires = load_fires(ledger.conn, job_ids, roots)
    return set(fires), {(id, fire.root) for (id, _), fire in fires.items() if fire.has_succeeded()}


def _is_repeated(job: LockedJob, root: str, time: int, fired: Collection[Key]) -> bool:
    """Whether it needs several parents, and one of them has been fired again for this time."""
    if len(job.rules.after) < 2:
        return False
    if root != repeat_key(time, 0):
        return root.startswith(f"{time}.")
    again = repeat_key(time, 1)
    return any((id, key) in fired for id in job.rules.after for key in (again, INHERITED + again))


def _meet_again(
    ledger: Ledger, job: LockedJob, root: str, time: int, run_ids: Collection[int]
) -> None:
    ledger.flush()
    repeats = Repeats(ledger.conn, job.id, time, root)
    if not repeats.is_news(run_ids):
        return
    missing = defaultdict(list)
    for parent in job.rules.after:
        if awaited := repeats.awaited(parent, otherwise=root):
            missing[awaited].append(parent)
    _forget_time(ledger, job.id, time)
    _store_waits(ledger, [(job.id, key, time, parents) for key, parents in missing.items()])
    if not missing:
        _fire(ledger, job, repeats.unused_root(root), time)


def _fire(ledger: Ledger, job: LockedJob, root: str, scheduled_at: int) -> None:
    run = new_fire(ledger, job, INHERITED + root, "parents", scheduled_at)
    if job.rules.enabled:
        skip_if_overfull(ledger, run)
    else:
        end(ledger, run, "skipped", "Its parents succeeded, but the job is paused.")


def _store_waits(ledger: Ledger, waits: Iterable[tuple[int, str, int, list[int]]]) -> None:
    values = ((*wait, ledger.now, json.encode(missing).decode()) for *wait, missing in waits)
    rows = [dict(zip(job_waits.c.keys(), each, strict=True)) for each in values]
    upsert(ledger.conn, job_waits, rows, replace=["parents"])


def _forget_time(ledger: Ledger, job_id: int, time: int) -> None:
    waiting = job_waits.c.job_id == job_id, job_waits.c.scheduled_at == time
    ledger.conn.execute(delete(job_waits).where(*waiting))


def _forget_waits(ledger: Ledger, settled: Iterable[Key]) -> None:
    by_root = defaultdict(list)
    for child, root in settled:
        by_root[root].append(child)
    for root, job_ids in by_root.items():
        waiting = among(job_waits.c.job_id, job_ids)
        ledger.conn.execute(delete(job_waits).where(waiting, job_waits.c.root_key == root))
