"""Reports results in a form that every XXL-JOB release accepts."""

import time

from jobroll_executor.calls.link import Link
from jobroll_executor.errors import AdminError
from jobroll_executor.wire import Result

_CODES = {"succeeded": 200, "timed_out": 502}
# The admin keeps 15,000 characters in a column of 65,535 bytes.
_MESSAGE_LIMIT = 15_000


class Callback:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._wrapped = False

    async def send(self, results: list[Result]) -> None:
        """Releases after 3.4 want the list inside an object. The wrong form has no effect."""
        items = [_item(result) for result in results]
        try:
            await self._post(items, self._wrapped)
        except AdminError as error:
            if error.status not in (200, 400):
                raise
            await self._post(items, not self._wrapped)
            self._wrapped = not self._wrapped

    async def _post(self, items: list[dict[str, object]], wrapped: bool) -> None:
        await self._link.tell("/api/callback", {"callbackList": items} if wrapped else items)


def _item(result: Result) -> dict[str, object]:
    code, message = _CODES.get(result.outcome, 500), result.message[:_MESSAGE_LIMIT]
    now = time.time_ns() // 1_000_000  # Required, but no admin reads it.
    return {
        "logId": result.id,
        "logDateTim": now,
        "logDateTime": now,
        "handleCode": code,
        "handleMsg": message,
        "executeResult": {"code": code, "msg": message},
    }
