"""What a measure may ask of an admin, whichever product it is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from bench.net import Client
from bench.processes import Program

Job = dict[str, Any]
"""A job's fields as in Jobroll's REST API, without `app`, `name` and `handler`."""

HANDLER = "empty"


class Admin(ABC):
    """Set up for one measure. Closing `cleanup` undoes everything that the measure added."""

    urls: list[str]
    token: str
    """The executors' token."""

    def __init__(self, cleanup: AsyncExitStack) -> None:
        self.cleanup = cleanup

    @property
    @abstractmethod
    def pids(self) -> list[int]:
        """Empty if not known, and then CPU and memory go unreported."""

    @abstractmethod
    async def time_start(self) -> float | None:
        """Seconds from launch to serving on a database that has its tables, if we can launch it."""

    @abstractmethod
    async def add_app(self, app: str, addresses: Sequence[str]) -> None:
        """Return once work can be routed to these executors, which have just registered."""

    @abstractmethod
    async def add_jobs(self, app: str, jobs: Sequence[Job]) -> list[int]: ...

    @abstractmethod
    async def trigger(self, job: int) -> None: ...

    @abstractmethod
    async def unreported(self, app: str) -> set[int]:
        """The ids of runs that were sent and have no result stored."""

    @abstractmethod
    def forget_later(self, registrations: Sequence[dict[str, str]]) -> None:
        """See that these executors do not outlast the measure."""

    def wire(self, node: int = 0) -> Client:
        """A client for the calls that executors make."""
        url = self.urls[node % len(self.urls)]
        return self.cleanup.enter_context(Client(url, {"XXL-JOB-ACCESS-TOKEN": self.token}))


async def wait_until_serving(admin: Program, url: str, health_path: str) -> None:
    with Client(url, {}) as client:

        async def healthy() -> bool:
            try:
                status, _ = await client.send(client.prepare("GET", health_path))
            except ConnectionError:
                return False
            return status == 200

        await admin.wait_for(f"{url} was serving", healthy)
