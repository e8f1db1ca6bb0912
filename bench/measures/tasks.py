"""Calls of an empty task, beside Python's task queues, and a map over empty items."""

import asyncio
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from bench.errors import BenchError
from bench.jobroll import Jobroll
from bench.measures.worker import joined
from bench.options import Figures, Options
from bench.output import say
from bench.processes import Program, Usage, output_of
from bench.queues.common import PHASES, open_times
from bench.stubs import new_app
from bench.timing import until
from harness.waiting import free_port

_PROGRAMS = Path(__file__).parent.parent / "queues"
_MAP_WORKER = [sys.executable, str(_PROGRAMS.parent / "workers" / "with_a_map.py")]
_QUEUED = PHASES["bulk"].stop


async def tasks(admin: Jobroll, options: Options) -> Figures:
    figures: Figures = {}
    for kind in ("async def", "def"):
        env = {"APP": new_app(), "KIND": kind}
        figures |= await _measure(admin, f"Jobroll, {kind}", sys.executable, "jobroll", env)
    if options.queues_python:
        await admin.stop_node()
        figures |= await _peers(admin, options.queues_python)
    return figures


async def _peers(admin: Jobroll, python: str) -> Figures:
    figures: Figures = {}
    if admin.env["JOBROLL_DATABASE_URL"].startswith("postgresql"):
        figures |= await _measure(admin, "PgQueuer", python, "pgqueuer", {})
    if not shutil.which("redis-server"):
        say("  Dramatiq and Celery are left out: they need redis-server")
        return figures
    for name in ("Dramatiq", "Celery"):
        port = free_port()
        redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        async with Program(redis, {}, admin.folder):
            env = {"REDIS_URL": f"redis://127.0.0.1:{port}"}
            figures |= await _measure(admin, name, python, name.lower(), env)
    return figures


async def _measure(
    admin: Jobroll, name: str, python: str, program: str, env: dict[str, str]
) -> Figures:
    folder = admin.folder / name
    folder.mkdir()
    command = [python, str(_PROGRAMS / f"with_{program}.py")]
    env = {**admin.env, **env, "PYTHONPATH": str(_PROGRAMS.parent.parent)}
    ran, sent = open_times(folder / "ran"), open_times(folder / "sent")

    async def wait_for(numbers: range) -> None:
        async def has_run() -> bool:
            return bool(ran[numbers[-1]]) and all(ran[numbers.start : numbers.stop])

        await until(f"{name} ran every call", has_run, every=0.1)

    single = float(await output_of([*command, "single"], env, folder))
    bulk = float(await output_of([*command, "bulk"], env, folder))
    async with Program([*command, "work"], env, folder):
        await wait_for(range(_QUEUED))
        drained = _QUEUED / (max(ran[:_QUEUED]) - min(ran[:_QUEUED]))
        await asyncio.sleep(2)
        await output_of([*command, "idle"], env, folder)
        await wait_for(PHASES["idle"])
    return {
        f"{name}: calls a second, one at a time": single,
        f"{name}: calls a second, in bulk": bulk,
        f"{name}: calls a second, drained": drained,
        f"{name}: calls a second, end to end": 1 / (1 / bulk + 1 / drained),
        f"{name}: wait when idle, median ms": 1000
        * median(ran[n] - sent[n] for n in PHASES["idle"]),
    }


async def maps(admin: Jobroll, options: Options) -> Figures:
    """From the trigger to the sum, at two sizes, to show how time and memory grow."""
    sizes = options.size, 10 * options.size
    return await _maps(admin, "with retry_lost", 1, sizes) | await _maps(
        admin, "by default", 0, sizes[:1]
    )


async def _maps(admin: Jobroll, name: str, retry_lost: int, sizes: Sequence[int]) -> Figures:
    app = new_app()
    figures: Figures = {}

    async def declared() -> dict[str, int]:
        found = (await admin.api.call("GET", f"/jobs?app={app}"))["items"]
        return {job["name"]: job["id"] for job in found}

    async with joined(admin, [*_MAP_WORKER, str(retry_lost)], app) as worker:
        await worker.wait_for("the jobs were declared", declared)
        jobs = await declared()
        for count in sizes:
            seconds, memory = await _time_map(admin, jobs, count, Usage([*admin.pids, worker.pid]))
            label = f"a map over {count:,} items and its reduce, {name}"
            figures |= {f"{label}: seconds": seconds, f"{label}: most PSS in all, MB": memory}
    return figures


async def _time_map(
    admin: Jobroll, jobs: dict[str, int], count: int, usage: Usage
) -> tuple[float, float]:
    began, memory = time.perf_counter(), 0.0
    body = {"params": {"count": count}}
    [root] = (await admin.api.call("POST", f"/jobs/{jobs['numbers']}/trigger", body))["runs"]
    totals = f"/runs?job={jobs['total']}&state=succeeded&limit=1"
    while not (found := (await admin.api.call("GET", totals))["items"]) or found[0]["id"] < root:
        memory = max(memory, usage.pss_mb())
        await asyncio.sleep(0.25)
    seconds = time.perf_counter() - began
    if (await admin.api.call("GET", f"/runs/{found[0]['id']}"))["result"] != sum(range(count)):
        raise BenchError("the map's total is wrong")
    return seconds, memory
