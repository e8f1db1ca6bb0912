"""Storing what came of sending runs, a batch at a time."""

import time
from collections import deque
from collections.abc import Sequence

from sqlalchemy import select

from jobroll_admin.db.planning import force_index
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.delivery.clients import Delivery
from jobroll_admin.errors import Unavailable
from jobroll_admin.loop import Loop
from jobroll_admin.runs import state_machine
from jobroll_admin.runs.store import RunStore
from jobroll_admin.runs.unit_of_work import UnitOfWork

BATCH = 1000
# An acceptance is stored only after this long, since a quick run's result makes it needless.
# Results lag in a burst, so it then waits longer, though not until the run would be sent again.
DELAY_SECONDS = 0.1
BURST_DELAY_SECONDS = 0.6
BURST = 500
IDLE_SECONDS = 5

STILL_OPEN = (
    select(runs.c.id)
    .where(among(runs.c.id, name="ids"), runs.c.finished_at.is_(None))
    .with_hint(*force_index(runs))
)


class Recorder:
    def __init__(self, store: RunStore) -> None:
        self._store = store
        self._urgent: deque[Delivery] = deque()
        self._accepted: deque[tuple[float, Delivery]] = deque()
        self.loop = Loop("recorder", self.run_once, stuck_after=20)

    def add(self, deliveries: Sequence[Delivery]) -> None:
        for each in deliveries:
            if each.answer == "accepted":
                self._accepted.append((time.monotonic(), each))
            else:
                self._urgent.append(each)
            if self._urgent or len(self._accepted) == 1:
                self.loop.wake()

    def run_once(self) -> float:
        return self._record(BURST_DELAY_SECONDS if len(self._accepted) > BURST else DELAY_SECONDS)

    def flush(self) -> None:
        while self._urgent or self._accepted:
            self._record(delay=0)

    def _record(self, delay: float) -> float:
        batch = [self._urgent.popleft() for _ in range(min(len(self._urgent), BATCH))]
        until = time.monotonic() - delay
        while self._accepted and self._accepted[0][0] <= until and len(batch) < BATCH:
            batch.append(self._accepted.popleft()[1])
        try:
            if batch:
                record_deliveries(self._store, batch)
        except Unavailable:
            self._urgent.extendleft(reversed(batch))
            raise
        if len(batch) == BATCH:
            return 0
        return DELAY_SECONDS if self._accepted or batch else IDLE_SECONDS


def record_deliveries(store: RunStore, deliveries: Sequence[Delivery]) -> None:
    # Quick runs have usually ended by now, and their acceptances need no lock or write.
    accepted = [each.run.id for each in deliveries if each.answer == "accepted"]
    with store.db.read() as conn:
        still_open = set(conn.scalars(STILL_OPEN, {"ids": accepted}))
    if needed := [d for d in deliveries if d.answer != "accepted" or d.run.id in still_open]:
        store.transact(lambda work: _record(work, needed))


def _record(work: UnitOfWork, deliveries: Sequence[Delivery]) -> None:
    work.lock({each.run.job_id for each in deliveries})
    found = work.get_runs({each.run.id for each in deliveries})
    for each in deliveries:
        run = found.get(each.run.id)
        if run and run.claim == each.run.claim:
            # Each answer is named for its event.
            getattr(state_machine, each.answer)(work, run, *filter(None, [each.reason]))
