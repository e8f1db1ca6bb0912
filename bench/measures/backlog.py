"""Full workers with work waiting: what that costs, who gets the slots, and how busy they stay."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from bench.jobroll import Jobroll
from bench.measures.fires import fires
from bench.measures.worker import joined
from bench.options import Figures, Options
from bench.output import say
from bench.past import connect, write_backlog
from bench.stubs import new_app

_WORKER = [sys.executable, str(Path(__file__).parent.parent / "workers" / "with_sleeps.py")]
_SLOTS = 8
_EQUAL_JOBS = 25
_SETTLE_SECONDS = 2
_ROWS_WRITTEN = {
    "postgresql": "SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_user_tables",
    "mysql": "SELECT sum(variable_value) FROM information_schema.global_status "
    "WHERE variable_name IN ('HANDLER_WRITE', 'HANDLER_UPDATE', 'HANDLER_DELETE')",
}


class Sleep(NamedTuple):
    job: float
    began: float
    ended: float


async def turns(admin: Jobroll, options: Options) -> Figures:
    app = new_app()
    async with _full_worker(admin, app, 2):
        jobs = await admin.add_jobs(app, [{"every": 1, "params": "0.5"}] * _EQUAL_JOBS)
        await asyncio.sleep(2 * options.seconds)
    runs = Counter(sleep.job for sleep in _sleeps(admin, app))
    label = f"runs of {_EQUAL_JOBS} equal jobs on a full worker"
    return {f"{label}: least": min(runs[id] for id in jobs), f"{label}: most": max(runs.values())}


async def slots(admin: Jobroll, options: Options) -> Figures:
    figures = {}
    for name, fields in (("by default", {}), ("with retry_lost", {"retry_lost": 1})):
        for mode, seconds in (("push", 0.01), ("push", 0.1), ("push", 1), ("pull", 0.1)):
            app = new_app()
            job = {"params": str(seconds), "overlap": "allow", "every": 1, "enabled": False}
            ids = await admin.add_jobs(app, [job | fields] * 4)
            # More than the worker could finish.
            due_times = (options.seconds + 2 * _SETTLE_SECONDS) * _SLOTS / seconds / len(ids)
            for id in ids:
                await admin.backfill(id, round(due_times))
            async with _full_worker(admin, app, _SLOTS, mode):
                start = time.time()
                await asyncio.sleep(options.seconds)
                end = time.time()
            busy = (min(s.ended, end) - max(s.began, start) for s in _sleeps(admin, app))
            used = sum(part for part in busy if part > 0) / (end - start) / _SLOTS
            figures[f"slots in use {name}, {mode}, runs of {seconds:g} s, %"] = 100 * used
    return figures


async def few_waiting(admin: Jobroll, options: Options) -> Figures:
    return await _beside_a_backlog(admin, options, job_count=100, runs_each=20)


async def many_waiting(admin: Jobroll, options: Options) -> Figures:
    return await _beside_a_backlog(admin, options, job_count=1000, runs_each=options.size // 10)


async def _beside_a_backlog(
    admin: Jobroll, options: Options, job_count: int, runs_each: int
) -> Figures:
    app, figures = new_app(), {}
    await admin.add_jobs(app, [{"params": "0.5", "overlap": "allow"}] * job_count)
    await admin.stop_node()
    await asyncio.to_thread(write_backlog, admin.env["JOBROLL_DATABASE_URL"], runs_each)
    await admin.add_node()
    async with _full_worker(admin, app, 2):
        if (rows := await _rows_for_each_start(admin, app, options)) is not None:
            figures["rows written for each run started"] = rows
        figures |= await fires(admin, options)
    return {f"{job_count * runs_each:,} runs waiting: {name}": n for name, n in figures.items()}


async def _rows_for_each_start(admin: Jobroll, app: str, options: Options) -> float | None:
    """By the database's own count, which includes heartbeats and chores."""
    with connect(admin.env["JOBROLL_DATABASE_URL"]) as conn:
        if (query := _ROWS_WRITTEN.get(conn.dialect.name)) is None:
            say("  SQLite does not count the rows written")
            return None

        def totals() -> tuple[int, int]:
            return int(conn.exec_driver_sql(query).scalar_one()), len(_sleeps(admin, app))

        # PostgreSQL's count may be ten seconds behind, and so still lack the rows of the set-up.
        await asyncio.sleep(11)
        rows_before, runs_before = totals()
        await asyncio.sleep(options.seconds)
        rows, runs = totals()
    return (rows - rows_before) / (runs - runs_before)


@asynccontextmanager
async def _full_worker(admin: Jobroll, app: str, slots: int, mode: str = "") -> AsyncIterator[None]:
    async with joined(admin, [*_WORKER, str(slots), mode], app):
        await asyncio.sleep(_SETTLE_SECONDS)
        yield


def _sleeps(admin: Jobroll, app: str) -> list[Sleep]:
    lines = (admin.folder / app / "sleeps").read_text().splitlines()
    return [Sleep(*map(float, line.split())) for line in lines]
