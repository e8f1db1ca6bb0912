"""Writing down what the sender found out, a batch at a time."""

import time
from collections import deque
from collections.abc import Sequence

from jobroll_admin.context import Context
from jobroll_admin.errors import Unavailable
from jobroll_admin.loop import Loop
from jobroll_admin.runs.deliveries import Delivery, record_deliveries

BATCH = 1000
# An acknowledgement waits, since a quick run's result makes it needless. In a burst results lag, so
# it waits longer, though not until the run would be sent again. Any other news needs action now.
PATIENCE_SECONDS = 0.1
BURST_PATIENCE_SECONDS = 0.6
BURST = 500
IDLE_SECONDS = 5


class Recorder:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._urgent: deque[Delivery] = deque()
        self._taken: deque[tuple[float, Delivery]] = deque()
        self.loop = Loop("recorder", self.run_once, stuck_after=20)

    def report(self, news: Sequence[Delivery]) -> None:
        for each in news:
            if each.kind == "taken":
                self._taken.append((time.monotonic(), each))
            else:
                self._urgent.append(each)
            if self._urgent or len(self._taken) == 1:
                self.loop.wake()

    def run_once(self) -> float:
        in_burst = len(self._taken) > BURST
        return self._record(BURST_PATIENCE_SECONDS if in_burst else PATIENCE_SECONDS)

    def flush(self) -> None:
        while self._urgent or self._taken:
            self._record(patience=0)

    def _record(self, patience: float) -> float:
        batch = [self._urgent.popleft() for _ in range(min(len(self._urgent), BATCH))]
        ripe = time.monotonic() - patience
        while self._taken and self._taken[0][0] <= ripe and len(batch) < BATCH:
            batch.append(self._taken.popleft()[1])
        try:
            if batch:
                record_deliveries(self._ctx, batch)
        except Unavailable:
            self._urgent.extendleft(reversed(batch))
            raise
        if len(batch) == BATCH:
            return 0
        return PATIENCE_SECONDS if self._taken or batch else IDLE_SECONDS
