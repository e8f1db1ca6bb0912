"""Firing a job, and so all that follows it, for its past due times.

A job with parents is fired for its root's due times, and reads the results that they had then.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec import Struct, json
from sqlalchemy import Connection, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.errors import Conflict, Invalid, TooMany
from jobroll_admin.model.reasons import Reason
from jobroll_admin.model.records import LockedJob, Run
from jobroll_admin.model.rules import parse_rules
from jobroll_admin.model.schedule import Schedule
from jobroll_admin.phrases import _
from jobroll_admin.runs import maps
from jobroll_admin.runs.fires import add_fire
from jobroll_admin.runs.job_graph import load_ancestors, reachable
from jobroll_admin.runs.unit_of_work import RUNS, UnitOfWork, read_fires
from jobroll_admin.services.runs.locking import (
    lock_job,
    members_of,
    require_room,
    split_all,
    store_runs,
    zone_of,
)
from jobroll_admin.services.runs.queries import last_due_time
from jobroll_admin.services.runs.steps import load_steps, step_names, steps_from
from jobroll_admin.services.runs.triggers import TIMES

# A backfill is one transaction, and these keep it to a second or two.
BACKFILL_TIMES = 10_000
BACKFILL_RUNS = 30_000
BACKFILL_PARAMS = 20_000_000
MOST_PARALLEL = 1000


class Backfill(Struct):
    count: int
    """How many due times it fires."""
    runs: list[int]
    times: list[int]
    """Those times, unless they are too many for one backfill."""
    jobs: list[str]
    """The names of the job and of all that follows it, in order."""
    not_ready: int = 0
    """How many times are left out because the job's parents have not succeeded for them."""


class _Due(NamedTuple):
    """A time to fire a job for."""

    at: int
    previous_at: int | None
    parents: Sequence[int] = ()
    """The fires whose results it reads."""


def backfill(
    ctx: Context,
    who: Principal,
    job_id: int,
    start: int,
    end: int,
    *,
    parallel: int | None = None,
    only_failed: bool = False,
    dry_run: bool = False,
    version: int | None = None,
    expected: int | None = None,
) -> Backfill:
    """Fire the job for each past due time from `start` to `end`, both included, oldest first.

    A job with no schedule has the due times of those above it. With `version`, refuse if the job
    has been edited since. With `expected`, refuse unless it comes to that many times.
    """
    if start > end or start not in TIMES:
        raise Invalid(
            _(
                "%(field)s must not be after %(other_field)s, nor before 1970.",
                field="start",
                other_field="end",
            )
        )

    def fire(work: UnitOfWork) -> Backfill:
        job = lock_job(work, who, job_id)
        if version not in (None, job.version):
            raise Conflict(_("The job has been changed since its due times were counted."))
        roots, steps = _roots(work, job), steps_from(work.conn, job_id)
        names = step_names(work.conn, who, job.rules.app, steps)
        count, wanted = _due_times(roots, start, min(end, work.now))
        if count > BACKFILL_TIMES:
            if not dry_run:
                _require_small_backfill(ctx, work, job, count)
            return Backfill(count, [], [], names)
        ready, not_ready = _by_readiness(work.conn, job, wanted)
        if only_failed:
            ready = _only_failed(work.conn, steps, ready)
            not_ready = _only_failed(work.conn, [*_above(work.conn, job), *steps], not_ready)
        times = [due.at for due in ready]
        found = Backfill(len(times), [], times, names, len(not_ready))
        if expected not in (None, len(times)):
            raise Conflict(
                _("The range now has %(n)s due times to fire. Count them again.", n=len(times))
            )
        if ready and not dry_run:
            require_room(ctx, job, len(ready))
            _require_small_backfill(ctx, work, job, len(ready))
            if job.rules.due_times:
                job.last_due = max(job.last_due, times[-1])
            new = split_all(ctx, work, job, _add_backfill(work, job, ready, parallel))
            found.runs = store_runs(work, who, job, "job.backfill", new)
        return found

    return ctx.runs.transact(fire)


def _roots(work: UnitOfWork, job: LockedJob) -> list[tuple[Schedule, int | None]]:
    """The schedules that give the job its due times, each with the first that is yet to fire."""
    if job.rules.due_times:
        return [(job.rules.due_times, job.next_at)]
    above = among(jobs.c.id, _above(work.conn, job))
    found = work.conn.execute(select(jobs.c.spec, jobs.c.next_at).where(above).order_by(jobs.c.id))
    if roots := [(s, next_at) for spec, next_at in found if (s := parse_rules(spec).due_times)]:
        return roots
    if job.rules.fixed_delay:
        raise Invalid(
            _(
                "The job %(name)s has a fixed delay, so it has no past due times.",
                name=job.rules.name,
            )
        )
    raise Invalid(
        _("The job %(name)s has no schedule, so it has no due times.", name=job.rules.name)
    )


def _above(conn: Connection, job: LockedJob) -> Collection[int]:
    return reachable(load_ancestors(conn, [job.id]), [job.id])


def _due_times(
    roots: list[tuple[Schedule, int | None]], start: int, end: int
) -> tuple[int, list[_Due]]:
    """Returns their number too, which is all that it returns if they are too many."""
    found: dict[int, _Due] = {}
    for schedule, next_at in roots:
        # The times from `next_at` on will be fired by the schedule itself.
        until = end if next_at is None else min(end, next_at - 1)
        count, times = schedule.tally(start, until, BACKFILL_TIMES)
        if count > BACKFILL_TIMES:
            return count, []
        previous = [schedule.previous(times[0]), *times] if times else []
        found = {at: _Due(at, before) for at, before in zip(times, previous, strict=False)} | found
    return len(found), sorted(found.values())


def _only_failed(conn: Connection, job_ids: Sequence[int], wanted: list[_Due]) -> list[_Due]:
    """Those at which any of the jobs failed or was missed, and none is still going."""
    steps = load_steps(conn, job_ids, [due.at for due in wanted])
    # One record stands for a row of missed due times, and only the first of them has a fire.
    records = RUNS.where(among(runs.c.job_id, job_ids), runs.c.state == "missed", runs.c.count > 1)
    missed = [
        (r.job_id, r.scheduled_at, last_due_time(r))
        for r in (Run(*row) for row in conn.execute(records))
    ]

    def has_failed(at: int) -> bool:
        states = {step.state for id in job_ids if (step := steps.get((id, at)))}
        if any(first <= at <= last and (id, at) not in steps for id, first, last in missed):
            states.add("failed")
        return "failed" in states and "open" not in states

    return [due for due in wanted if has_failed(due.at)]


def _by_readiness(
    conn: Connection, job: LockedJob, wanted: list[_Due]
) -> tuple[list[_Due], list[_Due]]:
    """Those for which the job needs no parents or they have succeeded, and the others."""
    if job.rules.due_times:
        return wanted, []
    parents, ready, not_ready = job.rules.parent_ids, [], []
    steps = load_steps(conn, parents, [due.at for due in wanted])
    for due in wanted:
        own = (steps.get((id, due.at)) for id in parents)
        done = [step.fire_id for step in own if step and step.state == "succeeded"]
        if len(done) >= (1 if job.rules.after_any else len(parents)):
            ready.append(due._replace(parents=done))
        else:
            not_ready.append(due)
    return ready, not_ready


def _add_backfill(
    work: UnitOfWork, job: LockedJob, ready: list[_Due], parallel: int | None
) -> list[Run]:
    sources = read_fires(work.conn, [due.parents[0] for due in ready if due.parents])
    zone, characters = zone_of(work, job), 0
    new: list[Run] = []
    for due in ready:
        run = add_fire(work, job, "redo", "backfill", due.at, timezone=zone)
        run.parallel, run.fire.previous_at = parallel, due.previous_at
        if due.parents:
            source = sources[due.parents[0]]
            run.fire.root_id, run.fire.redo_id = source.root, 0
            run.fire.parent_fires = json.encode(due.parents).decode()
            if job.rules.map_over:
                items = maps.items_of(work.conn, source)
                characters += 0 if isinstance(items, Reason) else sum(map(len, items))
                if new and characters > BACKFILL_PARAMS:
                    raise _too_large(job, len(new), len(ready))
                maps.set_items(work, run, items)
        new.append(run)
    return new


def _require_small_backfill(ctx: Context, work: UnitOfWork, job: LockedJob, fires: int) -> None:
    rules, shards = job.rules, job.rules.shards
    if rules.route == "broadcast":
        shards = max(len(members_of(ctx, work, job).able_to_run(rules.needs)), 1)
    most = min(BACKFILL_RUNS // shards, BACKFILL_PARAMS // max(len(rules.params), 1))
    if fires > min(most, BACKFILL_TIMES):
        raise _too_large(job, min(most, BACKFILL_TIMES), fires)


def _too_large(job: LockedJob, most: int, fires: int) -> TooMany:
    return TooMany(
        _(
            "One backfill can make at most %(times)s fires and %(runs)s runs, with %(characters)s "
            "characters of params or items. For %(name)s that is %(most)s due times, and this "
            "range has %(n)s. Backfill it in parts.",
            times=BACKFILL_TIMES,
            runs=BACKFILL_RUNS,
            characters=BACKFILL_PARAMS,
            name=job.rules.name,
            most=most,
            n=fires,
        )
    )
