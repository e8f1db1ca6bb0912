"""What a run of a pipeline reads while it runs: its parents' results, and its root's params."""

from msgspec import Raw
from sqlalchemy import select

from jobroll_admin.access.executor_tokens import Scope
from jobroll_admin.access.principal import SYSTEM, Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.errors import Conflict, NotFound
from jobroll_admin.model.records import ACTIVE, Run
from jobroll_admin.runs.maps import list_length
from jobroll_admin.runs.unit_of_work import read_fires
from jobroll_admin.runs.values import load_page
from jobroll_admin.services.runs.queries import get_run
from jobroll_executor.replies import Inputs, ParentFire, Results


def get_inputs(ctx: Context, caller: Principal | Scope, run_id: int, claim: int) -> Inputs:
    run = _reader(ctx, caller, run_id, claim)
    wanted = [*run.fire.parent_ids, run.fire.root]
    with ctx.db.read() as conn:
        fires = read_fires(conn, wanted)
        if fires.keys() != set(wanted):
            raise Conflict(f"The runs that led to run {run_id} are no longer kept. Redo them too.")
        parents = [fires[id] for id in run.fire.parent_ids]
        of_parents = among(jobs.c.id, [fire.job_id for fire in parents])
        found = conn.execute(select(jobs.c.id, jobs.c.app, jobs.c.name).where(of_parents))
        names = {id: name if app == run.app else f"{app}/{name}" for id, app, name in found}
        shown = [ParentFire(names[f.job_id], f.id, list_length(conn, f)) for f in parents]
    return Inputs(shown, fires[run.fire.root].params)


def get_results(
    ctx: Context, caller: Principal | Scope, run_id: int, claim: int, fire_id: int, start: int
) -> Results:
    if fire_id not in _reader(ctx, caller, run_id, claim).fire.parent_ids:
        raise NotFound(f"Run {run_id} does not follow a fire {fire_id}.")
    with ctx.db.read() as conn:
        page = load_page(conn, fire_id, start)
    if not page:
        raise Conflict(
            f"The result of shard {start} of that parent was not kept: it was too large or not "
            "JSON, or its run has been pruned."
        )
    return Results([Raw(value) for value in page])


def _reader(ctx: Context, caller: Principal | Scope, run_id: int, claim: int) -> Run:
    """An access token reads only for a run that an executor has, and must quote its claim."""
    if isinstance(caller, Principal):
        run = get_run(ctx, caller, run_id)
        with ctx.db.read() as conn:
            sources = read_fires(conn, [*run.fire.parent_ids, run.fire.root]).values()
            of_sources = among(jobs.c.id, [fire.job_id for fire in sources])
            for app in conn.scalars(select(jobs.c.app).where(of_sources)).all():
                caller.require("viewer", app)
        return run
    run = get_run(ctx, SYSTEM, run_id)
    if not (caller.covers(run.app) and run.claim == claim and run.state in (*ACTIVE, "lost")):
        raise NotFound(f"There is no run {run_id}.")
    return run
