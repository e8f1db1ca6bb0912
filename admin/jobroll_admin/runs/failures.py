"""Which fires count against their job, and the incidents that alerts are made from.

A job is failing while it has a row in `failures`. A shard gets one when its last attempt fails, or
when it is stuck past its timeout or has had no executor for its grace. The row goes when:

- that shard succeeds, or a later fire for the same time does;
- a later due time succeeds;
- it came from a trigger that named no time, and a later such trigger succeeds;
- someone dismisses it.

Each call of a task is separate work, so one's success never removes the row of another.

No other fire's success removes the row of a run that is waiting for an executor. The dispatcher
would only add it again, and alert each time.
"""

from sqlalchemy import ColumnElement, bindparam, delete, func, or_, select

from jobroll_admin.db.sets import among, insert_rows, upsert
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import failures, incidents
from jobroll_admin.model.records import OPEN, Run
from jobroll_admin.runs.unit_of_work import UnitOfWork

OF_JOB = failures.c.job_id == bindparam("job")
OF_FIRE = failures.c.fire_id == bindparam("fire")
OF_SHARD = OF_FIRE & (failures.c.shard == bindparam("its_shard"))
OLDER = OF_JOB & (failures.c.fire_id < bindparam("fire")) & (failures.c.state != "queued")
IS_OPEN = or_(*(failures.c.state == state for state in OPEN))
REMOVALS: dict[str, ColumnElement[bool]] = {
    "fire": OF_FIRE,
    "shard": OF_SHARD,
    "open run": OF_SHARD & IS_OPEN,
    # By the kind of the fire that has succeeded.
    "due": OLDER & (failures.c.scheduled_at <= bindparam("time")),
    "redo": OLDER & (failures.c.scheduled_at == bindparam("time")),
    "adhoc": OLDER & (failures.c.kind == "adhoc"),
}
OF_ONE_SHARD = ("shard", "open run")
COUNTED = select(failures.c.fire_id, failures.c.shard).where(
    among(failures.c.fire_id, name="ids"), among(failures.c.shard, name="shards")
)
LATEST = select(
    jobs.c.id,
    select(func.max(failures.c.run_id)).where(failures.c.job_id == jobs.c.id).scalar_subquery(),
).where(among(jobs.c.id, name="ids"))


class FailureChanges:
    """Collects one transaction's changes. A job that is not failing costs nothing."""

    def __init__(self, work: UnitOfWork) -> None:
        self._work = work
        self._added: list[Run] = []
        self._newly_failing: set[int] = set()
        self._removals: list[tuple[str, Run]] = []

    def add(self, run: Run) -> None:
        self._added.append(run)
        self._newly_failing.add(run.job_id)

    def mend(self, run: Run, *, whole_fire: bool) -> None:
        if self._is_failing(run.job_id):
            self._removals.append(("shard", run))
            if whole_fire and not self._work.jobs[run.job_id].rules.task:
                self._work.load_fires([run])
                self._removals.append((run.fire.kind, run))

    def withdraw(self, run: Run) -> None:
        """The run has ended without failing. It or an earlier attempt may have counted as open."""
        if self._is_failing(run.job_id):
            self._removals.append(("open run", run))

    def dismiss(self, run: Run) -> None:
        self._removals.append(("fire", run))

    def write(self) -> None:
        work = self._work
        if not (self._added or self._removals):
            return
        work.flush()
        events: list[tuple[Run, str]] = [(run, run.state) for run in self._insert()]
        self._remove()
        last_removed = {run.job_id: run for _, run in self._removals}
        job_ids = last_removed.keys() | self._newly_failing
        failing = dict(work.conn.execute(LATEST, {"ids": job_ids}).all())
        events += [
            (run, "succeeded" if run.state == "succeeded" else "dismissed")
            for id, run in last_removed.items()
            if self._is_failing(id) and not failing[id]
        ]
        for id in job_ids:
            work.jobs[id].failing_run = failing[id]
        rows = [
            (run.job_id, run.id, state, work.now)
            for run, state in events
            if work.jobs[run.job_id].rules.notify
        ]
        insert_rows(work.conn, incidents, ["job_id", "run_id", "state", "at"], rows)

    def _is_failing(self, job_id: int) -> bool:
        return self._work.jobs[job_id].failing_run is not None or job_id in self._newly_failing

    def _insert(self) -> list[Run]:
        """Returns the runs to alert about.

        A fire alerts once for waiting and once for failing, and again if a rerun fails too.
        """
        work = self._work
        if not self._added:
            return []
        of_fires = among(failures.c.fire_id, {run.fire_id for run in self._added})
        of_shards = among(failures.c.shard, {run.shard for run in self._added})
        known = work.conn.execute(select(failures).where(of_fires, of_shards))
        stored = {(row.fire_id, row.shard): row.run_id for row in known}
        states = select(failures.c.fire_id, failures.c.state).where(of_fires).distinct()
        alerted = {(fire_id, state == "queued") for fire_id, state in work.conn.execute(states)}
        work.load_fires(self._added)
        rows, to_alert = {}, []
        for run in self._added:
            key, is_waiting = (run.fire_id, run.shard), run.state == "queued"
            if is_waiting and key in stored:
                continue
            rows[key] = {
                "fire_id": run.fire_id,
                "shard": run.shard,
                "job_id": run.job_id,
                "run_id": run.id,
                "state": run.state,
                "kind": run.fire.kind,
                "scheduled_at": run.scheduled_at,
            }
            rerun_failed = run.origin == "rerun" and stored.get(key) != run.id
            if rerun_failed or (run.fire_id, is_waiting) not in alerted:
                alerted.add((run.fire_id, is_waiting))
                to_alert.append(run)
        upsert(work.conn, failures, list(rows.values()), replace=["run_id", "state"])
        return to_alert

    def _remove(self) -> None:
        # Most runs of a busy job have no row, and one query spares each of them a DELETE.
        ended = [run for removal, run in self._removals if removal in OF_ONE_SHARD]
        keys = {"ids": {run.fire_id for run in ended}, "shards": {run.shard for run in ended}}
        counted = set(map(tuple, self._work.conn.execute(COUNTED, keys))) if ended else set()
        for name, condition in REMOVALS.items():
            values = [
                {
                    "job": run.job_id,
                    "fire": run.fire_id,
                    "its_shard": run.shard,
                    "time": run.scheduled_at,
                }
                for removal, run in self._removals
                if removal == name
                if name not in OF_ONE_SHARD or (run.fire_id, run.shard) in counted
            ]
            if values:
                self._work.conn.execute(delete(failures).where(condition), values)
