"""A pipeline at a glance: all its steps for one fire, and its recent fires side by side."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.model.records import Fire, Run
from jobroll_admin.phrases import _
from jobroll_admin.runs.fan_in import BY_TIME, History, Match, Summary, load_history, match_of
from jobroll_admin.runs.job_graph import reachable
from jobroll_admin.runs.unit_of_work import read_fires
from jobroll_admin.services.jobs.overview import Family
from jobroll_admin.services.jobs.queries import Job, load_jobs
from jobroll_admin.services.runs import shards
from jobroll_admin.services.runs.overview import latest_marks
from jobroll_admin.services.runs.queries import get_runs
from jobroll_admin.services.runs.steps import StepState, states_of

MOST_FAILURES_COUNTED = 1000


class Cell(NamedTuple):
    """One job's newest fire for one fire of its pipeline."""

    fire_id: int
    state: StepState
    is_outdated: bool
    """A job above it has been redone since, and that has not reached this one."""


class Column(NamedTuple):
    """One fire of a pipeline."""

    match: Match
    cells: dict[int, Cell]
    """By job, for those that have fired."""


class StepDetails(NamedTuple):
    cell: Cell
    run: Run
    """The one that speaks for its fire."""
    started_at: int | None
    ended_at: int | None
    failure_count: int
    """Of its shards. Counting stops at MOST_FAILURES_COUNTED."""
    failures: list[Run]
    """The first few."""


def get_fire(ctx: Context, who: Principal, fire_id: int) -> tuple[Fire, Job]:
    with ctx.db.read() as conn:
        fire = read_fires(conn, [fire_id]).get(fire_id)
        found = load_jobs(conn, jobs.c.id == fire.job_id) if fire else []
    who.require_on("viewer", found[0].spec.app if found else None, _("fire %(id)s", id=fire_id))
    assert fire
    return fire, found[0]


def read_steps(
    ctx: Context, who: Principal, family: Family, fire: Fire, failures_shown: int
) -> dict[int, StepDetails]:
    """By job, each that has fired for the same due time or trigger as this fire."""
    with ctx.db.read() as conn:
        [column] = _load_columns(conn, family, [match_of(fire)])
        fires = read_fires(conn, [cell.fire_id for cell in column.cells.values()])
    found = (
        _details(ctx, who, cell, fires[cell.fire_id], failures_shown)
        for cell in column.cells.values()
        if cell.fire_id in fires
    )
    return {step.run.job_id: step for step in found if step}


def read_grid(
    ctx: Context, who: Principal, family: Family, root: Job, before: int | None, count: int
) -> list[Column]:
    """The root's last due times before a moment, and its latest triggers. Oldest first."""
    newest = get_runs(ctx, who, [mark.id for mark in latest_marks(ctx, [root.id], count)[root.id]])
    matches = {match_of(r.fire) for r in newest if before is None or r.scheduled_at < before}
    schedule = root.spec.schedule()
    at: int | None = ctx.db.now() if before is None else min(before, ctx.db.now())
    for _number in range(count):
        if schedule and at and (at := schedule.previous(at)):
            matches.add(Match(at, BY_TIME))
    with ctx.db.read() as conn:
        columns = _load_columns(conn, family, sorted(matches))
    # Nothing was expected of the job before it existed.
    return [c for c in columns if c.cells or c.match.scheduled_at >= root.created_at][-count:]


def _load_columns(conn: Connection, family: Family, matches: Collection[Match]) -> list[Column]:
    history = load_history(conn, family.jobs.keys(), {match.scheduled_at for match in matches})
    newest = {(id, m): own[-1] for id in family.jobs for m in matches if (own := history[id, m])}
    states = states_of(conn, newest.values())
    parents_of = defaultdict(list)
    for parent, child in family.links:
        parents_of[child].append(parent)
    above = {id: reachable(parents_of, [id]) - {id} for id in family.jobs}
    return [
        Column(
            match,
            {
                id: Cell(fire.id, states[fire.id], _is_outdated(fire, above[id], history))
                for id in family.jobs
                if (fire := newest.get((id, match)))
            },
        )
        for match in matches
    ]


def _is_outdated(fire: Summary, ancestors: Collection[int], history: History) -> bool:
    earlier_steps = (each for id in ancestors for each in history[id, match_of(fire)])
    return any(each.starts_redo and each.id > fire.id for each in earlier_steps)


def _details(
    ctx: Context, who: Principal, cell: Cell, fire: Fire, failures_shown: int
) -> StepDetails | None:
    """None if its runs have just been pruned, or are of an app that `who` may not see."""
    if not (speaking := shards.most_urgent_shards(ctx, who, fire, 1)):
        return None
    with ctx.db.read() as conn:
        span = shards.time_span(conn, fire, is_open=cell.state == "open")
        most = min(fire.shards_left or 0, MOST_FAILURES_COUNTED)
        failed = shards.shards_in(conn, fire, shards.UNSUCCESSFUL, most) if most else []
    shown = sorted(get_runs(ctx, who, failed[:failures_shown]), key=lambda run: run.shard)
    return StepDetails(cell, speaking[0], *span, len(failed), shown)
