"""Jobs declared in a worker's code. The code owns the fields it names, and people own the rest."""

from collections.abc import Mapping
from typing import Any

from msgspec import json

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import update_rows
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.errors import Invalid
from jobroll_admin.model.spec import YEAR_SECONDS, JobSpec, parse_spec, patch_spec
from jobroll_admin.services.jobs.editor import Editor, edit_jobs
from jobroll_admin.services.jobs.queries import Job
from jobroll_executor.wire import Declaration

DECLARED_LIMIT = 1000
LONGEST_AGE_SECONDS = 10 * YEAR_SECONDS


def declare_jobs(ctx: Context, declaration: Declaration) -> None:
    if len(declaration.jobs) > DECLARED_LIMIT:
        raise Invalid(f"A worker may declare at most {DECLARED_LIMIT:,} jobs.")
    app = declaration.app
    declared = [(_spec(ctx, app, None, fields), fields) for fields in declaration.jobs]
    started_at = ctx.db.now() - round(min(max(declaration.age, 0), LONGEST_AGE_SECONDS) * 1000)

    def declare(editor: Editor) -> None:
        stored = editor.find([spec.full_name for spec, _ in declared])
        edits, owned = [], []
        for spec, fields in declared:
            job = stored.get(spec.full_name)
            # A worker that started before the job's last author has older code.
            if job and (job.code_started_at or 0) > started_at:
                continue
            edits.append((job, _spec(ctx, app, job, fields)))
            owned.append(json.encode(sorted({"app", *fields} - {"enabled"})).decode())
        saved = editor.save(edits)
        rows = [(each.id, names, started_at) for each, names in zip(saved, owned, strict=True)]
        update_rows(editor.conn, jobs, ["code_fields", "code_started_at"], rows)

    edit_jobs(ctx, Principal("code", grants={app: "editor"}), declare)


def _spec(ctx: Context, app: str, job: Job | None, fields: Mapping[str, Any]) -> JobSpec:
    try:
        if job is None:
            return parse_spec({**fields, "app": app})
        if job.script_id:
            raise Invalid("a script job already has this name.")
        # What the code no longer names goes back to its default; a pause is the operator's.
        dropped = dict.fromkeys(job.code_fields)
        changes = {**dropped, **fields, "app": app, "enabled": job.spec.enabled}
        return patch_spec(job.spec, changes, ctx.settings.timezone)
    except Invalid as error:
        raise Invalid(f"Job {fields.get('name')!r}: {error}") from None
