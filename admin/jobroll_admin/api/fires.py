"""Starting runs: triggers, backfills and reruns."""

from collections.abc import Sequence
from typing import Annotated, Any

from flask import request
from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

from jobroll_admin.access.principal import Principal
from jobroll_admin.api.fields import Body, Text, Time, millis
from jobroll_admin.api.routing import Routes, check
from jobroll_admin.errors import Invalid
from jobroll_admin.model.spec import NUMBER, Priority, params_text
from jobroll_admin.services.runs import backfills, redo, triggers, waits
from jobroll_admin.services.runs.triggers import LIST_LIMIT, LONGEST_DELAY_MS
from jobroll_admin.text import clean_name
from jobroll_admin.times import to_millis, to_moment
from jobroll_admin.validation import Id
from jobroll_admin.web import context
from jobroll_executor.replies import Backfilled, Fired, Redone

IDEMPOTENCY_KEY = "Idempotency-Key"
TRACEPARENT = "traceparent"
TRIGGER_HEADERS = {
    IDEMPOTENCY_KEY: "A repeat with the same key returns the same runs.",
    TRACEPARENT: "The W3C trace context in which the runs become spans.",
}

Seconds = Annotated[float, Field(ge=0, le=LONGEST_DELAY_MS // 1000), NUMBER]
Key = Annotated[str, Field(min_length=1), AfterValidator(lambda key: clean_name(key, "key"))]
# The trigger checks the text itself, for the callers that do not come through here.
Params = Annotated[
    str, BeforeValidator(params_text, json_schema_input_type=str | dict[str, Any] | list[Any])
]

routes = Routes("Starting runs")


class CallOptions(Body):
    params: Params | None = None
    """In place of the job's own. A JSON object is taken as its text."""
    delay: Seconds | None = None
    """Seconds until it is due."""
    run_at: Time | None = None
    """When it is due."""
    priority: Priority | None = None
    """In place of the job's own."""
    expires: Annotated[Seconds, Field(gt=0)] | None = None
    """Seconds after it is due. If it has not started by then, it is missed."""
    key: Key | None = None
    """While a fire of the job with this key has not started, its runs are returned instead."""

    def as_trigger(self) -> triggers.Trigger:
        return triggers.Trigger(
            self.params,
            delay=None if self.delay is None else round(self.delay * 1000),
            run_at=millis(self.run_at),
            priority=self.priority,
            expires=None if self.expires is None else round(self.expires * 1000),
            key=self.key,
        )


class Trigger(CallOptions):
    scheduled_at: Time | None = None
    """The time that the handler is told it is working for. It does not delay the run."""
    address: Text | None = None
    """One of the app's executors."""

    def as_trigger(self) -> triggers.Trigger:
        wanted = super().as_trigger()
        wanted.scheduled_at, wanted.address = millis(self.scheduled_at), self.address
        return wanted


class Range(Body):
    start: Time
    end: Time
    """Included, as is `start`."""
    parallel: Annotated[int, Field(ge=1, le=backfills.MOST_PARALLEL), NUMBER] | None = None
    """How many due times run at once, in each step. By default the job's overlap rule decides."""
    only_failed: StrictBool = False
    """Only the due times that were missed, or at which the job or one that follows it failed."""
    dry_run: StrictBool = False
    """Only say what would run."""


class Rerun(Body):
    downstream: StrictBool = False
    """Also redo all that follows it. A fire that has succeeded is then done again whole."""
    dry_run: StrictBool = False
    """Only say what would run."""


class WaitingFire(Body):
    scheduled_at: Time
    """As in the job's `waiting`."""


@routes.post(
    "/jobs/<job_id>/trigger",
    status=202,
    headers=TRIGGER_HEADERS,
    takes=Trigger | Annotated[list[Trigger], Field(max_length=LIST_LIMIT)],
)
def trigger_job(who: Principal, job_id: Id, body: Any) -> Fired:
    """Fire a job now or later, even a paused one. A list of triggers is stored whole or not."""
    is_list = isinstance(body, list)
    wanted = read_triggers(Trigger, body) if is_list else [check(Trigger, body).as_trigger()]
    fired = triggers.trigger_many(context(), who, job_id, wanted, **trigger_headers())
    return Fired([id for ids in fired for id in ids])


@routes.post("/jobs/<job_id>/backfill", status=202)
def backfill_job(who: Principal, job_id: Id, body: Range) -> Backfilled:
    """Fire a job, and so all that follows it, for each past due time in a range, oldest first."""
    done = backfills.backfill(
        context(),
        who,
        job_id,
        to_millis(body.start),
        to_millis(body.end),
        parallel=body.parallel,
        only_failed=body.only_failed,
        dry_run=body.dry_run,
    )
    first, last = (to_moment(pick(done.times, default=None)) for pick in (min, max))
    return Backfilled(done.count, done.runs, done.jobs, first, last, done.not_ready)


@routes.post("/runs/<run_id>/rerun", status=202)
def rerun(who: Principal, run_id: Id, body: Rerun) -> Redone:
    """Start the next attempt, with the same scheduled time, params and shard."""
    return redo.redo_run(context(), who, run_id, downstream=body.downstream, dry_run=body.dry_run)


@routes.post("/jobs/<job_id>/waiting/release", status=202)
def release_waiting_fire(who: Principal, job_id: Id, body: WaitingFire) -> Fired:
    """Start a fire that is waiting for parents, without them."""
    return Fired(waits.release_wait(context(), who, job_id, to_millis(body.scheduled_at)))


@routes.post("/jobs/<job_id>/waiting/dismiss")
def dismiss_waiting_fire(who: Principal, job_id: Id, body: WaitingFire) -> None:
    """Forget a fire that is waiting for parents."""
    waits.dismiss_wait(context(), who, job_id, to_millis(body.scheduled_at))


def read_triggers(kind: type[CallOptions], bodies: Sequence[Any]) -> list[triggers.Trigger]:
    if len(bodies) > LIST_LIMIT:
        raise Invalid(f"A list may have at most {LIST_LIMIT:,} triggers; got {len(bodies):,}.")
    wanted: list[triggers.Trigger] = []
    try:
        wanted.extend(check(kind, body).as_trigger() for body in bodies)
    except Invalid as error:
        raise Invalid(f"Trigger {len(wanted) + 1}: {error}") from None
    return wanted


def trigger_headers() -> dict[str, str | None]:
    get = request.headers.get
    return {"idempotency_key": get(IDEMPOTENCY_KEY), "traceparent": get(TRACEPARENT)}
