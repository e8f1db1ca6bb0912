"""Finding jobs by name, and turning the names of parents into ids."""

import re
from collections.abc import Collection, Sequence

from sqlalchemy import Connection, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.registry import apps
from jobroll_admin.errors import Invalid
from jobroll_admin.jobs.queries import LIVE, Job
from jobroll_admin.jobs.spec import FullName, JobSpec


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
        raise Invalid(f"{spec.parents_field}: there is no job {parent} for {spec.name} to follow.")

    return [spec.with_parents(id_of(p, old, spec) for p in spec.parents) for _, old, spec in edits]


def _readings(app: str, reference: str, app_names: Collection[str]) -> list[FullName]:
    """A name in the same app, or else `app/name`, where either part may itself have a slash."""
    cuts = (slash.start() for slash in re.finditer("/", reference))
    elsewhere = [(reference[:c], reference[c + 1 :]) for c in cuts if reference[:c] in app_names]
    return [(app, reference), *elsewhere]
