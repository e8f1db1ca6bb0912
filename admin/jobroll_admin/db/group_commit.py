"""Many callers, one transaction: the cost of a commit is shared by all who were waiting."""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from jobroll_admin.errors import Unavailable

T = TypeVar("T")

BATCH = 500
WAIT_SECONDS = 15


class _Call(Generic[T]):
    __slots__ = ("abandoned", "error", "item", "on_done")

    def __init__(self, item: T, on_done: Callable[[], object]) -> None:
        self.item = item
        self.on_done = on_done
        self.error: Exception | None = None
        self.abandoned = False

    def conclude(self, in_time: bool) -> None:
        if not in_time:
            self.abandoned = True
            raise Unavailable(f"The database is unavailable: no answer in {WAIT_SECONDS} s.")
        if self.error:
            raise self.error


class GroupCommit(Generic[T]):
    """A pool of threads that each pass all the calls waiting for them to `store` together.

    `store` must be safe to repeat. Calls with the same key are stored in the order they came.
    """

    def __init__(
        self, name: str, store: Callable[[Sequence[T]], None], threads: int = 1, rest: float = 0
    ) -> None:
        """After a shared commit a thread pauses for `rest` seconds, so that more calls gather."""
        self._store = store
        self._rest = rest
        self._queues: list[SimpleQueue[_Call[T] | None]] = [SimpleQueue() for _ in range(threads)]
        for queue in self._queues:
            threading.Thread(target=self._work, args=(queue,), name=name, daemon=True).start()

    def submit(self, item: T, key: Hashable = None) -> None:
        """Return once `item` is committed."""
        # A bare lock is several times cheaper than an Event or a Future.
        done = threading.Lock()
        done.acquire()
        call = self._enqueue(item, key, done.release)
        call.conclude(done.acquire(timeout=WAIT_SECONDS))

    async def submit_async(self, item: T, key: Hashable = None) -> None:
        loop = asyncio.get_running_loop()
        done: asyncio.Future[bool] = loop.create_future()

        def finish(in_time: bool) -> None:
            if not done.done():
                done.set_result(in_time)

        call = self._enqueue(item, key, partial(loop.call_soon_threadsafe, finish, True))
        timer = loop.call_later(WAIT_SECONDS, finish, False)
        in_time = await done
        timer.cancel()
        call.conclude(in_time)

    def close(self) -> None:
        for queue in self._queues:
            queue.put(None)

    def _enqueue(self, item: T, key: Hashable, on_done: Callable[[], object]) -> _Call[T]:
        call = _Call(item, on_done)
        self._queues[hash(key) % len(self._queues)].put(call)
        return call

    def _work(self, queue: SimpleQueue[_Call[T] | None]) -> None:
        while self._store_next(queue):
            pass

    def _store_next(self, queue: SimpleQueue[_Call[T] | None]) -> bool:
        """False once it is closed. Returning lets go of the items, which may be large."""
        calls = []
        call = queue.get()
        with suppress(Empty):
            while call:
                calls.append(call)
                if len(calls) == BATCH:
                    break
                call = queue.get_nowait()
        if wanted := [each for each in calls if not each.abandoned]:
            self._commit(wanted)
        if self._rest and len(calls) > 1:
            time.sleep(self._rest)
        return call is not None

    def _commit(self, calls: list[_Call[T]]) -> None:
        try:
            self._store([call.item for call in calls])
        except Exception as error:
            if len(calls) > 1 and not isinstance(error, Unavailable):
                # One caller's fault must not fail the others.
                for call in calls:
                    self._commit([call])
                return
            for call in calls:
                call.error = error
        for call in calls:
            call.on_done()
