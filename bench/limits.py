"""Try each limit just under and just over, on one node that is killed if it outgrows 512 MB."""

import asyncio
import json
import resource
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import click
import requests

from bench.jobroll import Jobroll
from bench.output import print_table, say
from bench.processes import Usage
from bench.timing import seconds_for
from jobroll_admin.bodies import MIB, SMALL_BODY, VALUE_LIMIT
from jobroll_admin.connections import CONNECTION_LIMIT
from jobroll_admin.xxl.gateway import CALLBACK_LIMIT, REGISTRATION_LIMIT
from jobroll_executor.wire import BODY_LIMIT, TOKEN_HEADER

MEMORY_MB = 512
# Between cases, in which the node gives back the memory of closed connections.
REST_SECONDS = 2
BEAT = {"registryGroup": "EXECUTOR", "registryKey": "a", "registryValue": "http://127.0.0.1:9/"}
# One emoji makes Python store every character of a string in four bytes.
WIDE = "\N{GRINNING FACE}"


class Node(NamedTuple):
    url: str
    headers: dict[str, str]

    def post(self, path: str, body: bytes) -> str:
        reply = requests.post(self.url + path, body, headers=self.headers, timeout=300)
        said = reply.json() if "json" in reply.headers.get("Content-Type", "") else {}
        message = said.get("msg") or said.get("error", {}).get("message") or ""
        return f"{reply.status_code} {message:.70}"

    def post_many(self, copies: int, path: str, body: bytes) -> str:
        with ThreadPoolExecutor(copies) as pool:
            return "; ".join(set(pool.map(partial(self.post, path), [body] * copies)))

    def stall(self, clients: int, sent: bytes) -> str:
        address = urlsplit(self.url)
        with ExitStack() as stack:
            opened = []
            for _ in range(clients):
                opened.append(socket.create_connection((address.hostname, address.port or 0)))
                stack.enter_context(opened[-1]).sendall(sent)
            reply = opened[0].recv(4096).decode()
        if not reply:
            return "closed"
        head, _, body = reply.partition("\r\n\r\n")
        return f"{head.split()[1]} {json.loads(body)['error']['message']:.70}"


Case = Callable[[Node], str]


def encode(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def jobs(count: int, **fields: Any) -> bytes:
    shared = {"app": f"app-{count}", "handler": "h", **fields}
    return encode({"jobs": [{"name": f"job-{n}", **shared} for n in range(count)]})


def results(count: int, characters: int) -> bytes:
    return encode(
        [{"logId": 10**9, "handleCode": 200, "handleMsg": WIDE + "x" * characters}] * count
    )


def keys(count: int) -> dict[str, int]:
    return dict.fromkeys(map("k{:x}".format, range(count)), 0)


def cases() -> Iterator[tuple[str, Case]]:
    near = VALUE_LIMIT - 1000
    log = {"id": 10**9, "offset": 0, "text": WIDE + "x" * 100_000}
    bodies: list[tuple[str, str, Callable[[], bytes]]] = [
        (
            "one string, under",
            "/api/v1/jobs",
            lambda: encode({"name": WIDE + "x" * (BODY_LIMIT - 99)}),
        ),
        ("one string, over", "/api/v1/jobs", lambda: encode({"name": "x" * BODY_LIMIT})),
        ("1.4 million keys", "/api/v1/jobs", lambda: encode(keys(1_400_000))),
        ("unknown keys, under", "/api/v1/jobs", lambda: encode(keys(near))),
        ("nested keys, under", "/api/v1/jobs", lambda: encode({"after": [keys(9000)] * 55})),
        ("wrong items, under", "/api/v1/jobs", lambda: encode({"after": [1.5] * near})),
        ("empty objects, over", "/api/v1/apply", lambda: encode([{}] * 5_000_000)),
        ("250 jobs of 64 KiB", "/api/v1/apply", lambda: jobs(250, params=WIDE + "x" * 65_000)),
        ("20,000 jobs", "/api/v1/apply", lambda: jobs(20_000)),
        ("120,000 jobs, over", "/api/v1/apply", lambda: jobs(120_000)),
        ("logs, under", "/api/jobroll/report", lambda: encode({"logs": [log] * 167})),
        (
            "held runs, under",
            "/api/registry",
            lambda: encode(BEAT | {"jobroll": {"boot": "b", "runs": [10**9] * 190_000}}),
        ),
        ("padding, over", "/api/registry", lambda: b" " * (REGISTRATION_LIMIT + 1)),
        ("long results, under", "/api/callback", lambda: results(1335, 50_000)),
        ("many results, under", "/api/callback", lambda: results(near // 4, 0)),
        ("one result, under", "/api/callback", lambda: results(1, BODY_LIMIT - 99)),
        ("padding, over", "/api/callback", lambda: b" " * (CALLBACK_LIMIT + MIB)),
    ]
    for name, path, body in bodies:
        yield f"4 x {path}: {name}", partial(Node.post_many, copies=4, path=path, body=body())
    head = b"POST /sign-in HTTP/1.1\r\nHost: node\r\nContent-Length: %d\r\n\r\n" % SMALL_BODY
    yield "900 stalled bodies", partial(Node.stall, clients=900, sent=head + bytes(SMALL_BODY - 1))
    yield "10,000 stalled bodies", partial(Node.stall, clients=10_000, sent=head + b"x")
    yield "3,000 stalled headers", partial(Node.stall, clients=3000, sent=head[:-4] + b"0" * 60_000)
    for clients in CONNECTION_LIMIT - 100, CONNECTION_LIMIT + 100:
        yield f"{clients:,} silent connections", partial(Node.stall, clients=clients, sent=b"")


def enforce_memory(usage: Usage, until: asyncio.Task[str]) -> float:
    """Returns the peak. Past the cap it kills the node, as a container's limit would."""
    peak = usage.pss_mb()
    while peak <= MEMORY_MB and not until.done():
        time.sleep(0.02)
        peak = max(peak, usage.pss_mb())
    if peak > MEMORY_MB:
        say(f"The node reached {peak:.0f} MB, and is killed.")
        for process in usage.processes:
            process.kill()
    return peak


async def measure(admin: Jobroll, clock: int, case: Case) -> list[str]:
    token = admin.env["JOBROLL_API_TOKEN"]
    node = Node(admin.urls[0], {"Authorization": f"Bearer {token}", TOKEN_HEADER: admin.token})
    wire, usage, began = admin.wire(), Usage(admin.pids), time.time()
    trying = asyncio.create_task(asyncio.to_thread(case, node))

    async def worst(probe: Callable[[], Awaitable[float]]) -> float:
        found = 0.0
        while not trying.done():
            found = max(found, await probe())
            await asyncio.sleep(0.02)
        return found

    async def lateness() -> float:
        asked, job = time.time(), await admin.api.call("GET", f"/jobs/{clock}")
        return asked - datetime.fromisoformat(job["next_at"]).timestamp()

    slowest, late, peak = await asyncio.gather(
        worst(lambda: seconds_for(wire.call("POST", "/api/registry", BEAT))),
        worst(lateness),
        asyncio.to_thread(enforce_memory, usage, trying),
    )
    seconds = [f"{each:.1f}" for each in (time.time() - began, slowest, late)]
    await asyncio.sleep(REST_SECONDS)
    return [await trying, *seconds, f"{peak:.0f}", f"{usage.pss_mb():.0f}"]


async def measure_all(only: str, rows: list[list[str]]) -> None:
    async with AsyncExitStack() as cleanup:
        admin = Jobroll(cleanup, None)
        await admin.add_node()
        [clock] = await admin.add_jobs("clock", [{"every": 1}])
        for name, case in cases():
            if only in name:
                say(name)
                rows.append([name, *await measure(admin, clock, case)])


@click.command(help=__doc__)
@click.argument("only", default="")
def main(only: str) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    columns = ["Case", "Reply", "Took, s", "Heartbeat, s", "Fire late, s", "Peak, MB", "After, MB"]
    rows: list[list[str]] = []
    try:
        asyncio.run(measure_all(only, rows))
    except OSError as error:
        raise click.ClickException(f"The node stopped answering: {error}") from None
    finally:
        print_table(columns, rows)


main(prog_name="python -m bench.limits")
