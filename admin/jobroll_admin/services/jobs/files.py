"""Jobs as files: keyed by app and name, with parents by name and defaults left out.

A file says all there is to say about each job that it lists, so a field that it leaves out goes
back to its default. The exceptions belong to others: a pause, a script, and what a worker's
code sets.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar
from zlib import crc32

from pydantic import BaseModel, ConfigDict, ValidationError
from sqlalchemy import Connection, select

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.errors import Forbidden, Invalid
from jobroll_admin.model.spec import (
    PARENT_FIELDS,
    FullName,
    JobSpec,
    PoolSpec,
    convert_parents,
    differences,
    parse_pool,
    parse_spec,
    patch_spec,
)
from jobroll_admin.services.jobs.editor import Editor, Saved, edit_jobs, respect_code, with_zone
from jobroll_admin.services.jobs.pools import list_pools, save_pools
from jobroll_admin.services.jobs.queries import Job, load_jobs
from jobroll_admin.services.jobs.scripts import Script, add_versions, clean_script, current_scripts
from jobroll_admin.validation import explain
from jobroll_executor.replies import Applied, JobChange

REMARK = "Applied from a file"
T = TypeVar("T")
# How a file refers to a parent that its reader may not see, or whose name would be misread.
BY_ID = re.compile(r"#([1-9][0-9]{0,17})")


class FileScript(BaseModel):
    """The `script` of a job in a file.

    Only administrators read or write its source. Anyone else's file has just the language, which
    is enough to refuse creating the job without its script.
    """

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)

    language: str
    source: str | None = None
    """Only for administrators. Without it, the job keeps the script that it has."""


def show_script(who: Principal, script: Script) -> dict[str, str]:
    return {"language": script.language} | ({"source": script.source} if who.is_admin else {})


def parse_script(fields: Any) -> FileScript | None:
    if fields is None:
        return None
    if not isinstance(fields, dict):
        raise Invalid("script must have the fields language and source.")
    try:
        given = FileScript.model_validate(fields)
        # A job that came from XXL-JOB may still be waiting for its source.
        clean = clean_script(given.language, given.source or "", may_be_blank=True)
    except ValidationError as error:
        raise Invalid(f"script: {explain(error, FileScript.model_fields)}") from None
    except Invalid as error:
        raise Invalid(f"script: {error}") from None
    return FileScript(language=clean.language, source=given.source and clean.source)


def apply_scripts(
    editor: Editor, wanted: Sequence[tuple[Saved, FileScript]]
) -> dict[int, tuple[str | None, str | None]]:
    """Returns a summary of the old and the new script of each job whose script has changed."""
    stored = current_scripts(editor.conn, editor.get([job.id for job, _ in wanted]))
    changed = {}
    for job, given in wanted:
        old, name = stored.get(job.id), "/".join(job.spec.full_name)
        if given.source is None:
            if old is None or old.language != given.language:
                raise Invalid(
                    f"script: the file has no source for {name}, and no {given.language} script "
                    "is stored for it. An administrator's export includes the source."
                )
        elif not editor.who.is_admin:
            raise Forbidden(f"script: only an administrator can give the source of {name}.")
        elif old is None or (old.language, old.source) != (given.language, given.source):
            changed[job.id] = Script(given.language, given.source, REMARK)
    if changed:
        add_versions(editor, list(changed.items()))
    return {id: (_summary(stored.get(id)), _summary(script)) for id, script in changed.items()}


def _summary(script: Script | None) -> str | None:
    if script is None:
        return None
    source = script.source.encode()
    return f"{script.language}, {len(source):,} bytes, CRC {crc32(source):08x}"


class FileJob(JobSpec):
    model_config = ConfigDict(defer_build=True)

    script: FileScript | None = None


def export_jobs(ctx: Context, who: Principal, app: str | None = None) -> list[dict[str, Any]]:
    where = [] if app is None else [jobs.c.app == app]
    with ctx.db.snapshot() as conn:
        found = load_jobs(conn, who.sees(jobs.c.app), *where)
        parents = _Parents(conn, who, [job.spec for job in found])
        scripts = {id: show_script(who, each) for id, each in current_scripts(conn, found).items()}
    return [
        parents.entry(job.spec) | ({"script": scripts[job.id]} if job.script_id else {})
        for job in sorted(found, key=lambda job: job.spec.full_name)
    ]


def export_pools(ctx: Context, who: Principal, app: str | None = None) -> list[dict[str, Any]]:
    return [
        {name: value for name in PoolSpec.model_fields if (value := getattr(pool, name))}
        for pool in list_pools(ctx, who, app)
    ]


def apply_jobs(
    ctx: Context,
    who: Principal,
    entries: Sequence[Any],
    pools: Sequence[Mapping[str, Any]] = (),
    *,
    dry_run: bool = False,
) -> Applied:
    """Create or change every job and pool listed, or none. Any other is left alone."""
    parsed = _parse_each(entries, _parse_entry)
    pool_specs = [parse_pool(fields) for fields in pools]
    with ctx.db.read() as conn:
        as_given = _find_unchanged(Editor(conn, ctx, who), parsed)

    def apply(editor: Editor) -> Applied:
        changed_pools = [
            JobChange(app, name, "create" if is_new else "update", changes)
            for (app, name), (is_new, changes) in save_pools(editor, pool_specs).items()
        ]
        ids = [id for id, _ in as_given]
        query = select(jobs.c.id, jobs.c.version).where(among(jobs.c.id, ids))
        unchanged = {as_given.get((id, version)) for id, version in editor.conn.execute(query)}
        rest = [(spec, script) for spec, script in parsed if spec.full_name not in unchanged]
        specs = [spec for spec, _ in rest]
        stored = editor.find([spec.full_name for spec in specs])
        pairs = [(stored.get(spec.full_name), spec) for spec in specs]
        saved = editor.save([(old, _wanted(editor, old, spec)) for old, spec in pairs])
        scripted = [(new, script) for new, (_, script) in zip(saved, rest, strict=True) if script]
        rewritten = apply_scripts(editor, scripted)
        touched = [
            (stored.get(new.spec.full_name), new)
            for new in saved
            if new.created or new.changes or new.id in rewritten
        ]
        for old, new in touched:
            if old:
                respect_code(editor, old, new.changes)
        parents = _Parents(editor.conn, who, [job.spec for pair in touched for job in pair if job])
        changes = [_describe(parents, new, rewritten.get(new.id)) for _, new in touched]
        paused = [
            "/".join(spec.full_name)
            for old, spec in pairs
            if old and spec.enabled and not old.spec.enabled
        ]
        were_out = editor.get([old.id for old, _ in pairs if old and old.left_code])
        left_code = ["/".join(job.spec.full_name) for job in were_out if job.left_code]
        return Applied(changes, len(parsed) - len(changes), paused, left_code, changed_pools)

    return edit_jobs(ctx, who, apply, dry_run=dry_run)


def _find_unchanged(
    editor: Editor, parsed: Sequence[tuple[JobSpec, FileScript | None]]
) -> dict[tuple[int, int], FullName]:
    """The jobs that are plainly as the file says already, by id and version.

    Most of a large file is, and comparing it inside the write would hold up all others on SQLite.
    """
    listed = Counter(spec.full_name for spec, _ in parsed)
    stored, zone, found = editor.find(listed), editor.ctx.settings.timezone, {}
    for spec, script in parsed:
        old = stored.get(name := spec.full_name)
        if old is None or script or old.left_code or listed[name] > 1:
            continue
        is_same = not differences(old.spec, with_zone(spec, zone))
        if is_same and editor.who.can("editor", spec.app):
            found[old.id, old.version] = name
    return found


def parse_specs(entries: Sequence[Any]) -> list[JobSpec]:
    return _parse_each(entries, parse_spec)


def _parse_each(entries: Sequence[Any], parse: Callable[[dict[str, Any]], T]) -> list[T]:
    """An error names the job that it is about."""
    parsed = []
    for number, fields in enumerate(entries, 1):
        if not isinstance(fields, dict):
            raise Invalid(f"Job {number} must be a set of fields, such as app, name and handler.")
        try:
            parsed.append(parse(fields))
        except Invalid as error:
            name = f" ({name[:80]})" if isinstance(name := fields.get("name"), str) else ""
            raise Invalid(f"Job {number}{name}: {error}") from None
    return parsed


def _parse_entry(fields: dict[str, Any]) -> tuple[JobSpec, FileScript | None]:
    spec = parse_spec({name: value for name, value in fields.items() if name != "script"})
    return spec, parse_script(fields.get("script"))


class _Parents:
    """The names of some jobs' parents."""

    def __init__(self, conn: Connection, who: Principal, specs: Collection[JobSpec]) -> None:
        ids = {parent for spec in specs for parent in spec.parents}
        query = select(jobs.c.id, jobs.c.app, jobs.c.name).where(who.sees(jobs.c.app))
        rows = conn.execute(query.where(among(jobs.c.id, ids)))
        self._names: dict[int | str, FullName] = {id: (app, name) for id, app, name in rows}
        self._taken = {spec.full_name for spec in specs}

    def entry(self, spec: JobSpec) -> dict[str, Any]:
        fields = spec.model_dump(mode="json", exclude_defaults=True)
        for field in fields.keys() & PARENT_FIELDS:
            fields[field] = self.references(spec.app, fields[field])
        return fields

    def references(self, app: str, ids: Any) -> Any:
        return convert_parents(ids, lambda id: self._reference(app, id))

    def _reference(self, app: str, id: int | str) -> str:
        if id in self._names:
            parent_app, name = self._names[id]
            if parent_app == app and not BY_ID.fullmatch(name):
                return name
            if (app, f"{parent_app}/{name}") not in self._taken:
                return f"{parent_app}/{name}"
        return f"#{id}"


def _wanted(editor: Editor, old: Job | None, spec: JobSpec) -> JobSpec:
    if old and old.locked_fields:
        reset = dict.fromkeys(JobSpec.model_fields.keys() - old.code_fields)
        try:
            spec = patch_spec(old.spec, reset | spec.model_dump(exclude_unset=True))
        except Invalid as error:
            raise Invalid(f"Job {spec.name}, with what its worker's code sets: {error}") from None
    if old and not old.spec.enabled:
        spec = spec.model_copy(update={"enabled": False})
    return spec.with_parents(map(_id_or_name, spec.parents))


def _id_or_name(parent: int | str) -> int | str:
    numbered = BY_ID.fullmatch(str(parent))
    return int(numbered[1]) if numbered else parent


def _describe(parents: _Parents, new: Saved, script: tuple[Any, Any] | None) -> JobChange:
    app, name = new.spec.full_name
    changes = dict(new.changes)
    for field in changes.keys() & PARENT_FIELDS:
        was, now = changes[field]
        changes[field] = parents.references(app, was), parents.references(app, now)
    if new.created:
        given = parents.entry(new.spec).items()
        changes = {field: (None, value) for field, value in given if field not in ("app", "name")}
    if script:
        changes["script"] = script
    return JobChange(app, name, "create" if new.created else "update", changes)
