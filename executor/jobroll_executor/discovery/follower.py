"""Keeps a replica current from a thread: one full fetch, then long polls for what changed."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import closing

from jobroll_executor.background import Backoff, log
from jobroll_executor.calls.rest import Rest
from jobroll_executor.credentials import AdminAccess
from jobroll_executor.discovery.replica import Replica
from jobroll_executor.errors import AdminError, JobrollError
from jobroll_executor.replies import Change, Delta, Listing

REPLY_SECONDS = 10
LONG_POLL_SECONDS = 10


class Follower:
    def __init__(
        self,
        access: AdminAccess,
        replica: Replica,
        app: str | None,
        on_change: Callable[[Change], object] | None,
    ) -> None:
        self._rest = Rest(access)
        self._node_count = len(access.urls)
        self._replica = replica
        self._app = app or None
        self._on_change = on_change
        self._revision: int | None = None
        self._last_call_failed = False
        self._tried_once = threading.Event()
        self._refusal: AdminError | None = None
        self._stopped = threading.Event()
        # Held while the replica changes and `on_change` runs. Reentrant, as that may call `stop`.
        self._updating = threading.RLock()
        self.confirmed_at = -math.inf

    def start(self) -> None:
        """Try once to fill the replica. Only a refusal is raised, since the admin may be away."""
        threading.Thread(target=self._follow, name="jobroll-registry", daemon=True).start()
        # Long enough to get past nodes that hang to one that answers.
        self._tried_once.wait(REPLY_SECONDS * self._node_count)
        if self._refusal:
            self.stop()
            raise self._refusal

    def stop(self) -> None:
        """Nothing changes after this returns. The thread ends when its open poll does."""
        with self._updating:
            self._stopped.set()

    def _follow(self) -> None:
        backoff = Backoff("follow the registry", logging.WARNING)
        with closing(self._rest):
            while not self._stopped.is_set():
                try:
                    pause = self._fetch() if self._revision is None else self._poll(self._revision)
                except Exception as error:
                    if self._stopped.is_set():
                        return
                    if isinstance(error, AdminError) and error.status:
                        self._refusal = error
                    self._last_call_failed, pause = True, backoff.failed(error)
                else:
                    backoff.succeeded()
                self._tried_once.set()
                self._stopped.wait(pause)

    def _fetch(self) -> float:
        """Returns the seconds to wait before the next call, as `_poll` does."""
        answer = self._rest.poll("/registry", Listing, REPLY_SECONDS, app=self._app)
        if not self._update(answer.body):
            raise JobrollError("The admin's listing does not match its own hash.")
        return answer.retry_after

    def _poll(self, since: int) -> float:
        # After an outage the admin may have been restored from a backup. A long poll would not
        # show that until it ends.
        wait = 0 if self._last_call_failed else LONG_POLL_SECONDS
        query = {"app": self._app, "since": since, "wait": wait}
        try:
            answer = self._rest.poll("/registry/delta", Delta, wait + REPLY_SECONDS, **query)
        except AdminError as error:
            if error.status != 410:
                raise
            self._revision = None
            return 0
        if not self._update(answer.body):
            self._revision = None
        return answer.retry_after

    def _update(self, reply: Listing | Delta) -> bool:
        """Returns False if the replica's hash would then differ from the admin's."""
        with self._updating:
            if self._stopped.is_set():
                return True
            replica = self._replica
            changes = replica.apply(reply) if isinstance(reply, Delta) else replica.replace(reply)
            if changes is None:
                return False
            self._revision, self.confirmed_at = reply.revision, time.monotonic()
            self._last_call_failed = False
            for change in changes:
                self._notify(change)
            return True

    def _notify(self, change: Change) -> None:
        if self._on_change and not self._stopped.is_set():
            try:
                self._on_change(change)
            except Exception:
                log.exception("The registry's on_change callback failed on %s.", change)
