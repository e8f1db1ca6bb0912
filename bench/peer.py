"""An XXL-JOB 3.4 admin that someone else started, driven through its console's HTTP API."""

import shlex
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlencode

import requests

from bench.admin import HANDLER, Admin, Job, wait_until_serving
from bench.errors import BenchError
from bench.net import Client
from bench.processes import Program
from bench.timing import each, seconds_for
from harness.waiting import free_port

_LANES = 16
# Round robin and queueing are Jobroll's defaults too.
_JOB = {
    "jobDesc": "bench",
    "author": "bench",
    "glueType": "BEAN",
    "executorHandler": HANDLER,
    "executorRouteStrategy": "ROUND",
    "executorBlockStrategy": "SERIAL_EXECUTION",
    "misfireStrategy": "DO_NOTHING",
}


@dataclass(frozen=True)
class PeerSettings:
    url: str
    token: str
    user: str
    password: str
    pid: int | None
    command: str | None


class Peer(Admin):
    def __init__(self, cleanup: AsyncExitStack, settings: PeerSettings) -> None:
        super().__init__(cleanup)
        self.urls, self.token, self._settings = [settings.url], settings.token, settings
        headers = {"Content-Type": "application/x-www-form-urlencoded", "Cookie": log_in(settings)}
        self._console = cleanup.enter_context(Client(settings.url, headers))
        self._groups: dict[str, int] = {}

    @property
    def pids(self) -> list[int]:
        return [self._settings.pid] if self._settings.pid else []

    async def time_start(self) -> float | None:
        if not self._settings.command:
            return None
        port = free_port()
        command = shlex.split(self._settings.command.replace("{port}", str(port)))
        with TemporaryDirectory() as folder:
            async with Program(command, {}, Path(folder)) as admin:
                url = f"http://127.0.0.1:{port}"
                return await seconds_for(wait_until_serving(admin, url, "/actuator/health"))

    async def add_app(self, app: str, addresses: Sequence[str]) -> None:
        # Entered by hand, since it would take up registered addresses only at its next sweep.
        manual = {"addressType": 1, "addressList": ",".join(addresses)}
        await self._post("/jobgroup/insert", {"appname": app, "title": app, **manual})
        (group,) = (await self._post("/jobgroup/pageList", {"appname": app}))["data"]
        self._groups[app] = group["id"]
        self.cleanup.push_async_callback(self._post, "/jobgroup/delete", {"ids[]": group["id"]})

    async def add_jobs(self, app: str, jobs: Sequence[Job]) -> list[int]:
        ids: dict[int, int] = {}

        async def add(index: int) -> None:
            cron = jobs[index].get("cron")
            schedule = {"scheduleType": "CRON", "scheduleConf": cron, "triggerStatus": 1}
            form = {**_JOB, **(schedule if cron else {"scheduleType": "NONE"})}
            reply = await self._post("/jobinfo/insert", {**form, "jobGroup": self._groups[app]})
            ids[index] = int(reply)

        async def remove(job: int) -> None:
            await self._post("/jobinfo/delete", {"ids[]": job})

        self.cleanup.push_async_callback(lambda: each(ids.values(), remove, _LANES))
        await each(range(len(jobs)), add, _LANES)
        return [ids[index] for index in range(len(jobs))]

    async def trigger(self, job: int) -> None:
        await self._post("/jobinfo/trigger", {"id": job, "executorParam": "", "addressList": ""})

    async def unreported(self, app: str) -> set[int]:
        running = {"jobGroup": self._groups[app], "jobId": 0, "logStatus": 3, "filterTime": ""}
        page = await self._post("/joblog/pageList", {**running, "pagesize": 100_000})
        return {row["id"] for row in page["data"]}

    def forget_later(self, registrations: Sequence[dict[str, str]]) -> None:
        wire = self.wire()

        async def remove(registration: dict[str, str]) -> None:
            await wire.call("POST", "/api/registryRemove", registration)

        self.cleanup.push_async_callback(each, registrations, remove, _LANES)

    async def _post(self, path: str, form: dict[str, Any]) -> Any:
        reply = await self._console.call("POST", path, urlencode(form).encode())
        if reply["code"] != 200:
            raise BenchError(f"the peer refused {path}: {reply['msg']}")
        return reply["data"]


def log_in(settings: PeerSettings) -> str:
    """The cookie of a new console session."""
    with requests.Session() as session:
        session.trust_env = False
        form = {"userName": settings.user, "password": settings.password}
        try:
            reply = session.post(f"{settings.url}/auth/doLogin", form, timeout=30)
        except requests.ConnectionError:
            raise BenchError(f"nothing answers at {settings.url}; start the peer first") from None
    if not (cookie := reply.cookies.get("xxl_job_login_token")):
        raise BenchError(f"the peer refused the login; check --peer-login: {reply.text[:200]}")
    return f"xxl_job_login_token={cookie}"
