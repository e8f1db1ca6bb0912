"""Script jobs: source that the admin stores and sends with each run, and its earlier versions.

A script is code that runs on every executor of its app, so only administrators read or write one.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, select, update

from jobroll_admin.access import audit
from jobroll_admin.access.principal import Principal
from jobroll_admin.context import Context
from jobroll_admin.db.sets import among, insert_rows, update_rows
from jobroll_admin.db.tables.jobs import jobs, scripts
from jobroll_admin.errors import Conflict, Invalid, NotFound
from jobroll_admin.model.spec import JobSpec, require_storable
from jobroll_admin.phrases import _
from jobroll_admin.services.jobs.editor import Editor, edit_jobs
from jobroll_admin.services.jobs.queries import Job
from jobroll_admin.text import NAME_LIMIT, storable

# The names are those on the wire.
LANGUAGES = {
    "GLUE_SHELL": "Shell",
    "GLUE_PYTHON": "Python",
    "GLUE_PYTHON2": "Python 2",
    "GLUE_NODEJS": "Node.js",
    "GLUE_PHP": "PHP",
    "GLUE_POWERSHELL": "PowerShell",
    "GLUE_GROOVY": "Groovy",
}
# What stands in the handler field of a job that was created as a script.
HANDLER = "script"
# Small enough that a batch of runs, each with its script, stays within an executor's body limit.
SOURCE_LIMIT = 200_000
HISTORY_SHOWN = 100


class Script(NamedTuple):
    language: str
    source: str
    remark: str = ""


class Version(Struct):
    id: int
    job_id: int
    language: str
    remark: str
    author: str
    created_at: int


VERSIONS = select(*(scripts.c[name] for name in Version.__struct_fields__))
SCRIPTS = select(*(scripts.c[name] for name in Script._fields))


def clean_script(
    language: str, source: str, remark: str = "", *, may_be_blank: bool = False
) -> Script:
    if language not in LANGUAGES:
        raise Invalid(f"language must be one of {', '.join(LANGUAGES)}; got {language!r:.50}.")
    # Browsers send CRLF, and to a shell the CR is part of the command.
    source = source.removeprefix("\ufeff").replace("\r\n", "\n")
    if not (source.strip() or may_be_blank):
        raise Invalid(_("%(field)s must not be blank.", field="source"))
    if (size := len(source.encode(errors="replace"))) > SOURCE_LIMIT:
        raise Invalid(
            _(
                "%(field)s must be at most %(limit)s bytes; got %(n)s.",
                field="source",
                limit=SOURCE_LIMIT,
                n=size,
            )
        )
    return Script(
        language, require_storable(source, "source"), storable(remark.strip(), NAME_LIMIT)
    )


def create_script_job(ctx: Context, who: Principal, spec: JobSpec, script: Script) -> int:
    """In one transaction, so that it never fires without its script."""

    def create(editor: Editor) -> int:
        [saved] = editor.save([(None, spec)])
        add_versions(editor, [(saved.id, clean_script(*script))])
        return saved.id

    return edit_jobs(ctx, who, create)


def save_script(
    ctx: Context, who: Principal, job_id: int, script: Script, *, replaces: int | None = None
) -> None:
    """From now on the job runs this. With `replaces`, refuse if that is no longer its version."""
    who.require_admin()
    script = clean_script(*script)

    def save(editor: Editor) -> None:
        [job] = editor.get([job_id])
        if replaces not in (None, job.script_id or 0):
            raise Conflict(_("Someone else has saved this script since you opened it."))
        add_versions(editor, [(job_id, script)])

    edit_jobs(ctx, who, save)


def add_versions(editor: Editor, versions: Sequence[tuple[int, Script]]) -> None:
    """Clean scripts with the ids of their jobs, oldest first. Each job's last becomes current."""
    conn, who = editor.conn, editor.who
    who.require_admin()
    found = editor.get([job_id for job_id, _ in versions])
    if declared := next((job.spec.name for job in found if job.code_fields), None):
        raise Conflict(
            _("%(name)s is declared in a worker's code, so it has no script.", name=declared)
        )
    current = load_versions(conn, [job.script_id for job in found if job.script_id])
    # Executors keep a script for as long as its time is the same.
    now = max([editor.ctx.db.now(), *(version.created_at + 1 for version in current.values())])
    columns = ["job_id", *Script._fields, "author", "created_at"]
    rows = [(job_id, *script, who.name, now) for job_id, script in versions]
    ids = insert_rows(conn, scripts, columns, rows)
    newest = {job_id: id for (job_id, _), id in zip(versions, ids, strict=True)}
    # Every transaction that changes runs locks its jobs in id order.
    changed = among(jobs.c.id, list(newest))
    conn.execute(select(jobs.c.id).where(changed).order_by(jobs.c.id).with_for_update())
    update_rows(conn, jobs, ["script_id"], list(newest.items()))
    conn.execute(update(jobs).where(changed).values(version=jobs.c.version + 1, updated_at=now))
    actions = [audit.Action("job.script", job.spec.name, job.spec.app, job.id) for job in found]
    audit.record(conn, now, who, actions)


def list_versions(ctx: Context, who: Principal, job_id: int) -> list[Version]:
    """Newest first."""
    who.require_admin()
    query = VERSIONS.where(scripts.c.job_id == job_id).order_by(scripts.c.id.desc())
    with ctx.db.read() as conn:
        return [Version(*row) for row in conn.execute(query.limit(HISTORY_SHOWN))]


def version_at(ctx: Context, job: Job, moment: int) -> Version | None:
    """The version that a run got if it started at this moment. It holds no source."""
    query = VERSIONS.where(scripts.c.job_id == job.id, scripts.c.created_at <= moment)
    with ctx.db.read() as conn:
        row = conn.execute(query.order_by(scripts.c.id.desc()).limit(1)).first()
    return Version(*row) if row else None


def get_script(ctx: Context, who: Principal, job_id: int, version_id: int) -> Script:
    who.require_admin()
    query = SCRIPTS.where(scripts.c.id == version_id, scripts.c.job_id == job_id)
    with ctx.db.read() as conn:
        if (row := conn.execute(query).first()) is None:
            raise NotFound(_("This script has no version %(id)s.", id=version_id))
    return Script(*row)


def current_scripts(conn: Connection, found: Iterable[Job]) -> dict[int, Script]:
    """By job id. The caller must show sources only to administrators."""
    current = among(scripts.c.id, [job.script_id for job in found if job.script_id])
    rows = conn.execute(SCRIPTS.add_columns(scripts.c.job_id).where(current))
    return {job_id: Script(*script) for *script, job_id in rows}


def load_versions(conn: Connection, ids: Collection[int]) -> dict[int, Version]:
    return {row.id: Version(*row) for row in conn.execute(VERSIONS.where(among(scripts.c.id, ids)))}
