"""Jobs as files."""

from typing import Annotated, Any

from msgspec import Struct
from pydantic import Field

from jobroll_admin.access.principal import Principal
from jobroll_admin.api.fields import Body, Text
from jobroll_admin.api.routing import Routes, check
from jobroll_admin.errors import TooLarge
from jobroll_admin.model.spec import PoolSpec
from jobroll_admin.services.jobs import files
from jobroll_admin.web import context
from jobroll_executor.replies import Applied

# A file's jobs are all held in memory, and saved in one transaction.
APPLY_LIMIT = 20_000

routes = Routes("Jobs as files")


class JobFile(Body):
    jobs: list[files.FileJob]
    pools: list[PoolSpec] = Field(default_factory=list)


class UncheckedJobFile(Body):
    jobs: list[Any]
    pools: Annotated[list[dict[str, Any]], Field(max_length=APPLY_LIMIT)] = Field(
        default_factory=list
    )


class Exported(Struct, omit_defaults=True):
    """Each job has the fields that differ from their defaults, and its parents by name."""

    jobs: list[dict[str, Any]]
    pools: list[dict[str, Any]] = []


@routes.get("/export")
def export_jobs(who: Principal, *, app: Text | None = None) -> Exported:
    """Read the definitions of all jobs, in the form that `/apply` takes."""
    ctx = context()
    return Exported(files.export_jobs(ctx, who, app), files.export_pools(ctx, who, app))


@routes.post("/apply", takes=JobFile | list[files.FileJob])
def apply_jobs(who: Principal, body: Any, *, dry_run: bool = False) -> Applied:
    """Make the listed jobs be as given, by app and name: all of them or none."""
    given = check(UncheckedJobFile, {"jobs": body} if isinstance(body, list) else body)
    if len(given.jobs) > APPLY_LIMIT:
        raise TooLarge(f"The file is over the limit of {APPLY_LIMIT:,} jobs. Apply it in parts.")
    return files.apply_jobs(context(), who, given.jobs, given.pools, dry_run=dry_run)
