"""Executors that do no work, speaking XXL-JOB's protocol as the Java one does."""

import asyncio
import secrets
import time
from collections.abc import Coroutine
from typing import Any

from msgspec import Struct, json

from bench.admin import Admin
from bench.errors import BenchError
from bench.net import Client, serve

OK = b'{"code":200}'
FLAKY = "flaky"
"""As a job's params: every other run fails, so that each fire needs one retry."""

_LOG = json.encode(
    {"code": 200, "content": {"fromLineNum": 1, "toLineNum": 1, "logContent": "x\n", "isEnd": True}}
)
_RESULT = b'{"logId":%d,"logDateTim":0,"handleCode":%d}'
_BATCH = 50
_HEARTBEAT_SECONDS = 30


class Arrival(Struct, rename="camel", gc=False):
    job_id: int
    log_id: int
    executor_params: str | None = None
    at: float = 0


class _Reply(Struct):
    code: int


_decode_arrival = json.Decoder(Arrival).decode
_decode_reply = json.Decoder(_Reply).decode


def registration(app: str, address: str) -> dict[str, str]:
    return {"registryGroup": "EXECUTOR", "registryKey": app, "registryValue": address}


async def accepted(client: Client, request: bytes) -> bool:
    try:
        status, body = await client.send(request)
    except OSError:
        return False
    return status == 200 and _decode_reply(body).code == 200


async def register(client: Client, app: str, address: str) -> None:
    reply = await client.call("POST", "/api/registry", registration(app, address))
    if reply["code"] != 200:
        raise BenchError(f"{client.url} refused an executor: {reply['msg']}")


def new_app() -> str:
    return f"bench-{secrets.token_hex(4)}"


class Fleet:
    """One app's stubs, and a record of every run that reached them."""

    def __init__(self, admin: Admin) -> None:
        self.app = new_app()
        self.arrivals: list[Arrival] = []
        self.arrived = asyncio.Event()
        self._admin = admin
        self._failed: set[int] = set()

    @classmethod
    async def start(cls, admin: Admin, size: int = 10) -> "Fleet":
        fleet = cls(admin)
        addresses = [await fleet._add_stub(admin.wire(node)) for node in range(size)]
        await admin.add_app(fleet.app, addresses)
        return fleet

    async def _add_stub(self, client: Client) -> str:
        results: list[bytes] = []
        waiting = asyncio.Event()

        def answer(path: bytes, body: bytes) -> bytes:
            if path != b"/run":
                return _LOG if path == b"/log" else OK
            results.append(self._run(_decode_arrival(body)))
            waiting.set()
            return OK

        address = await self._admin.cleanup.enter_async_context(serve(answer))
        await register(client, self.app, address)
        self._keep_running(_call_back(client, results, waiting))
        self._keep_running(_heartbeat(client, registration(self.app, address)))
        return address

    def _run(self, arrival: Arrival) -> bytes:
        arrival.at = time.time()
        self.arrivals.append(arrival)
        self.arrived.set()
        if arrival.executor_params == FLAKY:
            self._failed ^= {arrival.job_id}
        return _RESULT % (arrival.log_id, 500 if arrival.job_id in self._failed else 200)

    def _keep_running(self, work: Coroutine[Any, Any, None]) -> None:
        self._admin.cleanup.callback(asyncio.create_task(work).cancel)


async def _call_back(client: Client, results: list[bytes], waiting: asyncio.Event) -> None:
    """Report whatever waits, one call at a time."""
    while await waiting.wait():
        while batch := results[:_BATCH]:
            request = client.prepare("POST", "/api/callback", b"[%b]" % b",".join(batch))
            if await accepted(client, request):
                del results[: len(batch)]
            else:
                await asyncio.sleep(0.1)
        waiting.clear()


async def _heartbeat(client: Client, body: dict[str, str]) -> None:
    while True:
        await asyncio.sleep(_HEARTBEAT_SECONDS)
        await accepted(client, client.prepare("POST", "/api/registry", body))
