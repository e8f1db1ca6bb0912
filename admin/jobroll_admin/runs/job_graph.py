"""Walking the links between parents and children."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from sqlalchemy import Connection, Select, select

from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import job_parents, jobs
from jobroll_admin.model.rules import Rules, parse_rules

Graph = Mapping[int, list[int]]
"""From each job to its parents, or to its children."""

CHILDREN = select(job_parents.c.parent_id, job_parents.c.job_id).where(
    among(job_parents.c.parent_id, name="ids")
)
PARENTS = select(job_parents.c.job_id, job_parents.c.parent_id).where(
    among(job_parents.c.job_id, name="ids")
)


def load_children(conn: Connection, job_ids: Collection[int]) -> dict[int, list[int]]:
    return _load_links(conn, CHILDREN, job_ids)


def load_descendants(conn: Connection, job_ids: Collection[int]) -> Graph:
    return _walk(conn, CHILDREN, job_ids)


def load_ancestors(conn: Connection, job_ids: Collection[int]) -> Graph:
    return _walk(conn, PARENTS, job_ids)


def reachable(graph: Graph, start: Collection[int]) -> set[int]:
    """These jobs, and every one that the graph leads to from them."""
    reached, frontier = set(start), list(start)
    while frontier:
        new = set(graph.get(frontier.pop(), ())) - reached
        reached |= new
        frontier += new
    return reached


def inherited_zones(conn: Connection, job_ids: Collection[int]) -> dict[int, str]:
    """For jobs that name no time zone: that of the nearest one above, by first parents."""
    parents_of = load_ancestors(conn, job_ids)
    above = among(jobs.c.id, reachable(parents_of, job_ids))
    rules = {
        id: parse_rules(s) for id, s in conn.execute(select(jobs.c.id, jobs.c.spec).where(above))
    }

    def zone(job: Rules) -> str:
        while not job.timezone and job.parent_ids:
            job = rules[job.parent_ids[0]]
        return job.timezone or "UTC"

    return {id: zone(rules[id]) for id in job_ids}


def _walk(conn: Connection, links: Select[int, int], start: Collection[int]) -> Graph:
    graph: dict[int, list[int]] = {}
    asked, frontier = set(start), set(start)
    while frontier:
        found = _load_links(conn, links, frontier)
        graph |= found
        frontier = {other for others in found.values() for other in others} - asked
        asked |= frontier
    return graph


def _load_links(
    conn: Connection, links: Select[int, int], ids: Collection[int]
) -> dict[int, list[int]]:
    found = defaultdict(list)
    for one, other in conn.execute(links, {"ids": ids}):
        found[one].append(other)
    return dict(found)
