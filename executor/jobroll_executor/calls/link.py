"""Async calls to the admin. Every one of them is safe to repeat."""

from collections.abc import Mapping
from typing import TypeVar

import aiohttp
import msgspec

from jobroll_executor.calls.policy import (
    CONNECT_SECONDS,
    LONG_POLL_MARGIN,
    Answer,
    Failover,
    Node,
    Nodes,
)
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

    async def aclose(self) -> None:
        await self._session.close()

    async def tell(self, path: str, body: object) -> None:
        """POST to one of XXL-JOB's paths, which put a refusal in the body of an HTTP 200."""
        failover = Failover(self._nodes)
        while True:
            with failover.next_node() as node:
                answer = await self._send(node, "POST", path, Reply, body, REPLY_SECONDS)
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
                return await self._send(node, "POST", path, reply, body, wait + REPLY_SECONDS)

    async def long_poll(self, path: str, reply: type[T], wait: float) -> Answer[T]:
        """GET from the REST API, which may hold the request for `wait` seconds."""
        failover, path = Failover(self._nodes), f"{path}?wait={wait}"
        while True:
            with failover.next_node() as node:
                return await self._send(node, "GET", path, reply, None, wait + LONG_POLL_MARGIN)

    async def _send(
        self, node: Node, method: str, path: str, reply: type[T], body: object, seconds: float
    ) -> Answer[T]:
        try:
            async with self._session.request(
                method,
                node.url + path,
                data=None if body is None else msgspec.json.encode(body),
                timeout=aiohttp.ClientTimeout(seconds, connect=CONNECT_SECONDS),
                allow_redirects=False,
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise node.no_answer(error) from None
        return node.read(response.status, response.headers, content, reply)
