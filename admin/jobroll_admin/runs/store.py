"""The transactions in which runs change."""

from collections.abc import Callable
from typing import TypeVar

from sqlalchemy import Connection

from jobroll_admin.db.database import CommitInDoubt, Database
from jobroll_admin.runs.outcomes import complete
from jobroll_admin.runs.unit_of_work import RulesCache, UnitOfWork

T = TypeVar("T")


class RunStore:
    def __init__(self, db: Database, wake_dispatcher: Callable[[], None]) -> None:
        self.db = db
        self.wake_dispatcher = wake_dispatcher
        self._rules = RulesCache()

    def transact(self, change: Callable[[UnitOfWork], T], *, wake: bool = True) -> T:
        """Run `change` and commit what it did. After a deadlock it is run again."""
        attempts: list[UnitOfWork] = []

        def attempt(conn: Connection) -> T:
            attempts.append(work := UnitOfWork(conn, self.db, self._rules))
            result = change(work)
            complete(work)
            return result

        try:
            result = self.db.write(attempt)
        except CommitInDoubt:
            attempts[-1].after_commit_in_doubt()
            raise
        attempts[-1].after_commit()
        if wake and attempts[-1].needs_dispatcher:
            self.wake_dispatcher()
        return result
