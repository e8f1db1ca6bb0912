"""Firing jobs after their parents.

A parent's success locks its children too, so of two parents that finish at once, the second
always sees the first, and the child fires exactly once.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from msgspec import json
from sqlalchemy import Connection, delete, select

from jobroll_admin.db.sets import among, force_index, upsert
from jobroll_admin.db.tables.jobs import job_parents, job_waits
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.runs.fires import new_fire, skip_if_overfull
from jobroll_admin.runs.ledger import Ledger
from jobroll_admin.runs.records import INHERITED, LockedJob, Run
from jobroll_admin.runs.transitions import end

Fire = tuple[int, str]
"""A job's id and a fire key."""

LINKS = select(job_parents).where(among(job_parents.c.parent_id, name="ids"))


def children_of(conn: Connection, job_ids: Collection[int]) -> dict[int, list[int]]:
    children = defaultdict(list)
    for parent_id, job_id in conn.execute(LINKS, {"ids": job_ids}):
        children[parent_id].append(job_id)
    return dict(children)


def fire_children(
    ledger: Ledger, successes: Iterable[Run], children: Mapping[int, Collection[int]]
) -> None:
    """`children` must be locked."""
    candidates = {
        (child, run.root_key): run.scheduled_at
        for run in successes
        for child in children.get(run.job_id, ())
        if child in ledger.jobs
    }
    if not candidates:
        return
    ledger.flush()
    fired, succeeded = _load_fires(ledger, candidates)
    waits = []
    for (child, root), scheduled_at in candidates.items():
        job = ledger.jobs[child]
        parents = job.rules.after or job.rules.after_any
        if (child, INHERITED + root) in fired or job.rules.deleted or not parents:
            continue
        missing = [parent for parent in parents if (parent, root) not in succeeded]
        if not missing or (job.rules.after_any and len(missing) < len(parents)):
            _fire(ledger, job, root, scheduled_at)
        else:
            waits.append((child, root, scheduled_at, ledger.now, json.encode(missing).decode()))
    rows = [dict(zip(job_waits.c.keys(), wait, strict=True)) for wait in waits]
    _forget_waits(ledger, candidates.keys() - {wait[:2] for wait in waits})
    upsert(ledger.conn, job_waits, rows, replace=["parents"])


def _load_fires(ledger: Ledger, candidates: Collection[Fire]) -> tuple[set[Fire], set[Fire]]:
    """Which of the jobs concerned have fired, and which have succeeded in every shard, by root."""
    job_ids = {child for child, _ in candidates}
    for child in list(job_ids):
        rules = ledger.jobs[child].rules
        job_ids.update(rules.after, rules.after_any)
    keys = {prefix + root for _, root in candidates for prefix in ("", INHERITED)}
    query = select(runs.c.job_id, runs.c.fire_key, runs.c.shard, runs.c.shard_total, runs.c.state)
    query = query.with_hint(*force_index(runs, "uq_runs_fire"))
    fired, succeeded = set(), set()
    shards: defaultdict[Fire, set[int]] = defaultdict(set)
    for job_id, key, shard, total, state in ledger.conn.execute(
        query.where(among(runs.c.fire_key, keys), among(runs.c.job_id, job_ids))
    ):
        fired.add((job_id, key))
        if state == "succeeded":
            shards[job_id, key].add(shard)
            if len(shards[job_id, key]) >= total:
                succeeded.add((job_id, key.removeprefix(INHERITED)))
    return fired, succeeded


def _fire(ledger: Ledger, job: LockedJob, root: str, scheduled_at: int) -> None:
    run = new_fire(ledger, job, INHERITED + root, "parents", scheduled_at)
    if job.rules.enabled:
        skip_if_overfull(ledger, run)
    else:
        end(ledger, run, "skipped", "Its parents succeeded, but the job is paused.")


def _forget_waits(ledger: Ledger, settled: Iterable[Fire]) -> None:
    by_root = defaultdict(list)
    for child, root in settled:
        by_root[root].append(child)
    for root, job_ids in by_root.items():
        waiting = among(job_waits.c.job_id, job_ids)
        ledger.conn.execute(delete(job_waits).where(waiting, job_waits.c.root_key == root))
