"""Try each limit of a node just under and just over, and watch its memory, heartbeats and fires."""

import asyncio
import json
import resource
import socket
import time
from collections.abc import Callable, Iterator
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
from jobroll_admin.bodies import MIB, SMALL_BODY, VALUE_LIMIT
from jobroll_admin.xxl.gateway import CALLBACK_LIMIT, REGISTRATION_LIMIT
from jobroll_executor.wire import BODY_LIMIT, TOKEN_HEADER

MEMORY_MB = 512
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
            for _ in range(clients):
                client = socket.create_connection((address.hostname, address.port or 0))
                stack.enter_context(client).sendall(sent)
            return client.recv(12).decode().removeprefix("HTTP/1.1 ") or "closed"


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
    yield "10,000 silent connections", partial(Node.stall, clients=10_000, sent=b"")


def peak_mb(usage: Usage, until: asyncio.Task[str]) -> float:
    peak = usage.pss_mb()
    while not until.done():
        time.sleep(0.02)
        peak = max(peak, usage.pss_mb())
    return peak


async def measure(case: Case) -> list[str]:
    async with AsyncExitStack() as cleanup:
        admin = Jobroll(cleanup, None)
        await admin.add_node()
        token = admin.env["JOBROLL_API_TOKEN"]
        node = Node(admin.urls[0], {"Authorization": f"Bearer {token}", TOKEN_HEADER: admin.token})
        [clock] = await admin.add_jobs("clock", [{"every": 1}])
        wire, began, slowest, late = admin.wire(), time.time(), 0.0, 0.0
        trying = asyncio.create_task(asyncio.to_thread(case, node))
        memory = asyncio.create_task(asyncio.to_thread(peak_mb, Usage(admin.pids), trying))
        while not trying.done():
            asked = time.time()
            await wire.call("POST", "/api/registry", BEAT)
            answered = time.time()
            job = await admin.api.call("GET", f"/jobs/{clock}")
            slowest = max(slowest, answered - asked)
            late = max(late, answered - datetime.fromisoformat(job["next_at"]).timestamp())
            await asyncio.sleep(0.02)
        seconds = (f"{each:.1f}" for each in (time.time() - began, slowest, late))
        return [await trying, *seconds, f"{await memory:.0f}"]


@click.command(help=__doc__)
@click.argument("only", default="")
def main(only: str) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    rows = []
    for name, case in cases():
        if only in name:
            say(name)
            rows.append([name, *asyncio.run(measure(case))])
    print_table(["Case", "Reply", "Took, s", "Heartbeat, s", "Fire late, s", "Peak, MB"], rows)
    if any(float(row[-1]) > MEMORY_MB for row in rows):
        raise SystemExit(f"The node went over {MEMORY_MB} MB.")


main(prog_name="python -m bench.limits")
