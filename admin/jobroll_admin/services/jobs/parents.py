"""A job's parents: finding them by name, and refusing cycles and parents that could never meet."""

import re
from collections.abc import Collection, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, product

from sqlalchemy import Connection, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.registry import apps
from jobroll_admin.errors import Invalid
from jobroll_admin.model.spec import SCHEDULE_FIELDS, FullName, JobSpec
from jobroll_admin.phrases import _
from jobroll_admin.runs.job_graph import load_ancestors, load_descendants, reachable
from jobroll_admin.services.jobs.queries import LIVE, Job, load_jobs


class UnknownParent(Invalid):
    """It does not exist, or the caller may not see it."""


def ids_by_name(
    conn: Connection, who: Principal, names: Collection[FullName]
) -> dict[FullName, int]:
    """Those that exist and that `who` may see."""
    query = select(jobs.c.app, jobs.c.name, jobs.c.id).where(
        LIVE,
        who.sees(jobs.c.app),
        among(jobs.c.app, {app for app, _ in names}),
        among(jobs.c.name, {name for _, name in names}),
    )
    wanted = set(names)
    return {(app, name): id for app, name, id in conn.execute(query) if (app, name) in wanted}


def with_parent_ids(
    conn: Connection, who: Principal, edits: Sequence[tuple[int, Job | None, JobSpec]]
) -> list[JobSpec]:
    """Each edit is a job's id, the job as it was, and its new spec. They may name each other."""
    references = {(spec.app, parent) for _, _, spec in edits for parent in spec.parents}
    if not references:
        return [spec for _, _, spec in edits]
    app_names = set(conn.scalars(select(apps.c.name)))
    readings = {
        (app, p): _readings(app, p, app_names) for app, p in references if isinstance(p, str)
    }
    named = ids_by_name(conn, who, [name for names in readings.values() for name in names])
    named |= {spec.full_name: id for id, _, spec in edits}
    numbered = among(jobs.c.id, [parent for _, parent in references if isinstance(parent, int)])
    visible = set(conn.scalars(select(jobs.c.id).where(LIVE, numbered, who.sees(jobs.c.app))))

    def id_of(parent: int | str, old: Job | None, spec: JobSpec) -> int:
        if isinstance(parent, str):
            for name in readings[spec.app, parent]:
                if name in named:
                    return named[name]
        elif parent in visible or (old and parent in old.spec.parents):
            return parent
        raise UnknownParent(
            _(
                "%(field)s: there is no job %(parent)s for %(name)s to follow.",
                field=spec.parents_field,
                parent=str(parent),
                name=spec.name,
            )
        )

    return [spec.with_parents(id_of(p, old, spec) for p in spec.parents) for _, old, spec in edits]


def _readings(app: str, reference: str, app_names: Collection[str]) -> list[FullName]:
    """A name in the same app, or else `app/name`, where either part may itself have a slash."""
    cuts = (slash.start() for slash in re.finditer("/", reference))
    elsewhere = [(reference[:c], reference[c + 1 :]) for c in cuts if reference[:c] in app_names]
    return [(app, reference), *elsewhere]


def check_graph(conn: Connection, who: Principal, now: int, changed: Collection[int]) -> None:
    """Check the stored graph, wherever the parents or schedules of these jobs bear on it."""
    downstream = reachable(load_descendants(conn, changed), changed)
    parents = load_ancestors(conn, downstream)
    affected = downstream & parents.keys()
    involved = reachable(parents, affected)
    specs = {job.id: job.spec for job in load_jobs(conn, among(jobs.c.id, involved))}

    def name(job_id: int) -> str:
        spec = specs[job_id]
        return spec.name if who.can("viewer", spec.app) else f"job {job_id}"

    try:
        TopologicalSorter({job_id: parents[job_id] for job_id in affected}).prepare()
    except CycleError as cycle:
        raise Invalid(
            _(
                "%(field)s would make a cycle: %(path)s.",
                field="after",
                path=" -> ".join(map(name, cycle.args[1])),
            )
        ) from None
    for job_id in sorted(affected):
        if len(specs[job_id].after) < 2:
            continue
        origins = {parent: reachable(parents, [parent]) for parent in parents[job_id]}
        for one, other in combinations(sorted(origins), 2):
            if not _could_meet(specs, origins[one], origins[other], now):
                raise Invalid(
                    _(
                        "%(field)s: %(name)s would never fire, because its parents %(one)s and "
                        "%(other)s share no root and are never due at the same time. Give them a "
                        "common due time (`jobroll apply` changes several jobs at once), or use "
                        "%(any_field)s.",
                        field="after",
                        name=name(job_id),
                        one=name(one),
                        other=name(other),
                        any_field="after_any",
                    )
                )


def _could_meet(specs: Mapping[int, JobSpec], one: set[int], other: set[int], now: int) -> bool:
    if one & other:
        return True
    for first, second in product((specs[id] for id in one), (specs[id] for id in other)):
        a, b = first.schedule(), second.schedule()
        # Identical schedules that have run out still meet in a backfill.
        same = all(getattr(first, field) == getattr(second, field) for field in SCHEDULE_FIELDS)
        if a and b and (same or a.can_meet(b, now)):
            return True
    return False
