"""Which statements read far more than they need, with a long history stored."""

import re

from sqlalchemy import Connection, func, select, update

from bench.jobroll import Jobroll
from bench.measures.history import APPS, beat, grow_old, readers
from bench.net import Client
from bench.options import Figures, Options
from bench.output import say
from bench.past import BUSIEST, connect, write_side_tables
from bench.statements import most_read, start_log
from bench.timing import until
from bench.tour import tour
from jobroll_admin.db.tables.registry import job_registry, registry_state
from jobroll_admin.db.tables.runs import runs

# It has a shorter retention than the rest, which the pruner treats apart.
_HASTY = BUSIEST + 2
_XXL_LISTS = [
    *("/jobinfo/pageList", "/jobinfo/pageList?jobGroup=1", "/jobinfo/pageList?author=absent"),
    *("/joblog/pageList", f"/joblog/pageList?jobGroup=1&jobId={BUSIEST}", "/jobgroup/pageList"),
]


async def plans(admin: Jobroll, options: Options) -> Figures:
    # However long the rest takes, the executors stay.
    admin.env |= {"JOBROLL_DEAD_SECONDS": "86400", "JOBROLL_SWEEP_SECONDS": "5"}
    stored = await grow_old(admin, options)
    with connect(admin.env["JOBROLL_DATABASE_URL"]) as conn:
        await beat(admin, options.size)
        write_side_tables(conn)
        most = await _watch(admin, conn, stored)

    wide = {statement: rows for statement, rows in most.items() if rows >= options.size // 10}
    for statement in sorted(wide, key=wide.__getitem__, reverse=True):
        brief = re.sub(r"SELECT (?:(?!FROM|SELECT).){80,}? FROM", "SELECT ... FROM", statement)
        say(f"  {wide[statement]:11,} rows  {brief[:500]}")
    return {
        f"{stored:,} runs stored: distinct statements": len(most),
        f"{stored:,} runs stored: statements that read {options.size // 10:,} rows": len(wide),
        f"{stored:,} runs stored: most rows read by a statement": max(most.values()),
    }


async def _watch(admin: Jobroll, conn: Connection, stored: int) -> dict[str, int]:
    await admin.api.call("PATCH", f"/jobs/{_HASTY}", {"retention_days": 1})
    await admin.stop_node()
    # The oldest runs have expired, and a node prunes as it starts.
    oldest = conn.execute(select(func.min(runs.c.id))).scalar_one()
    conn.execute(update(runs).where(runs.c.id < oldest + 1000).values(created_at=1, finished_at=1))
    log = start_log(admin, conn)
    await admin.add_node()

    await beat(admin, 200)
    clients = await readers(admin, stored)
    for client, paths in clients.values():
        for path in paths:
            await client.get(path)
    await _read_the_rest(admin)
    await tour(admin, clients["pages, administrator"][0])
    await _await_chores(conn)
    await admin.stop_node()
    return most_read(log())


async def _read_the_rest(admin: Jobroll) -> None:
    revision = (await admin.api.call("GET", f"/registry?app={APPS[0]}"))["revision"]
    await admin.api.get(f"/registry/delta?since={revision - 10}")
    token = {"Authorization": f"Bearer {admin.env['JOBROLL_API_TOKEN']}"}
    with Client(admin.urls[0], token) as client:
        await client.get("/metrics")
    with admin.browser() as browser:
        login = {"userName": "admin", "password": admin.env["JOBROLL_ADMIN_PASSWORD"]}
        browser.post(f"{admin.urls[0]}/login", login)
        for path in _XXL_LISTS:
            browser.get(admin.urls[0] + path).raise_for_status()


async def _await_chores(conn: Connection) -> None:
    silent = job_registry.c.registry_key == APPS[-1]
    conn.execute(update(job_registry).where(silent).values(update_time=0))

    async def swept() -> bool:
        conn.execute(update(registry_state).values(grace_until=0))
        return not conn.scalar(select(func.count()).where(silent))

    async def pruned() -> bool:
        kept = select(func.count()).where(runs.c.job_id == _HASTY, runs.c.state == "succeeded")
        return conn.execute(kept).scalar_one() < 10

    await until("the sweep", swept, every=1)
    await until("the pruner", pruned, every=1)
