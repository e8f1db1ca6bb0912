"""Writing job definitions, any number in one transaction.

Editors take turns across the cluster, which settles races over names and the graph of parents.
Each also locks the jobs it changes, so a fire falls cleanly before an edit or after it.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec import json
from sqlalchemy import Connection, delete, select

from jobroll_admin.access import audit
from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.database import take_lock
from jobroll_admin.db.sets import among, insert_rows, update_rows, upsert
from jobroll_admin.db.tables.jobs import job_parents, job_waits, jobs, pools
from jobroll_admin.db.tables.runs import failures
from jobroll_admin.errors import Conflict, Invalid
from jobroll_admin.model.records import LockedJob
from jobroll_admin.model.spec import (
    PARENT_FIELDS,
    SCHEDULE_FIELDS,
    SCHEDULE_KINDS,
    FullName,
    JobSpec,
    differences,
    patch_spec,
)
from jobroll_admin.phrases import Phrase, _
from jobroll_admin.registry.members import ensure_apps
from jobroll_admin.runs.fires import plan_all
from jobroll_admin.runs.outcomes import complete
from jobroll_admin.runs.unit_of_work import RulesCache, UnitOfWork
from jobroll_admin.services.jobs.due_times import advance, first_times, set_left_code
from jobroll_admin.services.jobs.parents import check_graph, ids_by_name, with_parent_ids
from jobroll_admin.services.jobs.queries import Job, load_jobs
from jobroll_admin.text import clean_app_name

T = TypeVar("T")

# The columns that repeat parts of the definition.
REPEATED = (
    "app",
    "name",
    "handler",
    "enabled",
    "retention_days",
    "expect_success_within",
    "expect_start_within",
    "pool",
    "task",
)
NEW_JOB = {"version": 1, "deleted": 0, "last_due": 0, "queued": 0, "turn": 0}


@dataclass(frozen=True)
class Saved:
    id: int
    spec: JobSpec
    """As stored: with its parents as ids, and a time zone unless it inherits one."""
    created: bool
    changes: dict[str, tuple[Any, Any]]


def edit_jobs(
    ctx: Context, who: Principal, work: Callable[["Editor"], T], *, dry_run: bool = False
) -> T:
    """All of `work` takes effect, or none of it. A dry run does everything but commit."""

    def transact(conn: Connection) -> T:
        take_lock(conn, "jobs")
        result = work(Editor(conn, ctx, who))
        if dry_run:
            conn.rollback()
        return result

    result = ctx.db.write(transact)
    ctx.runs.wake_dispatcher()
    return result


class Editor:
    """Checks that `who` may see what it reads and edit what it writes."""

    def __init__(self, conn: Connection, ctx: Context, who: Principal) -> None:
        self.conn = conn
        self.ctx = ctx
        self.who = who

    def get(self, ids: Sequence[int]) -> list[Job]:
        found = {job.id: job for job in load_jobs(self.conn, among(jobs.c.id, ids))}
        for id in ids:
            self.who.require_on(
                "viewer", found[id].spec.app if id in found else None, _("job %(id)s", id=id)
            )
        return [found[id] for id in dict.fromkeys(ids)]

    def find(self, names: Collection[FullName]) -> dict[FullName, Job]:
        ids = list(ids_by_name(self.conn, self.who, names).values())
        return {job.spec.full_name: job for job in load_jobs(self.conn, among(jobs.c.id, ids))}

    def save(
        self, edits: Sequence[tuple[Job | None, JobSpec]], kept_ids: Sequence[int] = ()
    ) -> list[Saved]:
        """Each edit is a job as it stands, or None to create one, and what it should become.

        An import gives `kept_ids`, one for each new job, having moved the sequence past them.
        """
        for job, spec in edits:
            self._authorize(job, spec)
            if not job or job.spec.app != spec.app:
                clean_app_name(spec.app, "app")
        self._check_names(edits)
        self._check_pools([spec for _job, spec in edits if spec.pool])
        now, zone = self.ctx.db.now(), self.ctx.settings.timezone
        specs = [with_zone(spec, zone) for _, spec in edits]
        olds = [job for job, _ in edits]
        ensure_apps(self.conn, now, {spec.app for spec in specs})
        new = [spec for job, spec in zip(olds, specs, strict=True) if not job]
        new_ids = iter(self._insert(new, now, kept_ids))
        ids = [job.id if job else next(new_ids) for job in olds]
        specs = with_parent_ids(self.conn, self.who, list(zip(ids, olds, specs, strict=True)))
        saved = [
            Saved(id, spec, not job, differences(job.spec, spec) if job else {})
            for id, job, spec in zip(ids, olds, specs, strict=True)
        ]
        self._update([each for each in saved if each.changes], now)
        self._link(saved, now)
        audit.record(
            self.conn,
            now,
            self.who,
            map(_audit_action, (s for s in saved if s.created or s.changes)),
        )
        return saved

    def delete(self, deleted: Sequence[Job]) -> None:
        """Their runs stay until they are pruned, and those that are running go on to their end."""
        ids = [job.id for job in deleted]
        for job in deleted:
            self.who.require("editor", job.spec.app)
        links = select(job_parents).where(among(job_parents.c.parent_id, ids))
        for parent, child in self.conn.execute(links):
            if child not in ids:
                raise Conflict(
                    _(
                        "%(child)s runs after %(parent)s. Change or delete it first.",
                        child=self._name(child),
                        parent=self._name(parent),
                    )
                )
        now = self._advance(dict.fromkeys(ids))
        self.conn.execute(delete(failures).where(among(failures.c.job_id, ids)))
        rows = [(job.id, job.id, False, None, None) for job in deleted]
        columns = ["deleted", "enabled", "failing_run", "expect_success_within"]
        update_rows(self.conn, jobs, columns, rows)
        self._unlink(ids)
        self._mark_mapped_over([job.spec.map_over for job in deleted])
        actions = [audit.Action("job.delete", j.spec.name, j.spec.app, j.id) for j in deleted]
        audit.record(self.conn, now, self.who, actions)

    def set_left_code(self, changed: Sequence[Job], left: bool) -> None:
        """Stop or restart their schedules. Unlike a pause, this skips no run that is waiting."""
        self._set_left_code(changed, left, "job.left_code" if left else "job.back_in_code")

    def adopt(self, adopted: Sequence[Job]) -> None:
        """Turn jobs that have left the code into ones that people manage, and fire them again."""
        for job in adopted:
            self.who.require("editor", job.spec.app)
            if not job.left_code:
                raise Conflict(_("%(name)s has not left the code of a worker.", name=job.spec.name))
        self._set_left_code(adopted, False, "job.adopt")
        rows = [(job.id, None, None) for job in adopted]
        update_rows(self.conn, jobs, ["code_fields", "code_origin"], rows)

    def _set_left_code(self, changed: Sequence[Job], left: bool, action: str) -> None:
        if not changed:
            return
        with self._new_versions([job.id for job in changed]) as (work, locked_jobs):
            for job in locked_jobs:
                set_left_code(work, job, left)
        update_rows(self.conn, jobs, ["left_code"], [(job.id, left) for job in changed])
        actions = [audit.Action(action, j.spec.name, j.spec.app, j.id) for j in changed]
        audit.record(self.conn, work.now, self.who, actions)

    def _name(self, job_id: int) -> str | Phrase:
        visible = select(jobs.c.name).where(jobs.c.id == job_id, self.who.sees(jobs.c.app))
        name: str | None = self.conn.scalar(visible)
        return name or _("job %(id)s", id=job_id)

    def _authorize(self, job: Job | None, spec: JobSpec) -> None:
        changed = differences(job.spec, spec).keys() if job else None
        self.who.require("operator" if changed == {"enabled"} else "editor", spec.app)
        if job and job.spec.app != spec.app:
            self.who.require("editor", job.spec.app)
            if job.script_id:
                self.who.require_admin()

    def _check_names(self, edits: Sequence[tuple[Job | None, JobSpec]]) -> None:
        taken = ids_by_name(self.conn, self.who, [spec.full_name for _, spec in edits])
        seen = set()
        for job, spec in edits:
            name = spec.full_name
            if name in seen:
                raise Invalid(f"name: the job {spec.name} of the app {spec.app} is given twice.")
            if name in taken and (job is None or job.id != taken[name]):
                raise Conflict(
                    _(
                        "%(field)s: the app %(app)s already has a job named %(name)s.",
                        field="name",
                        app=spec.app,
                        name=spec.name,
                    )
                )
            seen.add(name)

    def _check_pools(self, specs: Sequence[JobSpec]) -> None:
        if not specs:
            return
        of_apps = among(pools.c.app, {spec.app for spec in specs})
        known = set(map(tuple, self.conn.execute(select(pools.c.app, pools.c.name).where(of_apps))))
        for spec in specs:
            if (spec.app, spec.pool) not in known:
                raise Invalid(
                    _(
                        "%(field)s: the app %(app)s has no pool %(pool)s. Create it first.",
                        field="pool",
                        app=spec.app,
                        pool=spec.pool,
                    )
                )

    def _insert(self, specs: Sequence[JobSpec], now: int, ids: Sequence[int]) -> Sequence[int]:
        columns = ["spec", *REPEATED, "created_at", "updated_at", "next_at", "wake_at", *NEW_JOB]
        rows = [
            (*_definition(spec), now, now, *first_times(spec, now), *NEW_JOB.values())
            for spec in specs
        ]
        if not ids:
            return insert_rows(self.conn, jobs, columns, rows)
        rows = [(id, *row) for id, row in zip(ids, rows, strict=True)]
        insert_rows(self.conn, jobs, ["id", *columns], rows)
        return ids

    def _update(self, changed: Sequence[Saved], now: int) -> None:
        specs = {each.id: each.spec for each in changed}
        self._advance(specs)
        stored = self.conn.execute(select(jobs.c.id, jobs.c.spec).where(among(jobs.c.id, specs)))
        rows = [(id, *_definition(specs[id], over=old), now) for id, old in stored]
        update_rows(self.conn, jobs, ["spec", *REPEATED, "updated_at"], rows)
        moved = [(each.id, True) for each in changed if "app" in each.changes]
        update_rows(self.conn, jobs, ["moved"], moved)

    def _link(self, saved: Sequence[Saved], now: int) -> None:
        new_children = [each for each in saved if each.created and each.spec.parents]
        moved = [each for each in saved if each.changes.keys() & PARENT_FIELDS]
        # A new job was inserted before its parents' names had been turned into ids.
        specs = [(each.id, each.spec.model_dump_json()) for each in new_children]
        update_rows(self.conn, jobs, ["spec"], specs)
        self._unlink([each.id for each in moved])
        linked = new_children + moved
        links = [{"parent_id": p, "job_id": s.id} for s in linked for p in s.spec.parents]
        upsert(self.conn, job_parents, links)
        old = [each.changes["map_over"][0] for each in moved if "map_over" in each.changes]
        self._mark_mapped_over([*old, *(each.spec.map_over for each in linked)])
        retimed = [each for each in saved if each.changes.keys() & SCHEDULE_FIELDS]
        if touched := {each.id for each in linked + retimed}:
            check_graph(self.conn, self.who, now, touched)

    def _mark_mapped_over(self, parents: Sequence[Any]) -> None:
        """Note on each of these jobs whether any child now maps over it."""
        if ids := {id for id in parents if id}:
            links = select(job_parents.c.job_id).where(among(job_parents.c.parent_id, ids))
            mapped = {job.spec.map_over for job in load_jobs(self.conn, jobs.c.id.in_(links))}
            rows = [(id, id in mapped or None) for id in ids]
            update_rows(self.conn, jobs, ["mapped_over"], rows)

    def _unlink(self, ids: list[int]) -> None:
        for table in (job_parents, job_waits) if ids else ():
            self.conn.execute(delete(table).where(among(table.c.job_id, ids)))

    def _advance(self, specs: Mapping[int, JobSpec | None]) -> int:
        """Move jobs on to their next versions, where None is deleted. Returns the time."""
        with self._new_versions(specs) as (work, locked_jobs):
            for locked in locked_jobs:
                advance(work, locked, specs[locked.id])
        return work.now

    @contextmanager
    def _new_versions(self, ids: Collection[int]) -> Iterator[tuple[UnitOfWork, list[LockedJob]]]:
        """Lock jobs for a change of their rules, once what was due by the old ones is recorded."""
        # The shared cache must never learn a version that may yet be rolled back.
        work = UnitOfWork(self.conn, self.ctx.db, RulesCache())
        locked_jobs = list(work.lock(ids))
        for job in locked_jobs:
            plan_all(work, job)
            job.version += 1
            job.wake(work.now)
        yield work, locked_jobs
        complete(work)


def with_zone(spec: JobSpec, default: str) -> JobSpec:
    if spec.timezone or spec.inherits_zone:
        return spec
    return spec.model_copy(update={"timezone": default})


def _definition(spec: JobSpec, over: str = "{}") -> tuple[Any, ...]:
    """Written `over` the stored one, it keeps any field that only a newer node knows."""
    fields = json.decode(over) | spec.model_dump(mode="json")
    return json.encode(fields).decode(), *(getattr(spec, name) for name in REPEATED)


def _audit_action(saved: Saved) -> audit.Action:
    action = "job.create" if saved.created else "job.edit"
    if saved.changes.keys() == {"enabled"}:
        action = "job.resume" if saved.spec.enabled else "job.pause"
    return audit.Action(action, saved.spec.name, saved.spec.app, saved.id, saved.changes)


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
        [saved] = editor.save([(job, patch_spec(job.spec, fields, ctx.settings.timezone))])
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


def adopt_jobs(ctx: Context, who: Principal, job_ids: Sequence[int]) -> list[Job]:
    def adopt(editor: Editor) -> list[Job]:
        editor.adopt(editor.get(job_ids))
        return editor.get(job_ids)

    return edit_jobs(ctx, who, adopt)


def respect_code(editor: Editor, job: Job, changed: Collection[str]) -> None:
    """After a person's edit: refuse a change that the next deploy would silently undo.

    Whoever changes when a job fires after it has left the code means it to fire, and so adopts it.
    """
    if owned := [name for name in job.locked_fields if name in changed]:
        raise Conflict(
            _(
                "%(field)s of %(name)s is set in its worker's code. Change it there.",
                field=owned[0],
                name=job.spec.name,
            )
        )
    if job.left_code and any(name in changed for name in (*SCHEDULE_KINDS, *PARENT_FIELDS)):
        editor.adopt([job])
