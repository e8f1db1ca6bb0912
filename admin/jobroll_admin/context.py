"""What the services in one process share."""

from collections.abc import Callable

from jobroll_admin.access.executor_tokens import ExecutorTokens
from jobroll_admin.config import Settings
from jobroll_admin.db.database import Database
from jobroll_admin.db.failover import notice_failover
from jobroll_admin.delivery.sender import Sender
from jobroll_admin.dispatch.fair_queue import FairQueue
from jobroll_admin.registry.mirror import Mirror
from jobroll_admin.runs.store import RunStore


class Context:
    def __init__(
        self, settings: Settings, wake_dispatcher: Callable[[], None] = lambda: None
    ) -> None:
        """`wake_dispatcher` tells this node's dispatcher of work that it would find by polling."""
        self.settings = settings
        self.db = Database(settings.database, before_write=notice_failover)
        self.mirror = Mirror(self.db)
        self.tokens = ExecutorTokens(self.db, settings)
        self.runs = RunStore(self.db, wake_dispatcher)
        self.fair_queue: FairQueue | None = None
        """None in a process that only stores work, such as a command's."""

    def start_sending(self, wake_pulls: Callable[[], None]) -> FairQueue:
        sender = Sender(self.runs, self.mirror, self.tokens, self.settings, wake_pulls)
        self.fair_queue = FairQueue(self.mirror, sender)
        return self.fair_queue
