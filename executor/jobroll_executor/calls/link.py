"""Calls to the admin, through whichever of its nodes answers. Every call is safe to repeat."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import aiohttp
import msgspec

from jobroll_executor.credentials import AdminAccess, without_login
from jobroll_executor.errors import AdminError
from jobroll_executor.wire import PROTOCOL_HEADER, Reply

T = TypeVar("T")

CONNECT_SECONDS = 3
REPLY_SECONDS = 10
LONGEST_RETRY_AFTER = 60


@dataclass(frozen=True)
class Answer(Generic[T]):
    body: T
    from_jobroll: bool
    retry_after: float


class Link:
    """Uses no proxy from the environment and follows no redirect: the token goes nowhere else."""

    def __init__(self, access: AdminAccess, headers: Mapping[str, str]) -> None:
        self._urls = access.urls
        self._current = 0
        self._session = aiohttp.ClientSession(
            headers={**headers, "Content-Type": "application/json"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self.is_jobroll: bool | None = None
        """Whether the admin is Jobroll or XXL-JOB; None until it has answered a `tell`."""

    @property
    def url(self) -> str:
        """The node in use, fit for a log."""
        return without_login(self._urls[self._current])

    async def close(self) -> None:
        await self._session.close()

    async def tell(self, path: str, body: object) -> None:
        """Call one of XXL-JOB's paths, which put a refusal in the body of an HTTP 200."""

        async def attempt(node: str) -> None:
            answer = await self._call_node(node, path, Reply, body)
            self.is_jobroll = answer.from_jobroll
            if answer.body.code != 200:
                reason = answer.body.msg or f"code {answer.body.code}"
                raise _refusal(node, 401 if "token" in reason.lower() else 200, reason)

        await self._fail_over(attempt)

    async def call(
        self,
        path: str,
        reply: type[T],
        body: object = None,
        query: Mapping[str, str] | None = None,
        wait: float = 0,
    ) -> Answer[T]:
        """POST the body, or GET if there is none. `wait` is how long the admin may hold it."""
        return await self._fail_over(
            lambda node: self._call_node(node, path, reply, body, query, wait)
        )

    async def _fail_over(self, attempt: Callable[[str], Awaitable[T]]) -> T:
        first, failures = self._current, []
        for step in range(len(self._urls)):
            index = (first + step) % len(self._urls)
            try:
                answer = await attempt(self._urls[index])
            except AdminError as error:
                # A refusal inside a 200 may be one node's trouble, such as a lost database.
                if error.status not in (None, 200):
                    raise
                failures.append(error)
            else:
                self._current = index
                return answer
        raise AdminError(
            " ".join(sorted(map(str, failures))),
            200 if any(error.status for error in failures) else None,
            min(error.retry_after for error in failures),
        )

    async def _call_node(
        self,
        node: str,
        path: str,
        reply: type[T],
        body: object,
        query: Mapping[str, str] | None = None,
        wait: float = 0,
    ) -> Answer[T]:
        url = without_login(node)
        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                node + path,
                data=None if body is None else msgspec.json.encode(body),
                params=query,
                timeout=aiohttp.ClientTimeout(wait + REPLY_SECONDS, connect=CONNECT_SECONDS),
                allow_redirects=False,
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise AdminError(
                f"The admin at {url} does not answer ({_cause(error)}). "
                "Start it, or correct JOBROLL_ADMIN_URL."
            ) from None
        status, asked = response.status, response.headers.get("Retry-After", "")
        retry_after = min(int(asked), LONGEST_RETRY_AFTER) if asked.isdecimal() else 0
        if status >= 500 or status == 429:
            busy = f"The admin at {url} is unavailable: {_reason(status, content)}"
            raise AdminError(busy, retry_after=retry_after)
        if status in (400, 401, 403, 409, 410, 413, 422):
            raise _refusal(node, status, _reason(status, content))
        if status == 200:
            try:
                decoded = msgspec.json.decode(content, type=reply)
                return Answer(decoded, PROTOCOL_HEADER in response.headers, retry_after)
            except ValueError:
                pass
        raise AdminError(
            f"{url} does not answer like an admin (HTTP {status} for {path}). Set "
            "JOBROLL_ADMIN_URL to the URL of the console, with any path prefix and without /api."
        )


def _refusal(node: str, status: int, reason: str) -> AdminError:
    if status == 401:
        return AdminError(
            f"The admin at {without_login(node)} refused the token: {reason.rstrip('.')}. "
            "Set JOBROLL_ACCESS_TOKEN to the admin's token (`jobroll token` prints it).",
            status,
        )
    return AdminError(f"The admin at {without_login(node)} refused: {reason}", status)


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorError):
        refused = isinstance(error.os_error, ConnectionRefusedError)
        return "connection refused" if refused else str(error.os_error)
    # The text of other errors may hold the whole request.
    return "timed out" if isinstance(error, TimeoutError) else type(error).__name__


def _reason(status: int, content: bytes) -> str:
    try:
        body = msgspec.json.decode(content)
    except ValueError:
        body = None
    match body:
        case {"msg": str(reason)} | {"error": {"message": str(reason)}}:
            return reason
    return f"HTTP {status}"
