"""The admin's calls for tasks: enqueue, cancel, and wait for a result."""

import contextlib
import os
from collections.abc import Sequence

from jobroll_executor.calls.connections import Connections
from jobroll_executor.calls.polling import poll, poll_async
from jobroll_executor.calls.rest import Rest, trace_headers
from jobroll_executor.credentials import AdminAccess, without_login
from jobroll_executor.replies import API_PREFIX, Call, Fired
from jobroll_executor.wire import Enqueue

# A web request may be waiting, so a node gets this long for its reply. It is then asked again, as
# long as less than PATIENCE_SECONDS have passed.
REPLY_SECONDS = 5
PATIENCE_SECONDS = 8


class AdminQueue:
    """Threads may share one. A forked child must make its own."""

    def __init__(self, access: AdminAccess) -> None:
        self._access = access
        self._rest = Rest(access, Connections(), REPLY_SECONDS, PATIENCE_SECONDS)

    def enqueue(self, batch: Enqueue, body: bytes) -> Sequence[int]:
        headers = {"Idempotency-Key": os.urandom(16).hex(), **trace_headers()}
        return self._rest.post("/tasks/enqueue", Fired, body, repeatable=True, headers=headers).runs

    def cancel(self, call_id: int) -> int:
        return self._rest.cancel(f"/tasks/calls/{call_id}/cancel", {})

    def cancel_key(self, app: str, name: str, key: str) -> int:
        return self._rest.cancel("/tasks/cancel", {"app": app, "name": name, "key": key})

    def get(self, call_id: int) -> Call:
        return self._rest.get(f"/tasks/calls/{call_id}", Call)

    def wait(self, call_id: int, timeout: float | None) -> Call | None:
        path = f"/tasks/calls/{call_id}"
        calls = poll(lambda wait: self._rest.long_poll(path, Call, wait), timeout)
        return next((call for call in calls if call.done), None)

    async def wait_async(self, call_id: int, timeout: float | None) -> Call | None:
        """Not `wait` in a thread: a few long waits would use up the event loop's pool."""
        from jobroll_executor.calls.link import Link  # aiohttp is slow to import.

        token, urls = self._access.token, tuple(map(without_login, self._access.urls))
        access = AdminAccess(urls, token, self._access.token_variable)
        path = f"{API_PREFIX}/tasks/calls/{call_id}"
        async with contextlib.aclosing(Link(access, {"Authorization": f"Bearer {token}"})) as link:
            async for call in poll_async(lambda wait: link.long_poll(path, Call, wait), timeout):
                if call.done:
                    return call
        return None
