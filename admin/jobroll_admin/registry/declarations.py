"""What each worker has said about the jobs in its code, kept for as long as it may be live."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b

from msgspec import json
from sqlalchemy import ColumnElement, Connection, exists, select

from jobroll_admin.db.sets import upsert
from jobroll_admin.db.tables.registry import declarations, departures, job_registry
from jobroll_admin.errors import Unavailable
from jobroll_admin.model.declared import DeclaredJob, read_declared
from jobroll_admin.model.limits import YEAR_SECONDS
from jobroll_admin.registry.members import Member
from jobroll_admin.registry.mirror import AppMembers
from jobroll_admin.text import clean_name
from jobroll_executor.wire import Declaration

LONGEST_AGE_SECONDS = 10 * YEAR_SECONDS


@dataclass
class Code:
    """One version of one program's jobs. Any number of workers may be running it."""

    digest: str
    program: str
    """Empty for a 0.1.0 worker, which does not say."""
    started_at: int
    """When the youngest of its workers started."""
    jobs: Sequence[DeclaredJob]
    handlers: set[str] = field(default_factory=set)


def read(declaration: Declaration, now: int) -> Code:
    program = declaration.program and clean_name(declaration.program, "program")
    content = json.encode((program, declaration.jobs), order="sorted")
    age = round(min(max(declaration.age, 0), LONGEST_AGE_SECONDS) * 1000)
    digest = blake2b(content, digest_size=16).hexdigest()
    return Code(digest, program, now - age, read_declared(declaration.jobs))


def store(conn: Connection, declaration: Declaration, code: Code, members: AppMembers) -> None:
    if sender := _find_sender(conn, declaration, code, members):
        row = {
            "app": sender.app,
            "address": sender.address,
            "boot": sender.details.boot,
            "program": code.program,
            "started_at": code.started_at,
            "digest": code.digest,
            "jobs": json.encode(declaration.jobs).decode(),
        }
        upsert(conn, declarations, [row], replace=["program", "started_at", "digest", "jobs"])


def load_live(conn: Connection, app: str, members: AppMembers, new: Code | None) -> list[Code]:
    """The code of the app's live workers, youngest first. `new` counts even if it is not stored."""
    live = {member.details.boot: member.details for member in members.in_order}
    codes = {new.digest: new} if new else {}
    columns, of_app = declarations.c, declarations.c.app == app
    query = select(columns.boot, columns.digest, columns.program, columns.started_at).where(of_app)
    for boot, digest, program, started_at in conn.execute(query).all():
        if boot not in live:
            continue
        if digest not in codes:
            text = conn.scalar(select(columns.jobs).where(of_app, columns.boot == boot))
            if text is None:  # Its worker has left, and the row was pruned a moment ago.
                continue
            codes[digest] = Code(digest, program, started_at, read_declared(json.decode(text)))
        code = codes[digest]
        code.started_at = max(code.started_at, started_at)
        code.handlers.update(live[boot].handlers or ())
    return sorted(codes.values(), key=lambda code: (code.started_at, code is new), reverse=True)


def unused_declarations() -> ColumnElement[bool]:
    """Those whose worker is gone for good. One whose lease ended may yet resume its heartbeats."""
    own, registry, gone = declarations.c, job_registry.c, departures.c
    is_live = exists().where(
        registry.registry_key == own.app,
        registry.registry_value == own.address,
        registry.details.contains(own.boot),
    )
    may_return = exists().where(
        gone.app == own.app,
        gone.address == own.address,
        gone.boot == own.boot,
        gone.reason != "left",
    )
    return ~is_live & ~may_return


def _find_sender(
    conn: Connection, declaration: Declaration, code: Code, members: AppMembers
) -> Member | None:
    workers = [member for member in members.in_order if member.details.boot]
    if declaration.boot:
        for worker in workers:
            if worker.details.boot == declaration.boot:
                return worker
        # A worker that has gone is not stored: no departure would come to undo its code.
        raise Unavailable("This worker must register before it declares its jobs.")
    # A 0.1.0 worker sends no boot here, but its heartbeat has just named the same jobs.
    names = tuple(sorted(job.name for job in code.jobs))
    known = set(
        conn.scalars(select(declarations.c.boot).where(declarations.c.app == declaration.app))
    )
    alike = (w for w in workers if w.details.jobs == names and w.details.boot not in known)
    return max(alike, key=lambda worker: worker.joined_at, default=None)
