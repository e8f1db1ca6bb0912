"""Calling tasks by name, and following those calls.

An app's access token may do these things, and nothing else with runs, so that a program which only
enqueues needs no second token.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Raw
from sqlalchemy import bindparam, select

from jobroll_admin.access.executor_tokens import Scope
from jobroll_admin.access.principal import SYSTEM, Principal
from jobroll_admin.context import Context
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.errors import Forbidden, NotFound
from jobroll_admin.model.declared import read_declared
from jobroll_admin.model.records import OPEN, Run
from jobroll_admin.model.spec import PARENT_FIELDS, SCHEDULE_KINDS, parse_pool, parse_spec
from jobroll_admin.services.jobs.editor import Editor, edit_jobs
from jobroll_admin.services.jobs.pools import add_missing_pools
from jobroll_admin.services.jobs.queries import LIVE, load_jobs
from jobroll_admin.services.runs import actions, queries
from jobroll_admin.services.runs.triggers import Trigger, trigger_many
from jobroll_admin.times import to_datetime, to_moment
from jobroll_executor.replies import Attempt, Call, Cancelled

Caller = Principal | Scope

BY_NAME = select(jobs.c.id, jobs.c.task).where(
    jobs.c.app == bindparam("app"), jobs.c.name == bindparam("name"), LIVE
)


def enqueue(
    ctx: Context,
    caller: Caller,
    app: str,
    declared: Mapping[str, Any],
    pools: Sequence[Mapping[str, Any]],
    calls: Sequence[Trigger],
    **headers: str | None,
) -> list[int]:
    """Returns the id of each call. The job is created if there is none, and never changed."""
    who, [task] = _principal(caller, app), read_declared([declared])

    def create(editor: Editor) -> int:
        if (app, task.name) in (found := editor.find([(app, task.name)])):
            return found[app, task.name].id
        # Only a worker, which is there to run it, may make a job fire by itself.
        unscheduled = dict.fromkeys([*SCHEDULE_KINDS, *PARENT_FIELDS])
        spec = parse_spec({**task.fields, **unscheduled, "app": app, "task": True})
        add_missing_pools(editor, [parse_pool({**pool, "app": app}) for pool in pools])
        return editor.save([(None, spec)])[0].id

    job_id = _find(ctx, caller, app, task.names) or edit_jobs(ctx, who, create)
    return [runs[0] for runs in trigger_many(ctx, who, job_id, calls, **headers)]


def cancel_key(ctx: Context, caller: Caller, app: str, name: str, key: str) -> Cancelled:
    who, job_id = _principal(caller, app), _find(ctx, caller, app, [name])
    return actions.cancel_key(ctx, who, job_id, key) if job_id else Cancelled(0)


def cancel_call(ctx: Context, caller: Caller, run_id: int) -> Cancelled:
    return actions.cancel_fire(ctx, *_authorized_run(ctx, caller, run_id))


def get_call(ctx: Context, caller: Caller, run_id: int) -> tuple[Call, Run]:
    """`run_id` is that of any of its attempts. Also returns the attempt that decides it."""
    who, asked = _authorized_run(ctx, caller, run_id)
    attempts = queries.runs_of_fires(ctx, who, [asked.fire_id])
    first = min(attempts, key=lambda run: run.id, default=asked)
    deciding = queries.deciding_attempts(first, attempts)
    run = queries.decisive(deciding)
    call = Call(
        id=first.id,
        app=first.app,
        job_name=queries.job_names(ctx, who, [first])[first.job_id],
        params=first.fire.params,
        key=first.fire.key,
        priority=queries.priorities(ctx, [first])[first.id],
        enqueued_at=to_datetime(first.created_at),
        due_at=to_datetime(first.due_at),
        done=run.state not in OPEN,
        state=run.state,
        message=run.text,
        attempts=[_attempt(each) for each in attempts],
    )
    if run.state == "succeeded":
        results = [Raw(queries.result_of(ctx, each) or "null") for each in deciding]
        call.result = results if run.shard_total > 1 else results[0]
    return call, run


def _attempt(run: Run) -> Attempt:
    address = None if run.state == "queued" else run.address
    times = to_moment(run.started_at), to_moment(run.finished_at)
    return Attempt(run.id, run.state, run.text, address, *times)


def _principal(caller: Caller, app: str) -> Principal:
    if isinstance(caller, Principal):
        caller.require("operator", app)
        return caller
    caller.require(app)
    return Principal("code", grants={app: "editor"}, is_token=True)


def _find(ctx: Context, caller: Caller, app: str, names: Sequence[str]) -> int | None:
    """During a deploy, the caller and the workers may know a renamed task by different names."""
    with ctx.db.read() as conn:
        rows = (conn.execute(BY_NAME, {"app": app, "name": name}).first() for name in names)
        if not (found := next((tuple(row) for row in rows if row), None)):
            from_code = load_jobs(conn, jobs.c.app == app, jobs.c.code_origin.is_not(None))
            renamed = (job for job in from_code if names[0] in job.code_origin.renamed_from)
            found = next(((job.id, job.spec.task) for job in renamed), None)
    if found and not found[1] and isinstance(caller, Scope):
        raise Forbidden(
            f"The job {names[0]} is not a task, so an access token cannot call it. "
            "Start a worker that has it as a task, or use an API token."
        )
    return found[0] if found else None


def _authorized_run(ctx: Context, caller: Caller, run_id: int) -> tuple[Principal, Run]:
    if isinstance(caller, Principal):
        return caller, queries.get_run(ctx, caller, run_id)
    run = queries.get_run(ctx, SYSTEM, run_id)
    with ctx.db.read() as conn:
        is_task = conn.scalar(select(jobs.c.task).where(jobs.c.id == run.job_id))
    if not (is_task and caller.covers(run.app)):
        raise NotFound(f"There is no run {run_id}.")
    return _principal(caller, run.app), run
