"""Keeps the jobs that are declared in code as the live workers' code has them.

- The code owns the fields that it names, and people own the rest.
- Where live workers disagree about a job, the youngest holds. Each worker's declaration is stored,
  so that the next youngest holds once that one has gone.
- A job has left the code when a live worker of the program that declared it omits it, and no live
  worker declares it. Workers being away changes nothing.
- A module on another host or in another folder is the same program only if it has one of that
  program's jobs or their handlers. Two services may well both be called `main`.
- Only a worker's start creates jobs, so one that was deleted does not return before then.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec import json, structs

from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import update_rows
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.errors import Invalid, Refusal
from jobroll_admin.model.declared import DeclaredJob
from jobroll_admin.model.spec import (
    PARENT_FIELDS,
    JobSpec,
    convert_parents,
    parse_pool,
    parse_spec,
    patch_spec,
)
from jobroll_admin.registry import declarations
from jobroll_admin.registry.declarations import Code
from jobroll_admin.registry.mirror import AppMembers
from jobroll_admin.services.jobs.editor import Editor, edit_jobs
from jobroll_admin.services.jobs.parents import UnknownParent
from jobroll_admin.services.jobs.pools import declare_pools
from jobroll_admin.services.jobs.queries import CodeOrigin, Job, load_jobs
from jobroll_executor.wire import Declaration

T = TypeVar("T")

FOLLOW_SECONDS = 1

log = logging.getLogger(__name__)


def declare_jobs(ctx: Context, declaration: Declaration) -> None:
    """Take in the jobs of a worker that has just started: all of them, or none."""
    app, now = declaration.app, ctx.db.now()
    sent = declarations.read(declaration, now)
    for declared in sent.jobs:
        _spec(app, declared.fields, None)
    pools = [parse_pool({**structs.asdict(pool), "app": app}) for pool in declaration.pools]

    def declare(editor: Editor) -> None:
        declare_pools(editor, pools)
        program = _known_program(editor, declaration, sent)
        code = declarations.read(structs.replace(declaration, program=program), now)
        declarations.store(editor.conn, declaration, code, _members(editor, app))
        app_jobs = _AppJobs(editor, app, code)
        app_jobs.save([match for match in app_jobs.matches if match.code.digest == code.digest])
        app_jobs.mark_omitted()

    try:
        _edit(ctx, app, declare)
    except UnknownParent as error:
        raise Invalid(
            f"{error} Code can name only jobs of its own app, and a handler is a job only if its "
            "decorator has a job field, such as description=."
        ) from None


class CodeFollower:
    """The chore that brings an app's jobs up to date whenever its workers come or go."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._followed: dict[str, AppMembers] = {}

    def run_once(self) -> float:
        apps = self._ctx.mirror.current().apps
        self._followed = {app: old for app, old in self._followed.items() if old is apps.get(app)}
        for app, members in apps.items():
            if members.has_native and app not in self._followed:
                self._follow(app)
                self._followed[app] = members
        return FOLLOW_SECONDS

    def _follow(self, app: str) -> None:
        def find_outdated(editor: Editor) -> list[str]:
            app_jobs = _AppJobs(editor, app)
            app_jobs.mark_omitted()
            return [match.declared.name for match in app_jobs.matches if match.is_outdated]

        if outdated := _edit(self._ctx, app, find_outdated):
            self._update(app, outdated)

    def _update(self, app: str, names: Sequence[str]) -> None:
        def update(editor: Editor) -> None:
            app_jobs = _AppJobs(editor, app)
            wanted = set(names)
            app_jobs.save(
                [m for m in app_jobs.matches if m.is_outdated and m.declared.name in wanted]
            )

        try:
            _edit(self._ctx, app, update)
        except Refusal as error:
            # A declaration may no longer be valid, as when a parent that it names has been deleted.
            # Halving the list finds that job, and lets the others through.
            if half := len(names) // 2:
                self._update(app, names[:half])
                self._update(app, names[half:])
            else:
                log.warning("Job %s/%s cannot be made as its code says: %s", app, names[0], error)


@dataclass(frozen=True)
class _Match:
    """The declaration that holds for a job, and the stored job if there is one."""

    code: Code
    declared: DeclaredJob
    job: Job | None

    @property
    def owned_fields(self) -> list[str]:
        """`enabled` only says how a new job begins. After that, pausing is up to the operator."""
        return sorted({"app", *self.declared.fields} - {"enabled"})

    @property
    def origin(self) -> CodeOrigin:
        return CodeOrigin(self.code.program, self.code.digest, self.declared.renamed_from)

    @property
    def is_outdated(self) -> bool:
        return bool(self.job and (self.job.left_code or self.job.code_origin != self.origin))


class _AppJobs:
    """One app's stored jobs, matched with what its live workers declare."""

    def __init__(self, editor: Editor, app: str, new: Code | None = None) -> None:
        self._editor, self._app = editor, app
        self._members = _members(editor, app)
        self._codes = declarations.load_live(editor.conn, app, self._members, new)
        names = {(app, name) for code in self._codes for job in code.jobs for name in job.names}
        from_code = _jobs_from_code(editor, app)
        others = editor.find(names - {job.spec.full_name for job in from_code}).values()
        self._stored = {job.spec.name: job for job in [*from_code, *others]}
        self.matches = list(self._match())

    def save(self, matches: Sequence[_Match]) -> None:
        editor = self._editor
        editor.set_left_code([m.job for m in matches if m.job and m.job.left_code], False)
        zone, parents = editor.ctx.settings.timezone, self._renamed_parents()
        edits = [
            (m.job, _spec(self._app, _with_parents(m.declared.fields, parents), m.job, zone))
            for m in matches
        ]
        rows = [
            (saved.id, _as_json(match.owned_fields), _as_json(match.origin))
            for saved, match in zip(editor.save(edits), matches, strict=True)
        ]
        update_rows(editor.conn, jobs, ["code_fields", "code_origin"], rows)

    def mark_omitted(self) -> None:
        """Stop the schedules of the jobs that have left the code."""
        # A heartbeat names a worker's jobs before its declaration arrives, or if that was refused.
        declared = {name for member in self._members.in_order for name in member.details.jobs}
        declared -= {name for match in self.matches for name in match.declared.renamed_from}
        declared |= {match.job.spec.name for match in self.matches if match.job}
        omitted = [
            job
            for name, job in self._stored.items()
            if job.code_fields and not job.left_code and name not in declared
            if any(_is_program_of(job, code) for code in self._codes)
        ]
        self._editor.set_left_code(omitted, True)

    def _match(self) -> Iterator[_Match]:
        """The first declaration to claim a name or a stored job holds. The youngest go first."""
        names: set[str] = set()
        ids: set[int] = set()
        for code in self._codes:
            renamed = self._renamed_by_other_version(code)
            for declared in code.jobs:
                found = (self._stored[name] for name in declared.names if name in self._stored)
                job = next(found, renamed.get(declared.name))
                if declared.name not in names and not (job and job.id in ids):
                    names.update(declared.names)
                    ids.update([job.id] if job else [])
                    yield _Match(code, declared, job)

    def _renamed_by_other_version(self, code: Code) -> dict[str, Job]:
        """By former name. After a rollback, the old code gets these back with their history."""
        own_names = {name for declared in code.jobs for name in declared.names}
        return {
            former: job
            for name, job in self._stored.items()
            if name not in own_names and (not code.program or _is_program_of(job, code))
            for former in job.code_origin.renamed_from
        }

    def _renamed_parents(self) -> dict[str, int]:
        """Old and new code know a renamed job by different names, but its id suits both."""
        known = {
            declared.name: job.id
            for code in self._codes
            for declared in code.jobs
            for former in declared.renamed_from
            if declared.name not in self._stored and (job := self._stored.get(former))
        }
        for match in self.matches:
            if match.job:
                known |= dict.fromkeys(match.declared.renamed_from, match.job.id)
        return known


def _known_program(editor: Editor, declaration: Declaration, code: Code) -> str:
    """The name under which the worker's program has declared jobs before, perhaps elsewhere."""
    module, has_place, _ = code.program.partition("@")
    if not has_place:
        return code.program
    names = {name for declared in code.jobs for name in declared.names}
    workers = (member.details for member in _members(editor, declaration.app).in_order)
    handlers = next((set(w.handlers or ()) for w in workers if w.boot == declaration.boot), set())
    shared = Counter(
        job.code_origin.program
        for job in _jobs_from_code(editor, declaration.app)
        if job.code_origin.program.startswith(f"{module}@")
        if job.spec.handler in handlers or names & {job.spec.name, *job.code_origin.renamed_from}
    )
    return max(shared, key=shared.__getitem__, default=code.program)


def _jobs_from_code(editor: Editor, app: str) -> list[Job]:
    return load_jobs(editor.conn, jobs.c.app == app, jobs.c.code_fields.is_not(None))


def _is_program_of(job: Job, code: Code) -> bool:
    if job.code_origin.program and code.program:
        return job.code_origin.program == code.program
    # A 0.1.0 worker names no program, so having the job's handler stands in for that.
    return job.spec.handler in code.handlers


def _with_parents(fields: Mapping[str, Any], ids: Mapping[str, int]) -> dict[str, Any]:
    given = fields.keys() & PARENT_FIELDS
    return {**fields, **{n: convert_parents(fields[n], lambda p: ids.get(p, p)) for n in given}}


def _spec(app: str, fields: Mapping[str, Any], job: Job | None, default_zone: str = "") -> JobSpec:
    try:
        if job is None:
            return parse_spec({**fields, "app": app})
        if job.script_id:
            raise Invalid("a script job already has this name.")
        # What the code no longer names goes back to its default; a pause is the operator's.
        dropped = dict.fromkeys(job.code_fields)
        changes = {**dropped, **fields, "app": app, "enabled": job.spec.enabled}
        return patch_spec(job.spec, changes, default_zone)
    except Invalid as error:
        raise Invalid(f"Job {fields.get('name')!r}: {error}") from None


def _edit(ctx: Context, app: str, work: Callable[[Editor], T]) -> T:
    return edit_jobs(ctx, Principal("code", grants={app: "editor"}), work)


def _members(editor: Editor, app: str) -> AppMembers:
    return editor.ctx.mirror.current(editor.conn).of(app)


def _as_json(value: object) -> str:
    return json.encode(value).decode()
