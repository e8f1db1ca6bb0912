"""An admin with next to nothing to do."""

import asyncio
import time
from statistics import median

from bench.admin import Admin
from bench.options import Figures, Options
from bench.processes import Usage
from bench.stubs import Fleet


async def start(admin: Admin, options: Options) -> Figures:
    times = [seconds for _ in range(3) if (seconds := await admin.time_start())]
    return {"start to serving, median s": median(times)} if times else {}


async def idle(admin: Admin, options: Options) -> Figures:
    if not admin.pids:
        return {}
    fleet = await Fleet.start(admin)
    await admin.add_jobs(fleet.app, [{"cron": "0 0 0 1 1 ?"}] * 100)
    await asyncio.sleep(options.warmup / 3)
    usage = Usage(admin.pids)
    before = usage.cpu_seconds()
    await asyncio.sleep(options.seconds)
    return {"idle CPU, % of a core": (usage.cpu_seconds() - before) / options.seconds * 100}


async def trigger(admin: Admin, options: Options) -> Figures:
    fleet = await Fleet.start(admin)
    (job,) = await admin.add_jobs(fleet.app, [{}])

    async def latencies_over(seconds: float) -> list[float]:
        latencies, end = [], time.time() + seconds
        while (began := time.time()) < end:
            fleet.arrived.clear()
            await admin.trigger(job)
            await fleet.arrived.wait()
            latencies.append(fleet.arrivals[-1].at - began)
            await asyncio.sleep(0.02)  # Let the result be stored, so that the next does not queue.
        return latencies

    await latencies_over(options.warmup)
    return {"trigger to arrival, median ms": median(await latencies_over(options.seconds)) * 1e3}
