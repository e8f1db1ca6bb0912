"""Whether a long history and many jobs slow down the pages, the lists or the fires."""

import asyncio
import re
import secrets
import time
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta

from sqlalchemy import func, select

from bench.admin import Admin
from bench.errors import BenchError
from bench.jobroll import Jobroll
from bench.measures.fires import fires, plain_load
from bench.net import Client
from bench.options import Figures, Options
from bench.output import say
from bench.past import BUSIEST, HOURS, ROUNDS, connect, write_past
from bench.steps import Expected, climb
from bench.stubs import Fleet, register
from bench.timing import each, percentile, seconds_for
from jobroll_admin.db.database import Database
from jobroll_admin.db.tables.runs import runs as run_table
from jobroll_admin.services.jobs.queries import STATUSES

APPS = [f"app-{number}" for number in range(100)]
_JOBS_PER_EXECUTOR = 5
_REQUESTS = 20
_ADMINISTRATION = ["/apps", "/users", "/tokens", "/channels", "/nodes", "/audit"]
_SIZE_OF_HISTORY = {
    "sqlite": "SELECT sum(pgsize) FROM dbstat JOIN sqlite_master USING (name) "
    "WHERE tbl_name IN ('runs', 'fires')",
    "postgresql": "SELECT pg_total_relation_size('runs') + pg_total_relation_size('fires')",
    "mysql": "SELECT sum(data_length + index_length) FROM information_schema.tables "
    "WHERE table_schema = DATABASE() AND table_name IN ('runs', 'fires')",
}


async def history(admin: Jobroll, options: Options) -> Figures:
    runs = await grow_old(admin, options)
    figures = {}
    for name, (client, paths) in (await readers(admin, runs)).items():
        await beat(admin, options.size)
        say(f"  {name}, p95:")
        slowest = await _slowest(client, paths)
        figures[f"{runs:,} runs stored: slowest of the {name}, p95 ms"] = slowest
    return figures


async def old_fires(admin: Jobroll, options: Options) -> Figures:
    runs = await grow_old(admin, options)
    return {f"{runs:,} runs stored: {name}": n for name, n in (await fires(admin, options)).items()}


async def pruning(admin: Jobroll, options: Options) -> Figures:
    """Half of the history has expired, so the pruner is at work throughout."""
    admin.env["JOBROLL_RETENTION_DAYS"] = str(HOURS // 24 // 2)
    kept = await grow_old(admin, options) // 2
    counts: list[tuple[float, int]] = []

    async def load(admin: Admin, fleet: Fleet, rates: range) -> dict[int, Expected]:
        jobs = await plain_load(admin, fleet, rates)
        counts.append(await asyncio.to_thread(_count_past, db))
        return jobs

    with closing(Database(admin.env["JOBROLL_DATABASE_URL"])) as db:
        steps = await climb(admin, load, options)
        counts.append(_count_past(db))
    if counts[-1][1] < kept * 1.01:
        raise BenchError("the pruner ran out of expired runs; give a larger --size")
    figures = {}
    for step, (began, before), (ended, after) in zip(steps, counts, counts[1:], strict=False):
        label = f"pruning at {step.rate:,} fires a second"
        figures[f"{label}: p99 lateness, ms"] = step.verdict.p99 * 1000
        figures[f"{label}: runs deleted a second"] = (before - after) / (ended - began)
    return figures


async def disk(admin: Jobroll, options: Options) -> Figures:
    """What the tables of runs and fires take after real fires, with their indexes and dead rows."""
    await fires(admin, options)
    with connect(admin.env["JOBROLL_DATABASE_URL"]) as conn:
        if conn.dialect.name == "mysql":
            conn.exec_driver_sql("ANALYZE TABLE runs, fires")
        size = conn.exec_driver_sql(_SIZE_OF_HISTORY[conn.dialect.name]).scalar_one()
        runs = conn.execute(select(func.count()).select_from(run_table)).scalar_one()
    return {"disk for each run, with no log, bytes": float(size) / runs}


def _count_past(db: Database) -> tuple[float, int]:
    """When it counted, and how many of the old runs were left."""
    with db.read() as conn:
        query = select(func.count()).where(run_table.c.app.in_(APPS))
        return time.monotonic(), conn.execute(query).scalar_one()


async def grow_old(admin: Jobroll, options: Options) -> int:
    """Returns how many runs there now are. None of the jobs falls due for years."""
    year = datetime.now(UTC).year + 2
    jobs = [
        {
            "cron": f"0 {n % 60} {n % 24} * * ? {year}",
            "expect_success_within": None if n % 50 else 3600,
        }
        for n in range(options.size * _JOBS_PER_EXECUTOR // len(APPS))
    ]
    began, count = time.monotonic(), len(jobs) * len(APPS)
    for app in APPS:
        await admin.add_jobs(app, jobs)
    await admin.stop_node()
    await asyncio.to_thread(write_past, admin.env["JOBROLL_DATABASE_URL"], count)
    await admin.add_node()
    say(f"  stored {count:,} jobs and {count * ROUNDS:,} runs in {time.monotonic() - began:.0f} s")
    return count * ROUNDS


async def readers(admin: Jobroll, runs: int) -> dict[str, tuple[Client, list[str]]]:
    """For each kind of user, a client that is signed in and the paths to read."""
    [run] = (await admin.api.call("GET", f"/runs?job={BUSIEST}&limit=1"))["items"]
    lists = _lists(runs)
    pages = ["/", *lists, "/jobs?q=absent", "/executors?q=absent", f"/jobs?cursor={BUSIEST + 1}"]
    today = f"{datetime.now(UTC):%Y-%m-%dT00:00:00Z}"
    pages += [
        "/jobs?sort=name",
        "/jobs?sort=next",
        "/runs?sort=-duration",
        f"/runs?since={today}&until={datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        f"/runs?time=ended&state=failures&since={today}",
    ]
    details = [f"/jobs/{BUSIEST}", f"/jobs/{BUSIEST}/edit", f"/runs/{run['id']}"]
    console = _sign_in(admin, "admin", admin.env["JOBROLL_ADMIN_PASSWORD"])
    found = {
        "API lists": (admin.api, [*lists, "/jobs?search=absent", "/apps", "/audit"]),
        "pages, administrator": (console, pages + details + _ADMINISTRATION),
    }
    # Lists are read one way for someone with a few apps, and another for someone with many.
    for name, apps, paths in (
        ("editor of 3 apps", APPS[:3], pages + details),
        ("editor of 30 apps", APPS[:30], pages + details),
        ("editor of 30 unused apps", [f"unused-{app}" for app in APPS[:30]], pages),
    ):
        password, grants = secrets.token_hex(), dict.fromkeys(apps, "editor")
        user = {"name": name, "password": password, "grants": grants}
        await admin.api.call("POST", "/users", user)
        found[f"pages, {name}"] = _sign_in(admin, name, password), paths
    return found


def _lists(runs: int) -> list[str]:
    """The console and the API spell these alike."""
    app, then = APPS[0], f"{datetime.now(UTC) - timedelta(days=10):%Y-%m-%dT%H:%M:%SZ}"
    scopes = ["", f"app={app}&", f"job={BUSIEST}&"]
    filters = ["", "state=failed", "state=lost", f"since={then}", f"until={then}"]
    return [
        *(f"/runs?{scope}{rest}".rstrip("?&") for scope in scopes for rest in filters),
        *(f"/runs?cursor={runs // 2}", f"/runs?job={BUSIEST}&app={APPS[1]}"),
        *("/jobs", f"/jobs?app={app}", *(f"/jobs?status={status}" for status in STATUSES)),
        *("/executors", f"/executors?app={app}", "/failures", "/queue", "/runs?address=absent"),
    ]


async def beat(admin: Jobroll, executors: int) -> None:
    """Nothing is ever sent to these addresses, since no job is due."""
    wire = admin.wire()

    async def one(number: int) -> None:
        await register(wire, APPS[number % len(APPS)], f"http://127.0.0.1:9999/{number}")

    await each(range(executors), one, lanes=64)


async def _slowest(client: Client, paths: Sequence[str]) -> float:
    found = []
    for path in paths:
        await client.get(path)  # The first also compiles its templates and queries.
        times = [await seconds_for(client.get(path)) for _ in range(_REQUESTS)]
        found.append(percentile(times, 95) * 1e3)
        say(f"  {found[-1]:7.1f} ms  {path}")
    return max(found)


def _sign_in(admin: Jobroll, name: str, password: str) -> Client:
    with admin.browser() as browser:
        url = f"{admin.urls[0]}/sign-in"
        [token] = re.findall('csrf_token" value="(.*?)"', browser.get(url).text)
        browser.post(url, {"username": name, "password": password, "csrf_token": token})
        cookies = "; ".join(f"{cookie.name}={cookie.value}" for cookie in browser.cookies)
    return admin.cleanup.enter_context(Client(admin.urls[0], {"Cookie": cookies}))
