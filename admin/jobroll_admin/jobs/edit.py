"""What people do to jobs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.errors import Conflict
from jobroll_admin.jobs.editor import Editor, edit_jobs
from jobroll_admin.jobs.queries import Job
from jobroll_admin.jobs.spec import JobSpec, patch_spec


def create_jobs(ctx: Context, who: Principal, specs: Sequence[JobSpec]) -> list[int]:
    saved = edit_jobs(ctx, who, lambda editor: editor.save([(None, spec) for spec in specs]))
    return [each.id for each in saved]


def patch_job(
    ctx: Context, who: Principal, job_id: int, fields: Mapping[str, Any], version: int | None = None
) -> Job:
    """Change only these fields. With `version`, refuse if anyone has edited the job since."""

    def patch(editor: Editor) -> Job:
        [job] = editor.get([job_id])
        who.require("editor", job.spec.app)
        if version not in (None, job.version):
            raise Conflict(
                f"version: someone has changed this job since version {version}. "
                f"Read version {job.version} and make your change again."
            )
        [saved] = editor.save([(job, patch_spec(job.spec, fields))])
        respect_code(editor, job, saved.changes)
        return editor.get([job_id])[0]

    return edit_jobs(ctx, who, patch)


def set_enabled(ctx: Context, who: Principal, job_ids: Sequence[int], enabled: bool) -> list[Job]:
    """Pause or resume. Resuming never catches up."""

    def switch(editor: Editor) -> list[Job]:
        found = editor.get(job_ids)
        for job in found:
            who.require("operator", job.spec.app)
        other = [job for job in found if job.spec.enabled != enabled]
        editor.save([(job, job.spec.model_copy(update={"enabled": enabled})) for job in other])
        return editor.get(job_ids)

    return edit_jobs(ctx, who, switch)


def delete_jobs(ctx: Context, who: Principal, job_ids: Sequence[int]) -> None:
    edit_jobs(ctx, who, lambda editor: editor.delete(editor.get(job_ids)))


def respect_code(editor: Editor, job: Job, changed: Collection[str]) -> None:
    """Refuse a change that the next deploy would silently undo."""
    owned = [name for name in job.code_fields if name in changed]
    if owned and not job.left_code(editor.ctx.mirror.current(editor.conn)):
        raise Conflict(
            f"{owned[0]} of {job.spec.name} is set in its worker's code. Change it there."
        )
