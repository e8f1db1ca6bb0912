"""Writing what was planned, and resuming the jobs afterwards.

Each batch of jobs is one transaction, so running it again finishes an import that was cut short.
"""

from collections.abc import Iterator, Sequence
from functools import partial

from sqlalchemy import select, update

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sequences import start_ids_at
from jobroll_admin.db.sets import among, upsert
from jobroll_admin.db.tables.jobs import job_parents, jobs
from jobroll_admin.db.tables.registry import apps
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.db.tables.xxl import imported_jobs
from jobroll_admin.services.accounts.users import import_user
from jobroll_admin.services.alerts.channels import ensure_email_channels
from jobroll_admin.services.jobs.editor import Editor, edit_jobs
from jobroll_admin.services.jobs.scripts import add_versions
from jobroll_admin.xxl.migration.groups import write_groups
from jobroll_admin.xxl.migration.jobs import NewJob
from jobroll_admin.xxl.migration.plan import TO_RESUME, Plan

BATCH = 500
# XXL-JOB goes on giving out ids until it is switched off, so ours start at least this far ahead.
# Its Java executors resend an undelivered result for ever, and none must land on a run of ours.
APP_GAP, JOB_GAP, RUN_GAP = 100, 1000, 100_000_000


def apply_plan(ctx: Context, who: Principal, plan: Plan) -> Iterator[int]:
    """Yields how many jobs or users each step has written."""
    source = plan.source
    for table, theirs, gap in (
        (apps, source.next_group_id, APP_GAP),
        (jobs, source.next_job_id, JOB_GAP),
        (runs, source.next_run_id, RUN_GAP),
    ):
        ctx.db.write(partial(start_ids_at, table=table, first=(theirs // gap + 2) * gap))
    write_groups(ctx, who, plan.groups)
    for start in range(0, len(plan.jobs), BATCH):
        batch = plan.jobs[start : start + BATCH]
        edit_jobs(ctx, who, partial(_write_jobs, batch))
        yield len(batch)
    for user in plan.users:
        import_user(ctx, who, *user)
        yield 1


def resume_imported(ctx: Context, who: Principal, app: str | None = None) -> int:
    """Resume, once, the jobs that were running in XXL-JOB. Returns how many there were."""
    who.require_admin()
    waiting = TO_RESUME if app is None else TO_RESUME.where(jobs.c.app == app)

    def resume(editor: Editor) -> int:
        # Children go first, or one could miss the first success of its parent.
        query = waiting.order_by(jobs.c.id.in_(select(job_parents.c.job_id)).desc()).limit(BATCH)
        ids = editor.conn.scalars(query).all()
        editor.save([(j, j.spec.model_copy(update={"enabled": True})) for j in editor.get(ids)])
        done = among(imported_jobs.c.job_id, ids)
        editor.conn.execute(update(imported_jobs).where(done).values(to_resume=False))
        return len(ids)

    return sum(iter(lambda: edit_jobs(ctx, who, resume), 0))


def _write_jobs(batch: Sequence[NewJob], editor: Editor) -> None:
    emails = ",".join({name for job in batch for name in job.spec.notify})
    ensure_email_channels(editor.conn, editor.ctx.db.now(), editor.who, emails)
    editor.save([(None, job.spec) for job in batch], [job.id for job in batch])
    add_versions(editor, [(job.id, script) for job in batch for script in job.scripts])
    records = [
        {"job_id": job.id, "origin": job.origin, "digest": job.digest, "to_resume": job.to_resume}
        for job in batch
    ]
    upsert(editor.conn, imported_jobs, records)
