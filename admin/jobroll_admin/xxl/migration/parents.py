"""Turning XXL-JOB's lists of children into our lists of parents."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from graphlib import CycleError, TopologicalSorter

from jobroll_admin.model.spec import MOST_PARENTS, patch_spec
from jobroll_admin.xxl.editing import ended_schedule
from jobroll_admin.xxl.migration.jobs import NewJob


def link_jobs(
    new: Mapping[int, NewJob], earlier: Mapping[int, Collection[int]], now: int
) -> list[NewJob]:
    """Parents first. `earlier` has the children of the jobs that an earlier import brought."""
    parents: defaultdict[int, list[int]] = defaultdict(list)
    for parent, children in earlier.items():
        for child in new.keys() & children:
            parents[child].append(parent)
    for job in new.values():
        for child in job.children:
            if child in new:
                parents[child].append(job.id)
            elif child in earlier:
                job.notes.append(
                    f"Its child {child} was imported earlier and is left as it is. "
                    "Add this job to its after_any."
                )
            else:
                job.notes.append(f"Its child {child} is missing or was left out, and is dropped.")
    order = _without_cycles(new, parents)
    for child, its_parents in parents.items():
        if its_parents:
            _set_parents(new[child], its_parents, new, now)
    return order


def _without_cycles(new: Mapping[int, NewJob], parents: dict[int, list[int]]) -> list[NewJob]:
    while True:
        try:
            graph = {id: parents.get(id, ()) for id in new}
            return [new[id] for id in TopologicalSorter(graph).static_order() if id in new]
        except CycleError as error:
            cycle = error.args[1]
            # The job that starts the chain is the one to lose its parent.
            child = max(cycle, key=lambda id: (new[id].to_resume, -id))
            parent = cycle[cycle.index(child, 1) - 1]
            parents[child].remove(parent)
            new[parent].notes.append(f"It no longer fires job {child}: that would be a cycle.")


def _set_parents(job: NewJob, parents: list[int], new: Mapping[int, NewJob], now: int) -> None:
    if extra := parents[MOST_PARENTS:]:
        job.notes.append(f"It can have {MOST_PARENTS} parents, so it no longer follows {extra}.")
    fields = {"after_any": parents[:MOST_PARENTS]}
    if len(parents) > 1:
        job.notes.append(
            "It fires once for parents that were due at the same time or share a root, when the "
            "first succeeds. XXL-JOB fired it for each. To wait for all, use after for after_any."
        )
    if any(parent in new and new[parent].spec.route == "broadcast" for parent in parents):
        job.notes.append(
            "It fires once, when all its parent's shards have succeeded, not for each."
        )
    job.spec = patch_spec(job.spec, fields)
    if not job.to_resume:
        job.to_resume = True
        job.notes.append(
            "It is stopped, but XXL-JOB still fires it as a child. A paused job here is not "
            "fired, so it is resumed with the rest, with any schedule of its own ended (ends_at)."
        )
        if job.spec.has_schedule:
            job.spec = patch_spec(job.spec, ended_schedule(job.spec, now))
