"""How long a database of release 0.1.0 takes to migrate."""

import asyncio
import time

from alembic import command
from sqlalchemy import URL, MetaData, String, cast, insert, literal, select

from bench.jobroll import Jobroll
from bench.options import Figures, Options
from bench.past import ROUNDS
from bench.timing import seconds_for
from jobroll_admin.db.connect import open_engine, parse_url
from jobroll_admin.db.migrate import alembic_config, migrate
from jobroll_admin.model.spec import parse_spec

_JOBS_FOR_EACH_SIZE = 5


async def upgrade(admin: Jobroll, options: Options) -> Figures:
    await admin.stop_node()
    url, job_count = (
        parse_url(admin.env["JOBROLL_DATABASE_URL"]),
        options.size * _JOBS_FOR_EACH_SIZE,
    )
    await asyncio.to_thread(_write_old_database, url, job_count)
    seconds = await seconds_for(asyncio.to_thread(migrate, url))
    await admin.add_node()
    await admin.api.call("GET", f"/runs/{job_count * ROUNDS}")
    return {f"upgrade from 0.1.0 with {job_count * ROUNDS:,} runs, s": seconds}


def _write_old_database(url: URL, job_count: int) -> None:
    """A tenth of the runs are the retries of others, which makes their fires costlier to find."""
    engine, current, old = open_engine(url, unlimited=True), MetaData(), MetaData()
    with engine.connect() as conn:
        current.reflect(conn)
        current.drop_all(conn)
        command.upgrade(alembic_config(conn), "0001")
        old.reflect(conn)
        jobs, runs = old.tables["jobs"], old.tables["runs"]
        job = {"app": "old", "handler": "work", "enabled": False}
        spec = parse_spec(job | {"name": "job", "timezone": "UTC"}).model_dump_json()
        zeros = {c.name: 0 for c in jobs.c if not (c.nullable or c.primary_key)}
        rows = [zeros | job | {"name": str(n), "spec": spec} for n in range(job_count)]
        conn.execute(insert(jobs), rows)
        start = int(time.time() * 1000) - ROUNDS * job_count
        for number in range(ROUNDS):
            is_retry = number % 10 == 9
            at = literal(start + (number - is_retry) * job_count) + jobs.c.id
            varying = {"job_id": jobs.c.id, "fire_key": cast(at, String)}
            varying |= dict.fromkeys(["scheduled_at", "created_at", "due_at", "finished_at"], at)
            fixed = {"app": "old", "triggered_by": "schedule", "params": "", "shard": 0}
            fixed |= {"shard_total": 1, "attempt": 1 + is_retry, "count": 1, "claim": 0}
            fixed |= {"state": "succeeded", "message": "Done.", "unconfirmed": False}
            values = select(*varying.values(), *map(literal, fixed.values()))
            conn.execute(insert(runs).from_select([*varying, *fixed], values))
            conn.commit()
    engine.dispose()
