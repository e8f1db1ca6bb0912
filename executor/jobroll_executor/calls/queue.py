"""The admin's calls for tasks: enqueue, cancel, and wait for a result."""

import contextlib
import os
from collections.abc import Sequence

from jobroll_executor.calls.polling import poll, poll_async
from jobroll_executor.calls.rest import Rest, trace_headers
from jobroll_executor.credentials import AdminAccess, without_login
from jobroll_executor.replies import API_PREFIX, Call, Fired
from jobroll_executor.wire import Enqueue

# How long a call may take over all nodes, since a web request may be waiting for it.
PATIENCE_SECONDS = 5
# A busy node may need several seconds to store a large batch.
LARGE_BATCH, LARGE_BATCH_SECONDS = 20, 20


class AdminQueue:
    """Threads may share one. A forked child must make its own."""

    def __init__(self, access: AdminAccess) -> None:
        self._access = access
        self._rest = Rest(access, PATIENCE_SECONDS)
        self._rest_for_batches = Rest(access, LARGE_BATCH_SECONDS)

    def enqueue(self, batch: Enqueue, body: bytes) -> Sequence[int]:
        headers = {"Idempotency-Key": os.urandom(16).hex(), **trace_headers()}
        rest = self._rest_for_batches if len(batch.calls) > LARGE_BATCH else self._rest
        return rest.post("/tasks/enqueue", Fired, body, repeatable=True, headers=headers).runs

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
