"""Starting, reading and stopping runs."""

from collections.abc import Sequence
from typing import Annotated

from flask import request
from msgspec import Raw
from pydantic import BeforeValidator, Field, StrictBool

from jobroll_admin.access.principal import Principal
from jobroll_admin.api.fields import Body, Cursor, Limit, Text, Time, millis, moment, show_page
from jobroll_admin.api.routing import Routes
from jobroll_admin.db.paging import DEFAULT_LIMIT, MAX_LIMIT
from jobroll_admin.model.reasons import load_reason
from jobroll_admin.model.records import OPEN, Run, State
from jobroll_admin.services.runs import actions, backlog, failures, listing, queries
from jobroll_admin.services.runs.queries import progress_of
from jobroll_admin.times import to_datetime, to_millis
from jobroll_admin.validation import Id
from jobroll_admin.web import context, log_reader
from jobroll_executor.replies import (
    AppQueue,
    Fired,
    Handled,
    LogPart,
    Outcome,
    Page,
    Progress,
    Refused,
    RunRecord,
)

IDEMPOTENCY_KEY = "Idempotency-Key"
TRACEPARENT = "traceparent"

States = Annotated[
    Sequence[State], BeforeValidator(lambda text: text.lower().replace(",", " ").split())
]

routes = Routes("Runs")


class Trigger(Body):
    params: str | None = None
    """In place of the job's own."""
    scheduled_at: Time | None = None
    """The time that the handler is told it is working for. The run starts at once regardless."""
    address: Text | None = None
    """One of the app's executors."""


class Range(Body):
    start: Time
    end: Time
    """Included, as is `start`."""
    dry_run: StrictBool = False
    """Only count the due times."""


class Chosen(Body):
    runs: Annotated[list[Id], Field(min_length=1, max_length=MAX_LIMIT)]


class WaitingFire(Body):
    scheduled_at: Time
    """As in the job's `waiting`."""


@routes.post(
    "/jobs/<job_id>/trigger",
    status=202,
    headers={
        IDEMPOTENCY_KEY: "A repeat with the same key returns the same runs.",
        TRACEPARENT: "The W3C trace context in which the runs become spans.",
    },
)
def trigger_job(who: Principal, job_id: Id, body: Trigger) -> Fired:
    """Fire a job now, even a paused one."""
    ids = actions.trigger(
        context(),
        who,
        job_id,
        params=body.params,
        scheduled_at=millis(body.scheduled_at),
        address=body.address,
        idempotency_key=request.headers.get(IDEMPOTENCY_KEY),
        traceparent=request.headers.get(TRACEPARENT),
    )
    return Fired(ids)


@routes.post("/jobs/<job_id>/backfill", status=202)
def backfill_job(who: Principal, job_id: Id, body: Range) -> actions.Backfill:
    """Fire a job for each of its past due times in a range, oldest first."""
    start, end = to_millis(body.start), to_millis(body.end)
    return actions.backfill(context(), who, job_id, start, end, dry_run=body.dry_run)


@routes.get("/runs")
def list_runs(
    who: Principal,
    *,
    job: Id | None = None,
    app: Text | None = None,
    state: States = (),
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
    if run.state not in OPEN and (result := queries.result_of(context(), run)):
        record.result = Raw(result)
    return record


@routes.get("/runs/<run_id>/outcome")
def get_outcome(who: Principal, run_id: Id) -> Outcome:
    """Follow a run through the later shards and retries of its fire."""
    deciding, superseded = queries.follow(context(), who, run_id)
    worst = min(deciding, key=lambda run: (run.state not in OPEN, run.state == "succeeded"))
    return Outcome(
        worst.state not in OPEN, worst.state, worst.text, _show(who, deciding), superseded
    )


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


@routes.post("/runs/<run_id>/rerun", status=202)
def rerun(who: Principal, run_id: Id) -> Fired:
    """Start the next attempt, with the same scheduled time, params and shard."""
    return Fired(actions.rerun(context(), who, run_id))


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


@routes.post("/jobs/<job_id>/waiting/release", status=202)
def release_waiting_fire(who: Principal, job_id: Id, body: WaitingFire) -> Fired:
    """Start a fire that is waiting for parents, without them."""
    return Fired(actions.release_wait(context(), who, job_id, to_millis(body.scheduled_at)))


@routes.post("/jobs/<job_id>/waiting/dismiss")
def dismiss_waiting_fire(who: Principal, job_id: Id, body: WaitingFire) -> None:
    """Forget a fire that is waiting for parents."""
    actions.dismiss_wait(context(), who, job_id, to_millis(body.scheduled_at))


@routes.get("/queue")
def list_queues(who: Principal) -> Page[AppQueue]:
    """Say how much is waiting in each app, since when and why, the longest queue first."""
    found = backlog.read_backlog(context(), who, None, MAX_LIMIT).apps
    return Page(
        [
            AppQueue(
                each.app,
                each.queued,
                moment(each.oldest_due_at),
                {str(reason): count for reason, count in each.reasons if reason},
            )
            for each in found
        ]
    )


def _handled(handled: failures.Handled) -> Handled:
    return Handled(handled.runs, [Refused(id, str(why)) for id, why in handled.refused.items()])


def _show(who: Principal, found: Sequence[Run]) -> list[RunRecord]:
    names, progress = queries.job_names(context(), who, found), progress_of(context(), found)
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
            started_at=moment(run.started_at),
            finished_at=moment(run.finished_at),
            late_seconds=max(run.started_at - run.due_at, 0) / 1000 if run.started_at else None,
            stopping=run.stopping is not None,
            progress=Progress(made.done, made.total) if (made := progress.get(run.id)) else None,
            count=run.count,
            reason=load_reason(run.reason).code if run.reason else None,
        )
        for run in found
    ]
