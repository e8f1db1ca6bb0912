"""Reading and stopping runs."""

from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

from msgspec import Raw
from pydantic import BeforeValidator, Field, StrictBool

from jobroll_admin.access.principal import Principal
from jobroll_admin.api.fields import Body, Cursor, Limit, Text, Time, Wait, millis, show_page
from jobroll_admin.api.fires import Key
from jobroll_admin.api.routing import Routes, hold_reply
from jobroll_admin.context import Context
from jobroll_admin.db.paging import DEFAULT_LIMIT, MAX_LIMIT
from jobroll_admin.errors import Invalid
from jobroll_admin.model.reasons import load_reason
from jobroll_admin.model.records import OPEN, Run, State
from jobroll_admin.services.runs import actions, backlog, failures, listing, queries
from jobroll_admin.services.runs.queries import progress_of
from jobroll_admin.times import to_datetime, to_moment
from jobroll_admin.validation import Id
from jobroll_admin.web import context, intake, log_reader
from jobroll_executor.replies import (
    AppQueue,
    Cancelled,
    Handled,
    LogPart,
    Outcome,
    Page,
    Progress,
    Refused,
    RunRecord,
)

T = TypeVar("T")

States = Annotated[
    Sequence[State], BeforeValidator(lambda text: text.lower().replace(",", " ").split())
]

routes = Routes("Runs")


class Cancel(Body):
    """Give one of the two."""

    key: Key | None = None
    """Kill the open runs of the fires with this key."""
    waiting: StrictBool = False
    """Kill every run that has not started."""


class Chosen(Body):
    runs: Annotated[list[Id], Field(min_length=1, max_length=MAX_LIMIT)]


class WaitingFire(Body):
    scheduled_at: Time
    """As in the job's `waiting`."""


@routes.post("/jobs/<job_id>/cancel")
def cancel_runs(who: Principal, job_id: Id, body: Cancel) -> Cancelled:
    """Kill a job's runs by their key, or all those that are waiting."""
    if body.waiting == (body.key is not None):
        raise Invalid('Give either a key or "waiting": true.')
    if body.key:
        return actions.cancel_key(context(), who, job_id, body.key)
    return actions.cancel_waiting(context(), who, job_id)


@routes.get("/runs")
def list_runs(
    who: Principal,
    *,
    job: Id | None = None,
    app: Text | None = None,
    state: States = (),
    key: Annotated[Text | None, Field(description="Its trigger's. It needs `job` too.")] = None,
    address: Annotated[Text | None, Field(description="The executor that it was sent to.")] = None,
    since: Annotated[Time | None, Field(description="At or after this.")] = None,
    until: Annotated[Time | None, Field(description="Before this.")] = None,
    time: Annotated[
        listing.TimeKind, Field(description="What `since` and `until` are about.")
    ] = "recorded",
    cursor: Cursor | None = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[RunRecord]:
    """List runs."""
    if key is not None:
        if job is None or app or address or state or since or until:
            raise Invalid("key needs job, and goes with no other filter.")
        keyed = queries.runs_with_key(context(), who, job, key, cursor, limit)
        return show_page(keyed, lambda found: _show(who, found))
    page = listing.list_runs(
        context(),
        who,
        job_id=job,
        app=app,
        address=address,
        states=state,
        time=time,
        since=millis(since),
        until=millis(until),
        cursor=cursor,
        limit=limit,
    )
    return show_page(page, lambda found: _show(who, found))


@routes.get("/runs/<run_id>")
def get_run(who: Principal, run_id: Id) -> RunRecord:
    """Read a run, with its result."""
    run = queries.get_run(context(), who, run_id)
    [record] = _show(who, [run])
    if run.state not in OPEN:
        result = queries.result_of(context(), run)
        record.result, record.result_kept = Raw(result or "null"), result is not None
    return record


@routes.get("/runs/<run_id>/outcome")
def get_outcome(who: Principal, run_id: Id, *, wait: Wait = 0) -> Outcome:
    """Follow a run through the later shards and retries of its fire."""
    ctx = context()

    def load() -> tuple[Outcome, Run]:
        deciding, superseded = queries.follow(ctx, who, run_id)
        run, shown = queries.decisive(deciding), _show(who, deciding, ctx)
        return Outcome(run.state not in OPEN, run.state, run.text, shown, superseded), run

    return once_ended(load, wait)


@routes.get("/runs/<run_id>/log")
def get_log(
    who: Principal, run_id: Id, *, offset: Annotated[int, Field(ge=0, lt=2**31)] | None = None
) -> LogPart:
    """Read a run's log, or what has been added to it since `offset`."""
    log = log_reader().read(who, run_id, offset or 0)
    # The end of a log that was cut keeps changing, so a follower gets it only once.
    tail = log.tail if log.done or offset is None else ""
    return LogPart(log.head + tail, log.done, log.offset, str(log.problem) if log.problem else None)


@routes.post("/runs/<run_id>/kill")
def kill_run(who: Principal, run_id: Id) -> RunRecord:
    """Ask for a run to be stopped. It is `stopping` until its executor confirms."""
    return _show(who, [actions.kill(context(), who, run_id)])[0]


@routes.post("/runs/<run_id>/abandon")
def abandon_run(who: Principal, run_id: Id) -> RunRecord:
    """Stop waiting for a run that was asked to stop and has not. It ends `lost`."""
    return _show(who, [actions.abandon(context(), who, run_id)])[0]


@routes.post("/runs/<run_id>/dismiss")
def dismiss_run(who: Principal, run_id: Id) -> RunRecord:
    """Stop counting the failure of a run's fire against its job."""
    return _show(who, [actions.dismiss(context(), who, run_id)])[0]


@routes.get("/failures")
def list_failures(
    who: Principal,
    *,
    job: Id | None = None,
    app: Text | None = None,
    cursor: Cursor | None = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[RunRecord]:
    """List the runs that count against their jobs, having been neither mended nor dismissed."""
    page = failures.list_failures(context(), who, job_id=job, app=app, cursor=cursor, limit=limit)
    return show_page(page, lambda found: _show(who, found))


@routes.post("/failures/rerun", status=202)
def rerun_failures(who: Principal, body: Chosen) -> Handled:
    """Rerun many failures. One that is refused does not stop the others."""
    return _handled(failures.rerun_many(context(), who, body.runs))


@routes.post("/failures/dismiss")
def dismiss_failures(who: Principal, body: Chosen) -> Handled:
    """Dismiss many failures. One that is refused does not stop the others."""
    return _handled(failures.dismiss_many(context(), who, body.runs))


@routes.get("/queue")
def list_queues(who: Principal) -> Page[AppQueue]:
    """Say how much is waiting in each app, since when and why, the longest queue first."""
    found = backlog.read_backlog(context(), who, None, MAX_LIMIT).apps
    return Page(
        [
            AppQueue(
                each.app,
                each.queued,
                to_moment(each.oldest_due_at),
                {str(reason): count for reason, count in each.reasons if reason},
            )
            for each in found
        ]
    )


def _handled(handled: failures.Handled) -> Handled:
    return Handled(handled.runs, [Refused(id, str(why)) for id, why in handled.refused.items()])


def once_ended(load: Callable[[], tuple[T, Run]], seconds: float) -> T:
    """`load` gives a reply and the run that decides it. The reply waits for an open run to end."""
    reply, run = load()
    if seconds and run.state in OPEN:
        hold_reply(intake().endings.poll(run, seconds, lambda: load()[0]))
    return reply


def _show(who: Principal, found: Sequence[Run], ctx: Context | None = None) -> list[RunRecord]:
    """A long poll's reply is made outside its request, and so must be given the context."""
    ctx = ctx or context()
    names, progress = queries.job_names(ctx, who, found), progress_of(ctx, found)
    priorities = queries.priorities(ctx, found)
    return [
        RunRecord(
            id=run.id,
            job_id=run.job_id,
            job_name=names.get(run.job_id, ""),
            app=run.app,
            state=run.state,
            message=run.text,
            triggered_by=run.triggered_by,
            params=run.fire.params,
            attempt=run.attempt,
            shard=run.shard,
            shard_total=run.shard_total or None,
            address=None if run.state == "queued" else run.address,
            scheduled_at=to_datetime(run.scheduled_at),
            due_at=to_datetime(run.due_at),
            started_at=to_moment(run.started_at),
            finished_at=to_moment(run.finished_at),
            late_seconds=max(run.started_at - run.due_at, 0) / 1000 if run.started_at else None,
            stopping=run.stopping is not None,
            progress=Progress(made.done, made.total) if (made := progress.get(run.id)) else None,
            count=run.count,
            reason=load_reason(run.reason).code if run.reason else None,
            priority=priorities[run.id],
            key=run.fire.key,
            item=Raw(run.item or "null"),
        )
        for run in found
    ]
