"""Checking the graph of parents: no cycles, and no fan-in that could never be satisfied."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, product

from sqlalchemy import Column, Connection, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import job_parents, jobs
from jobroll_admin.errors import Invalid
from jobroll_admin.jobs.queries import load_jobs
from jobroll_admin.jobs.spec import SCHEDULE_FIELDS, JobSpec

Graph = Mapping[int, Collection[int]]


def check_graph(conn: Connection, who: Principal, now: int, changed: Collection[int]) -> None:
    """Check the stored graph, wherever the parents or schedules of these jobs bear on it."""
    parent_id, child_id = job_parents.c.parent_id, job_parents.c.job_id
    downstream = _reach(_load_links(conn, parent_id, child_id, changed), changed)
    parents = _load_links(conn, child_id, parent_id, downstream)
    affected = downstream & parents.keys()
    involved = _reach(parents, affected)
    specs = {job.id: job.spec for job in load_jobs(conn, among(jobs.c.id, involved))}

    def name(job_id: int) -> str:
        spec = specs[job_id]
        return spec.name if who.can("viewer", spec.app) else f"job {job_id}"

    try:
        TopologicalSorter({job_id: parents[job_id] for job_id in affected}).prepare()
    except CycleError as cycle:
        raise Invalid(
            f"after would make a cycle: {' -> '.join(map(name, cycle.args[1]))}."
        ) from None
    for job_id in sorted(affected):
        if len(specs[job_id].after) < 2:
            continue
        origins = {parent: _reach(parents, [parent]) for parent in parents[job_id]}
        for one, other in combinations(sorted(origins), 2):
            if not _could_meet(specs, origins[one], origins[other], now):
                raise Invalid(
                    f"after: {name(job_id)} would never fire, because its parents {name(one)} and "
                    f"{name(other)} share no root and are never due at the same time. Give them "
                    "a common due time (`jobroll apply` changes several jobs at once), or use "
                    "after_any."
                )


def _load_links(
    conn: Connection, near: Column[int], far: Column[int], start: Collection[int]
) -> Graph:
    """Every link that can be reached from `start`, in one direction."""
    graph: defaultdict[int, list[int]] = defaultdict(list)
    asked, edge = set(start), set(start)
    while edge:
        links = conn.execute(select(near, far).where(among(near, edge))).all()
        for one, other in links:
            graph[one].append(other)
        edge = {other for _, other in links} - asked
        asked |= edge
    return graph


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


def _reach(graph: Graph, start: Collection[int]) -> set[int]:
    reached, frontier = set(start), list(start)
    while frontier:
        new = set(graph.get(frontier.pop(), ())) - reached
        reached |= new
        frontier += new
    return reached
