"""Runs as the messages that executors receive."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import scripts
from jobroll_admin.model.records import Run
from jobroll_admin.model.rules import Rules
from jobroll_executor.wire import Assignment, Script


def assignments(conn: Connection, work: Collection[tuple[Run, Rules]]) -> list[Assignment]:
    sources: dict[int | None, Script] = {}
    if ids := {rules.script_id for _, rules in work if rules.script_id}:
        query = select(scripts.c.id, scripts.c.language, scripts.c.source, scripts.c.created_at)
        rows = conn.execute(query.where(among(scripts.c.id, ids)))
        sources = {id: Script(*fields) for id, *fields in rows}
    return [
        Assignment(
            id=run.id,
            claim=run.claim,
            job_id=run.job_id,
            handler=rules.handler,
            scheduled_at=run.scheduled_at,
            params=run.params,
            timezone=rules.timezone,
            attempt=run.attempt,
            shard_index=run.shard,
            shard_total=run.shard_total,
            timeout=rules.timeout,
            script=sources.get(rules.script_id),
        )
        for run, rules in work
    ]
