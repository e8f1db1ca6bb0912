"""A worker's async calls to the admin. Every one of them is safe to repeat."""

from collections.abc import Mapping
from typing import TypeVar

import aiohttp
import msgspec

from jobroll_executor.calls.policy import CONNECT_SECONDS, Answer, Failover, Node, Nodes
from jobroll_executor.credentials import AdminAccess
from jobroll_executor.wire import Reply

T = TypeVar("T")

REPLY_SECONDS = 10


class Link:
    def __init__(self, access: AdminAccess, headers: Mapping[str, str]) -> None:
        self._nodes = Nodes(access)
        self._session = aiohttp.ClientSession(
            headers={**headers, "Content-Type": "application/json"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self.is_jobroll: bool | None = None
        """Whether the admin is Jobroll or XXL-JOB; None until it has answered a `tell`."""

    @property
    def url(self) -> str:
        """The node in use, without any password, so that it can be logged."""
        return str(self._nodes.current)

    async def close(self) -> None:
        await self._session.close()

    async def tell(self, path: str, body: object) -> None:
        """POST to one of XXL-JOB's paths, which put a refusal in the body of an HTTP 200."""
        failover = Failover(self._nodes)
        while True:
            with failover.next_node() as node:
                answer = await self._post(node, path, Reply, body)
                self.is_jobroll = answer.from_jobroll
                if answer.body.code == 200:
                    return
                reason = answer.body.msg or f"code {answer.body.code}"
                status = 401 if "token" in reason.lower() else 200
                raise node.refusal(status, reason, answer.from_jobroll)

    async def call(self, path: str, reply: type[T], body: object, wait: float = 0) -> Answer[T]:
        """POST to one of Jobroll's paths. `wait` is how long the admin may hold a long poll."""
        failover = Failover(self._nodes)
        while True:
            with failover.next_node() as node:
                return await self._post(node, path, reply, body, wait)

    async def _post(
        self, node: Node, path: str, reply: type[T], body: object, wait: float = 0
    ) -> Answer[T]:
        try:
            async with self._session.post(
                node.url + path,
                data=msgspec.json.encode(body),
                timeout=aiohttp.ClientTimeout(wait + REPLY_SECONDS, connect=CONNECT_SECONDS),
                allow_redirects=False,
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise node.no_answer(error) from None
        return node.read(response.status, response.headers, content, reply)
