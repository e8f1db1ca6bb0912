"""How far runs have come, for someone who is waiting on them."""

from collections.abc import Collection

from sqlalchemy import select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.runs import run_progress
from jobroll_admin.runs.queries import get_run, runs_of_fire
from jobroll_admin.runs.records import OPEN, Run
from jobroll_executor.wire import Progress


def deciding_runs(ctx: Context, who: Principal, run_id: int) -> list[Run]:
    """Of this run and the later ones of its fire, the attempt that speaks for each shard.

    A retry is stored with the failure that caused it, so a shard never looks over too early.
    """
    first = get_run(ctx, who, run_id)
    fire = runs_of_fire(ctx, who, [first.job_id], [first.fire_key])
    ranked = sorted((run for run in fire if run.id >= first.id), key=_weight)
    by_shard = {run.shard: run for run in ranked or [first]}
    return [run for _, run in sorted(by_shard.items())]


def progress_of(ctx: Context, some: Collection[Run]) -> dict[int, Progress]:
    query = select(run_progress).where(among(run_progress.c.run_id, [run.id for run in some]))
    with ctx.db.read() as conn:
        return {row.run_id: Progress(*row) for row in conn.execute(query)}


def _weight(run: Run) -> tuple[bool, bool, bool, int]:
    # A late result may turn a lost run into a success, and skip the retry that was waiting.
    return run.state in OPEN, run.state == "succeeded", run.state != "skipped", run.attempt
