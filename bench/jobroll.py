"""A real `jobroll admin` on an empty database, driven through its public interfaces."""

import secrets
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlencode

import requests

from bench.admin import HANDLER, Admin, Job, wait_until_serving
from bench.net import Client
from bench.processes import Program, output_of
from bench.timing import seconds_for
from harness.databases import SERVERS
from harness.waiting import free_port

JOBROLL = str(Path(sys.executable).with_name("jobroll"))


@contextmanager
def database_server(kind: str) -> Iterator[Callable[[], str | None]]:
    """Gives a function that makes an empty database and returns its URL: None for SQLite."""
    if kind == "sqlite":
        yield lambda: None
    else:
        with SERVERS[kind](durable=True) as server:
            yield server.create_database


class Jobroll(Admin):
    def __init__(self, cleanup: AsyncExitStack, database_url: str | None) -> None:
        """With no `database_url` it uses SQLite. Nothing runs until `add_node`."""
        super().__init__(cleanup)
        self.folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="jobroll-bench-")))
        self.urls = [f"http://127.0.0.1:{free_port()}"]
        self.token, api_token = secrets.token_hex(), secrets.token_hex()
        self.can_cluster = database_url is not None
        self.env = {
            "JOBROLL_DATA_DIR": str(self.folder),
            "JOBROLL_STATE_DIR": str(self.folder / "workers"),
            "JOBROLL_DATABASE_URL": database_url or f"sqlite:///{self.folder}/jobroll.db",
            "JOBROLL_ADMIN_URL": self.urls[0],
            "JOBROLL_ADMIN_PASSWORD": secrets.token_hex(),
            "JOBROLL_ACCESS_TOKEN": self.token,
            "JOBROLL_API_TOKEN": api_token,
        }
        self.api = cleanup.enter_context(
            Client(f"{self.urls[0]}/api/v1", {"Authorization": f"Bearer {api_token}"})
        )
        self._nodes: list[Program] = []
        self._job_numbers = count()

    @property
    def pids(self) -> list[int]:
        return [node.pid for node in self._nodes]

    async def add_node(self) -> None:
        if len(self._nodes) == len(self.urls):
            self.urls.append(f"http://127.0.0.1:{free_port()}")
        url = self.urls[-1]
        env = {**self.env, "JOBROLL_LISTEN": url.removeprefix("http://")}
        node = await self.cleanup.enter_async_context(Program([JOBROLL, "admin"], env, self.folder))
        self._nodes.append(node)
        await wait_until_serving(node, url, "/healthz")

    async def stop_node(self) -> None:
        await self._nodes.pop().stop()

    async def time_start(self) -> float:
        await self.stop_node()
        return await seconds_for(self.add_node())

    async def add_app(self, app: str, addresses: Sequence[str]) -> None:
        """Registering was enough."""

    async def add_jobs(self, app: str, jobs: Sequence[Job]) -> list[int]:
        bodies = [
            {"app": app, "name": f"job-{next(self._job_numbers)}", "handler": HANDLER, **job}
            for job in jobs
        ]
        ids: list[int] = []
        for start in range(0, len(bodies), 1000):
            ids += (await self.api.call("POST", "/jobs", bodies[start : start + 1000]))["ids"]
        return ids

    async def trigger(self, job: int) -> None:
        await self.api.call("POST", f"/jobs/{job}/trigger", {})

    async def backfill(self, job: int, seconds: int) -> None:
        end = datetime.now(UTC)
        times = {"start": end - timedelta(seconds=seconds), "end": end}
        await self.api.call("POST", f"/jobs/{job}/backfill", times)

    async def unreported(self, app: str) -> set[int]:
        states = ("sending", "running", "lost")
        return {run["id"] for state in states for run in await self.runs(app, state)}

    def forget_later(self, registrations: Sequence[dict[str, str]]) -> None:
        """The whole database is thrown away."""

    async def runs(self, app: str, state: str) -> list[dict[str, Any]]:
        query = {"app": app, "state": state, "limit": 1000}
        runs: list[dict[str, Any]] = []
        while True:
            page = await self.api.call("GET", f"/runs?{urlencode(query)}")
            runs += page["items"]
            if not page["next"]:
                return runs
            query["cursor"] = page["next"]

    def browser(self) -> requests.Session:
        """For calls that need forms and cookies."""
        session = requests.Session()
        session.trust_env = False
        return session

    async def cli(self, *arguments: str) -> str:
        return await output_of([JOBROLL, *arguments], self.env, self.folder)
