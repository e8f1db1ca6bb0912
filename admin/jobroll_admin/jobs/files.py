"""Jobs as files: keyed by app and name, with parents by name and defaults left out.

A file says all there is to say about each job that it lists, so a field that it leaves out goes
back to its default. The exceptions belong to others: a pause, and what a worker's code sets.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.errors import Invalid
from jobroll_admin.jobs.edit import respect_code
from jobroll_admin.jobs.editor import Editor, Name, Saved, edit_jobs
from jobroll_admin.jobs.queries import Job, load_jobs
from jobroll_admin.jobs.spec import JobSpec, parse_spec, patch_spec
from jobroll_executor.replies import Applied, JobChange

PARENT_FIELDS = ("after", "after_any")
# How a file refers to a parent that its reader may not see, or whose name would be misread.
BY_ID = re.compile(r"#([1-9][0-9]{0,17})")


def export_jobs(ctx: Context, who: Principal, app: str | None = None) -> list[dict[str, Any]]:
    where = [] if app is None else [jobs.c.app == app]
    with ctx.db.snapshot() as conn:
        specs = [job.spec for job in load_jobs(conn, who.sees(jobs.c.app), *where)]
        parents = _Parents(conn, who, specs)
    return [parents.entry(spec) for spec in sorted(specs, key=_name)]


def apply_jobs(
    ctx: Context, who: Principal, entries: Sequence[Any], *, dry_run: bool = False
) -> Applied:
    """Create or change every job listed, or none. Jobs that are not listed are left alone."""
    specs = parse_specs(entries)

    def apply(editor: Editor) -> Applied:
        stored = editor.find([_name(spec) for spec in specs])
        olds = [stored.get(_name(spec)) for spec in specs]
        edits = [(old, _wanted(editor, old, spec)) for old, spec in zip(olds, specs, strict=True)]
        saved = zip(olds, editor.save(edits), strict=True)
        touched = [(old, new) for old, new in saved if new.created or new.changes]
        for old, new in touched:
            if old:
                respect_code(editor, old, new.changes)
        versions = [job.spec for pair in touched for job in pair if job]
        parents = _Parents(editor.conn, who, versions)
        paused = [
            f"{spec.app}/{spec.name}"
            for old, spec in zip(olds, specs, strict=True)
            if old and spec.enabled and not old.spec.enabled
        ]
        changes = [_describe(parents, old, new) for old, new in touched]
        return Applied(changes, unchanged=len(specs) - len(changes), still_paused=paused)

    return edit_jobs(ctx, who, apply, dry_run=dry_run)


def parse_specs(entries: Sequence[Any]) -> list[JobSpec]:
    """An error says which of them it is about."""
    specs = []
    for number, fields in enumerate(entries, 1):
        if not isinstance(fields, dict):
            raise Invalid(f"Job {number} must be a set of fields, such as app, name and handler.")
        try:
            specs.append(parse_spec(fields))
        except Invalid as error:
            name = f" ({name[:80]})" if isinstance(name := fields.get("name"), str) else ""
            raise Invalid(f"Job {number}{name}: {error}") from None
    return specs


class _Parents:
    """The names of some jobs' parents."""

    def __init__(self, conn: Connection, who: Principal, specs: Collection[JobSpec]) -> None:
        ids = {parent for spec in specs for parent in spec.parents}
        query = select(jobs.c.id, jobs.c.app, jobs.c.name).where(who.sees(jobs.c.app))
        rows = conn.execute(query.where(among(jobs.c.id, ids)))
        self._names: dict[int | str, Name] = {id: (app, name) for id, app, name in rows}
        self._taken = set(map(_name, specs))

    def entry(self, spec: JobSpec) -> dict[str, Any]:
        fields = spec.model_dump(mode="json", exclude_defaults=True)
        for field in fields.keys() & PARENT_FIELDS:
            fields[field] = self.references(spec.app, fields[field])
        return fields

    def references(self, app: str, ids: Iterable[int | str]) -> list[str]:
        return [self._reference(app, id) for id in ids]

    def _reference(self, app: str, id: int | str) -> str:
        if id in self._names:
            parent_app, name = self._names[id]
            if parent_app == app and not BY_ID.fullmatch(name):
                return name
            if (app, f"{parent_app}/{name}") not in self._taken:
                return f"{parent_app}/{name}"
        return f"#{id}"


def _name(spec: JobSpec) -> Name:
    return spec.app, spec.name


def _wanted(editor: Editor, old: Job | None, spec: JobSpec) -> JobSpec:
    if old and old.code_fields and not old.left_code(editor.ctx.mirror.current(editor.conn)):
        reset = dict.fromkeys(JobSpec.model_fields.keys() - old.code_fields)
        try:
            spec = patch_spec(old.spec, reset | spec.model_dump(exclude_unset=True))
        except Invalid as error:
            raise Invalid(f"Job {spec.name}, with what its worker's code sets: {error}") from None
    update: dict[str, Any] = {}
    if old and not old.spec.enabled:
        update["enabled"] = False
    if spec.parents:
        update["after" if spec.after else "after_any"] = list(map(_id_or_name, spec.parents))
    return spec.model_copy(update=update) if update else spec


def _id_or_name(parent: int | str) -> int | str:
    numbered = BY_ID.fullmatch(str(parent))
    return int(numbered[1]) if numbered else parent


def _describe(parents: _Parents, old: Job | None, new: Saved) -> JobChange:
    app, name = _name(new.spec)
    if old is None:
        given = parents.entry(new.spec).items()
        fields = {field: (None, value) for field, value in given if field not in ("app", "name")}
        return JobChange(app, name, "create", fields)
    changes = dict(new.changes)
    for field in changes.keys() & PARENT_FIELDS:
        was, now = changes[field]
        changes[field] = parents.references(app, was), parents.references(app, now)
    return JobChange(app, name, "update", changes)
