"""How many scheduled runs an admin keeps up with, and at what cost."""

import math
import time
from datetime import UTC, datetime
from functools import cache
from zoneinfo import available_timezones

from bench.admin import Admin, Job
from bench.errors import BenchError
from bench.jobroll import Jobroll
from bench.options import Figures, Options
from bench.output import say
from bench.steps import PERIOD, Expected, climb, held
from bench.stubs import FLAKY, Fleet
from bench.timing import percentile, sleep_until, until

HELD = "fires a second, held"
MIXED_HELD = "mixed load: runs a second, held"

# The mixed load is made of blocks of 100 runs a period. How many of each block's jobs are of a
# kind, their fields, and the runs that one fire makes. Two more jobs follow the head of a chain.
_CHAINS = 5
_MIX: list[tuple[int, Job, int]] = [
    (_CHAINS, {}, 1),
    (55, {}, 1),
    (10, {"params": FLAKY, "retries": 1, "retry_delay": 0}, 2),
    (1, {"route": "broadcast"}, 10),
]
_BLOCK = 100


async def fires(admin: Admin, options: Options) -> Figures:
    steps = await climb(admin, plain_load, options)
    first = steps[0]
    figures = {
        HELD: held(steps),
        f"p99 lateness at {first.rate:,} a second, ms": first.verdict.p99 * 1000,
    }
    if admin.pids:
        figures[f"admin CPU per fire at {first.rate:,} a second, us"] = first.cpu_us
        figures[f"admin PSS at {first.rate:,} a second, MB"] = first.pss_mb
    return figures


async def mixed(admin: Jobroll, options: Options) -> Figures:
    return {MIXED_HELD: held(await climb(admin, _mixed_load, options))}


async def cluster(admin: Jobroll, options: Options) -> Figures:
    if not admin.can_cluster:
        say("  skipped: two nodes need --database postgres or mariadb")
        return {}
    await admin.add_node()
    return {f"two nodes: {name}": value for name, value in (await fires(admin, options)).items()}


async def burst(admin: Jobroll, options: Options) -> Figures:
    """Every job due in the same second."""
    fleet = await Fleet.start(admin)
    due = await add_jobs_due_together(admin, fleet.app, options.size)

    async def all_arrived() -> bool:
        return len(fleet.arrivals) >= options.size

    await until("every job to arrive", all_arrived)
    drained = await seconds_until_stored(admin, fleet.app, options.size, due)
    if len({run.job_id for run in fleet.arrivals}) != len(fleet.arrivals):
        raise BenchError("a job that was due once arrived twice")
    lateness = [(run.at - due) * 1000 for run in fleet.arrivals]
    label = f"{options.size:,} jobs due together"
    return {
        f"{label}: median lateness, ms": percentile(lateness, 50),
        f"{label}: last arrival, ms": max(lateness),
        f"{label}: last result stored, ms": drained * 1000,
    }


async def add_jobs_due_together(admin: Jobroll, app: str, jobs: int, **fields: int) -> int:
    """Return their due time when it comes."""
    due = math.ceil(time.time() + 2 + jobs / 1000)
    await admin.add_jobs(
        app, [{"at": datetime.fromtimestamp(due, UTC).isoformat(), **fields}] * jobs
    )
    if time.time() > due:
        raise BenchError("the jobs were due before all had been created")
    await sleep_until(due)
    return due


async def seconds_until_stored(admin: Jobroll, app: str, runs: int, due: int) -> float:
    """From `due` until the last of an app's runs had succeeded, by the admin's own record."""
    finished: list[str] = []

    async def all_succeeded() -> bool:
        for state in ("queued", "sending", "running"):
            if (await admin.api.call("GET", f"/runs?app={app}&state={state}&limit=1"))["items"]:
                return False
        finished[:] = [run["finished_at"] for run in await admin.runs(app, "succeeded")]
        return len(finished) >= runs

    await until(f"{runs:,} runs to succeed", all_succeeded, every=0.5)
    return max(map(datetime.fromisoformat, finished)).timestamp() - due


async def plain_load(admin: Admin, fleet: Fleet, rates: range) -> dict[int, Expected]:
    phases = [phase for _ in rates for phase in range(PERIOD)]
    ids = await admin.add_jobs(fleet.app, [{"cron": f"{k}/{PERIOD} * * * * ?"} for k in phases])
    return dict(zip(ids, map(Expected, phases), strict=True))


async def _mixed_load(admin: Admin, fleet: Fleet, rates: range) -> dict[int, Expected]:
    kinds = [(fields, runs) for jobs, fields, runs in _MIX for _ in range(jobs)]
    blocks = range(rates.start * PERIOD // _BLOCK, rates.stop * PERIOD // _BLOCK)
    jobs, expected = [], []
    for block in blocks:
        for number, (fields, runs) in enumerate(kinds, block * len(kinds)):
            jobs.append({**fields, **_varied_schedule(number, block % PERIOD)})
            expected.append(Expected(block % PERIOD, runs))
    ids = await admin.add_jobs(fleet.app, jobs)
    added = dict(zip(ids, expected, strict=True))

    parents = [job for index, job in enumerate(ids) if index % len(kinds) < _CHAINS]
    for _ in range(2):
        children = await admin.add_jobs(fleet.app, [{"after": [job]} for job in parents])
        added |= {child: added[job] for child, job in zip(children, parents, strict=True)}
        parents = children
    return added


def _varied_schedule(number: int, phase: int) -> Job:
    """One of 42,480 spellings of `k/5`: each range wraps all the way round its field."""
    rest, minute = divmod(number, 59)
    day, hour = divmod(rest, 24)
    ranges = f"{minute + 1}-{minute} {(hour + 1) % 24}-{hour} {day % 30 + 2}-{day % 30 + 1}"
    return {"cron": f"{phase}/{PERIOD} {ranges} * ?", "timezone": _zones()[number % len(_zones())]}


@cache
def _zones() -> list[str]:
    regions = ("Africa/", "America/", "Asia/", "Australia/", "Europe/", "Pacific/")
    return sorted(zone for zone in available_timezones() if zone.startswith(regions))
