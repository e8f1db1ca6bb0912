"""What a program does with its app's access token: call tasks, and read a pipeline's results."""

from typing import Annotated, Any

from pydantic import Field

from jobroll_admin.api import fires
from jobroll_admin.api.fields import Body, Wait
from jobroll_admin.api.routing import Routes, check, user_or_executor
from jobroll_admin.api.runs import once_ended
from jobroll_admin.model.spec import Name
from jobroll_admin.runs.maps import MOST_ITEMS
from jobroll_admin.services import tasks
from jobroll_admin.services.runs import inputs
from jobroll_admin.services.runs.triggers import LIST_LIMIT
from jobroll_admin.services.tasks import Caller
from jobroll_admin.validation import Id
from jobroll_admin.web import context
from jobroll_executor.replies import Call, Cancelled, Fired, Inputs, Results

Claim = Annotated[int, Field(description="With an access token: as in the run's assignment.")]

routes = Routes("Tasks and results", authenticate=user_or_executor)


class UncheckedEnqueue(Body):
    app: Name
    job: dict[str, Any]
    """The task's job, by its `name`. Its other fields count only if it must be created."""
    pools: Annotated[list[dict[str, Any]], Field(max_length=1)] = Field(default_factory=list)
    """The job's pool, which is created with it if need be."""
    calls: list[Any]


class Enqueue(UncheckedEnqueue):
    calls: Annotated[list[fires.CallOptions], Field(max_length=LIST_LIMIT)]


class KeyedCalls(Body):
    app: Name
    name: Name
    key: fires.Key


@routes.post("/tasks/enqueue", status=202, headers=fires.TRIGGER_HEADERS, takes=Enqueue)
def enqueue(caller: Caller, body: Any) -> Fired:
    """Store calls of a task: all of them or none. It returns one id for each."""
    given = check(UncheckedEnqueue, body)
    calls, headers = fires.read_triggers(fires.CallOptions, given.calls), fires.trigger_headers()
    ctx = context()
    return Fired(tasks.enqueue(ctx, caller, given.app, given.job, given.pools, calls, **headers))


@routes.post("/tasks/cancel")
def cancel_keyed_calls(caller: Caller, body: KeyedCalls) -> Cancelled:
    """Kill the open calls of a task that have a key."""
    return tasks.cancel_key(context(), caller, body.app, body.name, body.key)


@routes.get("/tasks/calls/<run_id>")
def get_call(caller: Caller, run_id: Id, *, wait: Wait = 0) -> Call:
    """Read a call, with its result once it is done."""
    ctx = context()
    return once_ended(lambda: tasks.get_call(ctx, caller, run_id), wait)


@routes.post("/tasks/calls/<run_id>/cancel")
def cancel_call(caller: Caller, run_id: Id) -> Cancelled:
    """Kill a call, whichever attempt it has got to."""
    return tasks.cancel_call(context(), caller, run_id)


@routes.get("/runs/<run_id>/inputs")
def get_inputs(caller: Caller, run_id: Id, *, claim: Claim = 0) -> Inputs:
    """Say which fires of its parents a run follows."""
    return inputs.get_inputs(context(), caller, run_id, claim)


@routes.get("/runs/<run_id>/inputs/<fire_id>")
def get_results(
    caller: Caller,
    run_id: Id,
    fire_id: Id,
    *,
    claim: Claim = 0,
    start: Annotated[int, Field(ge=0, le=MOST_ITEMS)] = 0,
) -> Results:
    """Read some of the results of one of those fires."""
    return inputs.get_results(context(), caller, run_id, claim, fire_id, start)
