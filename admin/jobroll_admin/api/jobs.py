"""Defining jobs."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

from msgspec import Struct
from pydantic import BaseModel, ConfigDict, Field

from jobroll_admin.access.principal import Principal
from jobroll_admin.api.fields import Body, Cursor, Limit, Text, show_page
from jobroll_admin.api.routing import Routes, as_object, check
from jobroll_admin.db.paging import DEFAULT_LIMIT
from jobroll_admin.errors import Invalid
from jobroll_admin.model.spec import JobSpec, parse_spec
from jobroll_admin.services.jobs import editor as edit
from jobroll_admin.services.jobs import files, queries
from jobroll_admin.services.runs import actions
from jobroll_admin.times import to_datetime, to_moment
from jobroll_admin.validation import Id
from jobroll_admin.web import context
from jobroll_executor.replies import Page

BATCH_LIMIT = 1000

routes = Routes("Jobs")


class Waiting(BaseModel):
    """A fire that some of the job's parents have succeeded for, but not these."""

    model_config = ConfigDict(defer_build=True)

    scheduled_at: datetime
    since: datetime
    parents: list[int]


class Job(JobSpec):
    """A job's definition, and how it stands."""

    model_config = ConfigDict(defer_build=True, json_schema_serialization_defaults_required=True)

    id: int
    version: int
    """Rises with each edit."""
    created_at: datetime
    updated_at: datetime
    next_at: datetime | None
    """The next due time."""
    queued: int
    """How many of its runs are waiting to start."""
    waiting_for: str | None
    """Why those that are due have not started."""
    starved_at: datetime | None
    """Since when a run has been waiting for lack of an executor."""
    failing_run: int | None
    """The latest of its failures that has been neither mended nor dismissed."""
    waiting: list[Waiting]
    script: bool
    """It runs a stored script in place of a handler."""
    code_fields: list[str]
    """The fields that a worker's code sets, and that cannot be changed here."""
    left_code: bool
    """The program that declared it no longer does, so only a trigger fires it."""
    held: bool
    """Nothing of it starts until it is released."""


class Precondition(Body):
    version: Annotated[Id, Field(strict=True)] | None = None
    """Refuse with 409 if the job has been edited since this version."""


class JobPatch(JobSpec, Precondition):
    """Only the fields to change. Null puts a field back to its default."""

    model_config = ConfigDict(
        defer_build=True, json_schema_extra=lambda schema: schema.pop("required")
    )


class Created(Struct):
    id: int


class CreatedMany(Struct):
    ids: list[int]


READ_ONLY = Job.model_fields.keys() - JobPatch.model_fields.keys()


@routes.post(
    "/jobs", status=201, takes=JobSpec | Annotated[list[JobSpec], Field(max_length=BATCH_LIMIT)]
)
def create_jobs(who: Principal, body: Any) -> Created | CreatedMany:
    """Create a job, or a list of jobs: all of them or none."""
    if not isinstance(body, list):
        return Created(*edit.create_jobs(context(), who, [parse_spec(as_object(body))]))
    if len(body) > BATCH_LIMIT:
        raise Invalid(f"A list may have at most {BATCH_LIMIT:,} jobs; got {len(body):,}.")
    return CreatedMany(edit.create_jobs(context(), who, files.parse_specs(body)))


@routes.get("/jobs")
def list_jobs(
    who: Principal,
    *,
    app: Text | None = None,
    name: Text | None = None,
    search: Annotated[Text | None, Field(description="Part of a name or a handler.")] = None,
    status: queries.Status | None = None,
    cursor: Cursor | None = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[Job]:
    """List jobs."""
    page = queries.list_jobs(
        context(), who, app=app, name=name, search=search, status=status, cursor=cursor, limit=limit
    )
    return show_page(page, _show)


@routes.get("/jobs/<job_id>")
def get_job(who: Principal, job_id: Id) -> Job:
    """Read a job."""
    return _show([queries.get_job(context(), who, job_id)])[0]


@routes.patch("/jobs/<job_id>", takes=JobPatch)
def change_job(who: Principal, job_id: Id, body: Any) -> Job:
    """Change some fields of a job. A job as it was read, with its `id`, may be sent back whole."""
    fields = as_object(body)
    if fields.get("id") == job_id:
        fields = {name: value for name, value in fields.items() if name not in READ_ONLY}
        # A time zone that was only inherited must not become the job's own by being sent back.
        if fields.get("timezone") == get_job(who, job_id).timezone:
            del fields["timezone"]
    elif fixed := sorted(READ_ONLY & fields.keys()):
        raise Invalid(f"{fixed[0]} cannot be changed.")
    version = check(Precondition, {"version": fields.pop("version", None)}).version
    return _show([edit.patch_job(context(), who, job_id, fields, version)])[0]


@routes.delete("/jobs/<job_id>")
def delete_job(who: Principal, job_id: Id) -> None:
    """Delete a job. Its runs stay until they are pruned."""
    edit.delete_jobs(context(), who, [job_id])


@routes.post("/jobs/<job_id>/pause")
def pause_job(who: Principal, job_id: Id) -> Job:
    """Stop firing a job on its schedule."""
    return _show(edit.set_enabled(context(), who, [job_id], enabled=False))[0]


@routes.post("/jobs/<job_id>/resume")
def resume_job(who: Principal, job_id: Id) -> Job:
    """Fire a job again from its next due time on, with no catching up."""
    return _show(edit.set_enabled(context(), who, [job_id], enabled=True))[0]


@routes.post("/jobs/<job_id>/hold")
def hold_job(who: Principal, job_id: Id) -> Job:
    """Start nothing of a job. Its accepted work waits, and what is running goes on."""
    actions.set_held(context(), who, job_id, True)
    return get_job(who, job_id)


@routes.post("/jobs/<job_id>/release")
def release_job(who: Principal, job_id: Id) -> Job:
    """Let a job that was held start its runs again."""
    actions.set_held(context(), who, job_id, False)
    return get_job(who, job_id)


@routes.post("/jobs/<job_id>/adopt")
def adopt_job(who: Principal, job_id: Id) -> Job:
    """Keep a job that has left its worker's code, and fire it again."""
    return _show(edit.adopt_jobs(context(), who, [job_id]))[0]


def _show(found: Sequence[queries.Job]) -> list[Job]:
    ctx = context()
    zones = queries.zones_of(ctx, found)
    return [
        Job.model_construct(
            **vars(job.spec.model_copy(update={"timezone": zones[job.id]})),
            id=job.id,
            version=job.version,
            created_at=to_datetime(job.created_at),
            updated_at=to_datetime(job.updated_at),
            next_at=to_moment(job.next_at),
            queued=job.queued,
            waiting_for=str(job.waiting_for) if job.waiting_for else None,
            starved_at=to_moment(job.starved_at),
            failing_run=job.failing_run,
            waiting=[
                Waiting(
                    scheduled_at=to_datetime(wait.scheduled_at),
                    since=to_datetime(wait.since),
                    parents=wait.parents,
                )
                for wait in (queries.list_waits(ctx, job) if len(job.spec.after) > 1 else ())
            ],
            script=job.script_id is not None,
            code_fields=list(job.code_fields),
            left_code=job.left_code,
            held=job.held,
        )
        for job in found
    ]
