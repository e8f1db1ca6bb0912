"""What every service in a process shares."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from jobroll_admin.access.executor_tokens import ExecutorTokens
from jobroll_admin.config import Settings
from jobroll_admin.db.database import Database
from jobroll_admin.model.rules import RulesCache
from jobroll_admin.registry.mirror import Mirror

if TYPE_CHECKING:
    from jobroll_admin.model.records import Run
    from jobroll_admin.runs.unit_of_work import Ledger


@dataclass
class Context:
    settings: Settings
    wake: Callable[[], None] = lambda: None
    """Tells this node's dispatcher of work that it would otherwise find by polling."""
    express: Callable[["Ledger", "Run"], None] = lambda ledger, run: None
    """In a process that can send, starts a triggered run without waiting for the dispatcher."""
    db: Database = field(init=False)
    mirror: Mirror = field(init=False)
    rules: RulesCache = field(init=False)
    tokens: ExecutorTokens = field(init=False)

    def __post_init__(self) -> None:
        self.db = Database(self.settings.database)
        self.mirror = Mirror(self.db)
        self.rules = RulesCache()
        self.tokens = ExecutorTokens(self.db, self.settings)
