"""Heartbeats from a large fleet, and how quickly others learn who is in it."""

import asyncio
import time
import timeit
from collections.abc import Iterator, Sequence
from itertools import cycle, product, takewhile
from statistics import median

from bench.admin import Admin
from bench.errors import BenchError
from bench.jobroll import Jobroll
from bench.net import Client, serve
from bench.options import Figures, Options
from bench.output import say
from bench.processes import Usage
from bench.stubs import OK, accepted, new_app, register, registration
from bench.timing import each, percentile, seconds_for, sleep_until
from jobroll_executor import Registry
from jobroll_executor.wire import Presence, Pull, Registration
from jobroll_executor.worker.options import DEFAULT_HEARTBEAT_SECONDS
from jobroll_executor.worker.pull import WAIT_SECONDS

_APPS, _CONNECTIONS, _WATCHERS, _ROUNDS = 100, 64, 100, 11


async def heartbeats(admin: Admin, options: Options) -> Figures:
    client = admin.wire()
    requests = _heartbeats(client, await _executors(admin, options.size))
    await _send_all(client, requests)

    async def rate_over(seconds: int) -> float:
        began = time.monotonic()
        stream = takewhile(lambda _: time.monotonic() < began + seconds, cycle(requests))
        return await _send_all(client, stream) / (time.monotonic() - began)

    await rate_over(options.warmup)
    return {"heartbeats a second": await rate_over(options.seconds)}


async def stampede(admin: Jobroll, options: Options) -> Figures:
    """The whole fleet within one second, each on a connection of its own: joining, then again."""
    requests = _heartbeats(admin.wire(), await _executors(admin, options.size))

    async def beat(request: bytes, moment: float) -> tuple[bool, float]:
        await sleep_until(moment)
        with Client(admin.urls[0], {}) as client:
            return await accepted(client, request), time.time() - moment

    figures: Figures = {}
    for kind in ("joins", "heartbeats"):
        start = time.time() + 0.5
        replies = await asyncio.gather(
            *(beat(request, start + n / len(requests)) for n, request in enumerate(requests))
        )
        label = f"{options.size:,} {kind} in a second"
        figures[f"{label}: p99 reply, ms"] = percentile((took for _, took in replies), 99) * 1000
        figures[f"{label}: refused"] = sum(not ok for ok, _ in replies)
    return figures


async def idle_pulls(admin: Jobroll, options: Options) -> Figures:
    """Pull workers with nothing to do, calling as often as real ones do by default."""
    client, app, count = admin.wire(), new_app(), options.size // 10

    async def pull_for_ever(number: int) -> None:
        address, boot = f"pull://{number}", f"boot-{number}"
        beat = Registration("EXECUTOR", app, address, Presence(boot, slots=1))
        pull = Pull(app, address, boot, wait=WAIT_SECONDS)
        await asyncio.sleep(WAIT_SECONDS * number / count)
        while True:
            await client.call("POST", "/api/registry", beat)
            for _ in range(DEFAULT_HEARTBEAT_SECONDS // WAIT_SECONDS):
                await client.call("POST", "/api/jobroll/pull", pull)

    async with asyncio.TaskGroup() as group:
        workers = [group.create_task(pull_for_ever(number)) for number in range(count)]
        await asyncio.sleep(WAIT_SECONDS + 2)
        usage = Usage(admin.pids)
        before = usage.cpu_seconds()
        await asyncio.sleep(DEFAULT_HEARTBEAT_SECONDS)
        share = (usage.cpu_seconds() - before) / DEFAULT_HEARTBEAT_SECONDS
        for worker in workers:
            worker.cancel()
    return {f"{count:,} idle pull workers: admin CPU, % of a core": share * 100}


async def discovery(admin: Jobroll, options: Options) -> Figures:
    client = admin.wire()
    executors = await _executors(admin, options.size)
    await _send_all(client, _heartbeats(client, executors))
    app, address = executors[0]["registryKey"], executors[0]["registryValue"]
    listed = sum(map(len, (await admin.api.call("GET", "/registry"))["apps"].values()))
    if listed != options.size:
        raise BenchError(f"{options.size} executors were accepted, but {listed} are listed")

    fetches, changes = [], []
    for number in range(_ROUNDS):
        # A change comes before each fetch, so that none is answered from a cache.
        await register(client, app, f"{address}/fetched-{number}")
        began = time.perf_counter()
        await admin.api.send(admin.api.prepare("GET", "/registry"))
        fetches.append(time.perf_counter() - began)

        revision = (await admin.api.call("GET", f"/registry?app={app}"))["revision"]
        watchers = asyncio.gather(*(_watch(admin.api, revision) for _ in range(_WATCHERS)))
        await asyncio.sleep(0.5)
        change = register(client, app, f"{address}/watched-{number}")
        changes.append(await seconds_for(asyncio.gather(change, watchers)))

    label = f"{options.size:,} executors"
    return {
        f"{label}: full fetch, median ms": median(fetches) * 1000,
        f"{label}: a change reaching {_WATCHERS} watchers, median ms": median(changes) * 1000,
        f"{label}: Registry.pick(), us": await asyncio.to_thread(_time_pick, admin, app) * 1e6,
    }


async def eureka(admin: Jobroll, options: Options) -> Figures:
    """Full fetches in each of Eureka's forms. Each executor has a Jobroll worker's metadata."""
    client = admin.wire()
    executors = await _executors(admin, options.size)
    labelled = [
        {**executor, "jobroll": Presence(f"boot-{n}", metadata={"version": "1", "host": f"h{n}"})}
        for n, executor in enumerate(executors)
    ]
    await _send_all(client, _heartbeats(client, labelled))
    app, address = executors[0]["registryKey"], executors[0]["registryValue"]
    # The admin's copy of the registry takes in all those joins here, and not in a timed fetch.
    await admin.api.get("/registry")

    figures: Figures = {}
    for kind, encoding in product(["xml", "json"], ["gzip", "identity"]):
        headers = {
            "Authorization": f"Bearer {admin.token}",
            "Accept": f"application/{kind}",
            "Accept-Encoding": encoding,
        }
        fetches = []
        with Client(f"{admin.urls[0]}/eureka", headers) as reader:
            for number in range(_ROUNDS):
                # A change comes before each fetch, as it would in a fleet of this size.
                await register(client, app, f"{address}/{kind}-{encoding}-{number}")
                fetches.append(await seconds_for(reader.get("/apps")))
        label = f"{options.size:,} executors: Eureka's full fetch, {kind}, {encoding}"
        figures[f"{label}, median ms"] = median(fetches) * 1000
        figures[f"{label}, slowest ms"] = max(fetches) * 1000
    return figures


async def _executors(admin: Admin, size: int) -> list[dict[str, str]]:
    """Registrations whose addresses are all paths of one stub, should an admin call them."""
    url = await admin.cleanup.enter_async_context(serve(lambda path, body: OK))
    prefix = new_app()
    executors = [registration(f"{prefix}-{n % _APPS}", f"{url}/{n}") for n in range(size)]
    admin.forget_later(executors)
    return executors


def _heartbeats(client: Client, executors: Sequence[object]) -> list[bytes]:
    return [client.prepare("POST", "/api/registry", executor) for executor in executors]


async def _send_all(client: Client, requests: Sequence[bytes] | Iterator[bytes]) -> int:
    """How many were accepted."""
    replies = {True: 0, False: 0}

    async def send(request: bytes) -> None:
        outcome = await accepted(client, request)
        replies[outcome] += 1

    await each(requests, send, _CONNECTIONS)
    if replies[False]:
        say(f"  {replies[False]:,} heartbeats were refused, and do not count")
    return replies[True]


async def _watch(api: Client, revision: int) -> None:
    while not (await api.call("GET", f"/registry/delta?since={revision}&wait=30"))["events"]:
        await asyncio.sleep(1)  # Past the cap on long polls, a client is told to ask each second.


def _time_pick(admin: Jobroll, app: str) -> float:
    with Registry(admin=admin.urls[0], token=admin.token) as registry:
        calls, seconds = timeit.Timer(lambda: registry.pick(app)).autorange()
    return seconds / calls
