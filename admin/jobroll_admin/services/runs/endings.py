"""Waiting for fires to end. One query serves all who are waiting, however many they are."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from sqlalchemy import exists, select

from jobroll_admin.db.database import Database
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.runs import fires, runs
from jobroll_admin.model.records import Run
from jobroll_admin.watch import LongPoll, Watch

# How soon a result that another node stored is noticed. This node's are noticed at once.
POLL_SECONDS = 0.1

ENDED_FIRES = select(fires.c.id).where(
    among(fires.c.id, name="ids"),
    ~exists().where(runs.c.fire_id == fires.c.id, runs.c.finished_at.is_(None)),
)


@dataclass(frozen=True)
class _Awaited:
    fire_id: int
    run_id: int

    def __call__(self, ended: frozenset[int]) -> bool:
        return self.fire_id in ended


class Endings:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.watch = Watch("result-watch", self._load, POLL_SECONDS)

    def poll(self, run: Run, seconds: float, reload: Callable[[], object]) -> LongPoll:
        """Until this open run's fire has no open run left."""
        return LongPoll(self.watch, _Awaited(run.fire_id, run.id), seconds, reload)

    def notice(self, run_ids: Collection[int]) -> None:
        """Results of these runs have just been stored."""
        if any(each.run_id in run_ids for each in self._awaited()):
            self.watch.wake()

    def _awaited(self) -> list[_Awaited]:
        return [each for each in self.watch.conditions() if isinstance(each, _Awaited)]

    def _load(self) -> frozenset[int]:
        ids = {each.fire_id for each in self._awaited()}
        with self._db.read() as conn:
            return frozenset(conn.scalars(ENDED_FIRES, {"ids": ids}))
