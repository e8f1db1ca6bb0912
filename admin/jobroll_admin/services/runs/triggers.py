"""Firing a job because someone asks: now or later, once or for a whole list of calls."""

import re
from collections.abc import Collection, Sequence
from hashlib import sha256
from typing import Any

from msgspec import Struct, json
from sqlalchemy import bindparam, func, insert, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.runs import fire_keys, trigger_keys
from jobroll_admin.dispatch.admission import NO_SLOT_AT_ALL
from jobroll_admin.errors import Invalid, TooMany
from jobroll_admin.model.limits import YEAR_SECONDS
from jobroll_admin.model.reasons import Reason
from jobroll_admin.model.records import LockedJob, Run
from jobroll_admin.model.spec import clean_params
from jobroll_admin.phrases import _
from jobroll_admin.registry.mirror import AppMembers
from jobroll_admin.runs import maps
from jobroll_admin.runs.fires import add_fire
from jobroll_admin.runs.unit_of_work import RUNS_BY_FIRE, UnitOfWork
from jobroll_admin.services.runs.locking import (
    audit_runs,
    is_from_code,
    lock_job,
    members_of,
    require_room,
    split_all,
    zone_of,
)

# The years 1970 to 9998, which every executor's date type can hold in any zone.
TIMES = range(253_370_764_800_000)
# A list of triggers is one transaction, and these keep it to a second or two.
LIST_LIMIT = 1000
RUNS_LIMIT = 30_000
LONGEST_DELAY_MS = 10 * YEAR_SECONDS * 1000
# A `scheduled_at` further ahead than this was probably meant as a delay.
SCHEDULED_AHEAD_MS = 300_000
TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")

EARLIER_ANSWER = select(trigger_keys.c.runs).where(
    trigger_keys.c.job_id == bindparam("job_id"), trigger_keys.c.digest == bindparam("digest")
)
KEEP_ANSWER = insert(trigger_keys)
# A fire that has not started is always the newest with its key.
NEWEST_WITH_KEY = select(func.max(fire_keys.c.fire_id)).where(
    fire_keys.c.job_id == bindparam("job_id"), fire_keys.c.key == bindparam("key")
)
NEWEST_WITH_KEYS = (
    select(fire_keys.c.key, func.max(fire_keys.c.fire_id))
    .where(fire_keys.c.job_id == bindparam("job_id"), among(fire_keys.c.key, name="keys"))
    .group_by(fire_keys.c.job_id, fire_keys.c.key)
)


class Trigger(Struct, gc=False):
    """One fire that is asked for. Times and lengths of time are in milliseconds."""

    params: str | None = None
    scheduled_at: int | None = None
    address: str | None = None
    delay: int | None = None
    run_at: int | None = None
    priority: int | None = None
    expires: int | None = None
    key: str | None = None


def trigger(ctx: Context, who: Principal, job_id: int, **fields: Any) -> list[int]:
    """Takes the fields of a Trigger, and returns the id of the run of each shard."""
    return trigger_many(ctx, who, job_id, [Trigger(**fields)])[0]


def trigger_many(
    ctx: Context,
    who: Principal,
    job_id: int,
    wanted: Sequence[Trigger],
    *,
    idempotency_key: str | None = None,
    traceparent: str | None = None,
) -> list[list[int]]:
    """All of them or none. Returns the ids of the runs of each, in order."""
    _check_all(wanted, ctx.db.now())
    digest = idempotency_key and sha256(idempotency_key.encode(errors="replace")).hexdigest()
    # As the standard asks, a header that is not valid is ignored.
    trace = traceparent if traceparent and TRACEPARENT.fullmatch(traceparent) else None

    def fire(work: UnitOfWork) -> list[list[int]]:
        job, asked = lock_job(work, who, job_id), {"job_id": job_id, "digest": digest}
        if digest and (found := work.conn.scalar(EARLIER_ANSWER, asked)):
            return _read_answer(found)
        # The dispatcher is about to come for these, and can take the new runs with them.
        has_unseen_runs = job.queued and job.is_woken(work.now)
        groups, new = _add_fires(ctx, work, job, wanted, trace)
        if ctx.fair_queue and new and not has_unseen_runs:
            ctx.fair_queue.serve_new(work, job, new)
        work.flush()
        ids = [[run.id for run in group] for group in groups]
        if new and not is_from_code(who, job):
            audit_runs(work, who, job, "job.trigger", [run.id for run in new])
        if digest:
            answer = json.encode(ids[0] if len(ids) == 1 else ids).decode()
            work.conn.execute(KEEP_ANSWER, asked | {"runs": answer, "created_at": work.now})
        return ids

    ctx.tokens.refresh()  # This process may be the one to send them.
    return ctx.runs.transact(fire)


def _read_answer(text: str) -> list[list[int]]:
    ids: list[Any] = json.decode(text)
    return [ids] if ids and isinstance(ids[0], int) else ids


def _check_all(wanted: Sequence[Trigger], now: int) -> None:
    for number, each in enumerate(wanted, 1):
        try:
            _check(each, now)
        except Invalid as error:
            if len(wanted) == 1:
                raise
            raise Invalid(f"Trigger {number}: {error}") from None


def _check(given: Trigger, now: int) -> None:
    if given.params:
        clean_params(given.params)
    if given.delay is not None and given.run_at is not None:
        raise Invalid(
            _("Give %(field)s or %(other_field)s, not both.", field="delay", other_field="run_at")
        )
    if given.run_at is not None and not 0 <= given.run_at <= now + LONGEST_DELAY_MS:
        raise Invalid(_("%(field)s must be from 1970 to ten years ahead.", field="run_at"))
    if given.scheduled_at is None:
        return
    if given.scheduled_at not in TIMES:
        raise Invalid("scheduled_at must be between the years 1970 and 9998.")
    if given.scheduled_at > now + SCHEDULED_AHEAD_MS and given.delay is given.run_at is None:
        raise Invalid(
            _(
                "%(field)s is over five minutes ahead, but it does not delay a run. To start it"
                " then, give %(other_field)s. To start it now, give a %(delay_field)s of 0.",
                field="scheduled_at",
                other_field="run_at",
                delay_field="delay",
            )
        )


def _add_fires(
    ctx: Context, work: UnitOfWork, job: LockedJob, wanted: Sequence[Trigger], trace: str | None
) -> tuple[list[list[Run]], list[Run]]:
    """Returns the runs that answer each trigger, and the new runs among them that are queued."""
    keys = {each.key for each in wanted if each.key}
    by_key = _not_started(work, job, keys) if keys else {}
    require_room(ctx, job, sum(not each.key for each in wanted) + len(keys) - len(by_key))
    zone, was_waking = zone_of(work, job), job.wake_at
    groups, new = [], []
    for given in wanted:
        if not (group := by_key.get(given.key)):
            group = split_all(ctx, work, job, [_add_fire(ctx, work, job, given, zone, trace)])
            new += group
            if given.key:
                by_key[given.key] = group
        if len(new) > RUNS_LIMIT:
            raise TooMany(f"One list of triggers can make at most {RUNS_LIMIT:,} runs.")
        groups.append(group)
    if _is_stopped_at_front(ctx, job) and all(_joins_the_back(run, work.now) for run in new):
        job.wake_at = was_waking
        work.full_apps.add(job.rules.app)
    return groups, [run for run in new if run.state == "queued"]


def _is_stopped_at_front(ctx: Context, job: LockedJob) -> bool:
    """Whether its queue is waiting for something that will bring the dispatcher back anyway."""
    rules = job.rules
    is_in_line = job.ready_rank == -rules.priority and job.waiting_for in NO_SLOT_AT_ALL
    has_nobody = job.starved_at and not ctx.mirror.latest.of(rules.app).able_to_run(rules.needs)
    return rules.overlap == "allow" and bool(
        job.waiting_for and (is_in_line or has_nobody or job.held)
    )


def _joins_the_back(run: Run, now: int) -> bool:
    return run.state == "queued" and run.due_at <= now and not (run.boost or run.target)


def _add_fire(
    ctx: Context, work: UnitOfWork, job: LockedJob, given: Trigger, zone: str, trace: str | None
) -> Run:
    asked_at = work.now + (given.delay or 0) if given.run_at is None else given.run_at
    scheduled_at = asked_at if given.scheduled_at is None else given.scheduled_at
    address = given.address
    if address is not None:
        address = _own_address(members_of(ctx, work, job), job, address)
    run = add_fire(
        work,
        job,
        "adhoc" if given.scheduled_at is None else "redo",
        "trigger",
        scheduled_at,
        timezone=zone,
        due_at=max(asked_at, work.now),
        address=address,
        priority=given.priority,
    )
    fire = run.fire
    fire.key, fire.trace = given.key, trace
    if given.params is not None:
        fire.params = given.params
    if given.expires is not None:
        run.expires_at = asked_at + given.expires
    if schedule := job.rules.due_times:
        fire.previous_at = schedule.previous(scheduled_at)
    if job.rules.map_over:
        _map_over_params(work, job, run)
    return run


def _map_over_params(work: UnitOfWork, job: LockedJob, run: Run) -> None:
    if isinstance(items := maps.items_in(run.fire.params), Reason):
        raise Invalid(
            _(
                "%(name)s maps over a list. Give one as its %(field)s, in JSON, or trigger its"
                " parent.",
                name=job.rules.name,
                field="params",
            )
        )
    maps.set_items(work, run, items)


def _not_started(
    work: UnitOfWork, job: LockedJob, keys: Collection[str]
) -> dict[str | None, list[Run]]:
    """By key, the runs of the fire that has it and has not started."""
    if len(keys) == 1:
        # Without GROUP BY it is one look into the index, however often the key has been used.
        [key] = keys
        newest = {key: work.conn.scalar(NEWEST_WITH_KEY, {"job_id": job.id, "key": key}) or 0}
    else:
        newest = dict(work.conn.execute(NEWEST_WITH_KEYS, {"job_id": job.id, "keys": keys}).all())
    by_fire: dict[int, list[Run]] = {}
    for run in work.load_runs(RUNS_BY_FIRE, ids=newest.values()):
        by_fire.setdefault(run.fire_id, []).append(run)

    def is_waiting(run: Run) -> bool:
        has_expired = run.expires_at is not None and run.expires_at <= work.now
        return run.state == "queued" and run.attempt == 1 and not has_expired

    found = ((key, by_fire.get(fire_id)) for key, fire_id in newest.items())
    return {key: its_runs for key, its_runs in found if its_runs and all(map(is_waiting, its_runs))}


def _own_address(members: AppMembers, job: LockedJob, address: str) -> str:
    for member in members.in_order:
        if member.takes_work and member.address.rstrip("/") == address.strip().rstrip("/"):
            return member.address
    raise Invalid(
        _(
            "%(field)s must be one of the executors of %(app)s that take work.",
            field="address",
            app=job.rules.app,
        )
    )
