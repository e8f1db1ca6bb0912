"""Discovery for any program: live addresses of executors, with no network call to read them."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Self

from jobroll_executor.credentials import find_admin
from jobroll_executor.discovery.picker import Picker
from jobroll_executor.discovery.replica import Replica
from jobroll_executor.errors import JobrollError, NoExecutor
from jobroll_executor.replies import Change

if TYPE_CHECKING:
    from jobroll_executor.discovery.follower import Follower


class Registry:
    """A local copy of the registry, kept current in the background and safe to share by threads.

    While the admin is away it serves its last copy, and `age` says how old that is.

    Args:
        admin: The admin's URL, or one for each node. Default: JOBROLL_ADMIN_URL.
        token: An executor token or an API token. Default: JOBROLL_ACCESS_TOKEN.
        app: Follow only this app.
        on_change: Called in the background with each `Change`, first for the executors already
            there. The copy is not updated until it returns.
    """

    def __init__(
        self,
        *,
        admin: str | Sequence[str] | None = None,
        token: str | None = None,
        app: str | None = None,
        on_change: Callable[[Change], object] | None = None,
    ) -> None:
        self._admin, self._token, self._app, self._on_change = admin, token, app, on_change
        self._replica = Replica()
        self._follower: Follower | None = None
        self._pid: int | None = None

    def start(self) -> None:
        """Fetch the registry and begin to follow it. Raises if the admin refuses the token."""
        # Imported late: requests alone takes longer to import than the rest of the package.
        from jobroll_executor.discovery.follower import Follower

        if self._pid == os.getpid():
            return
        access = find_admin("access_token", self._admin, self._token)
        self._follower = Follower(access, self._replica, self._app, self._on_change)
        self._follower.start()
        self._pid = os.getpid()

    def stop(self) -> None:
        # A forked child inherits this object, but not its thread.
        if self._follower and self._pid == os.getpid():
            self._pid = None
            self._follower.stop()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @property
    def age(self) -> float:
        """Seconds since the admin last confirmed the copy: about 10 at most while all is well."""
        return time.monotonic() - self._follower.confirmed_at if self._follower else math.inf

    def apps(self) -> list[str]:
        """The apps that have an executor."""
        with self._replica.lock:
            return sorted(self._replica.apps)

    def executors(self, app: str) -> dict[str, dict[str, str]]:
        """The metadata of each of an app's executors, by address."""
        with self._replica.lock:
            addresses = self._picker(app, None).addresses
            return {address: dict(self._replica.apps[app][address]) for address in addresses}

    def addresses(self, app: str, *, metadata: Mapping[str, object] | None = None) -> list[str]:
        """The sorted addresses of an app's executors, or of those that have all of `metadata`."""
        with self._replica.lock:
            return list(self._picker(app, metadata).addresses)

    def pick(
        self,
        app: str,
        *,
        route: Literal["round", "random"] = "round",
        key: str | int | None = None,
        metadata: Mapping[str, object] | None = None,
    ) -> str:
        """One of `addresses`, or raises NoExecutor.

        With a `key`, every client picks the same one, and a join or a removal moves only that
        executor's share of the keys.
        """
        if route not in ("round", "random"):
            raise JobrollError(f'route must be "round" or "random", or give key=; got {route!r}.')
        with self._replica.lock:
            picker = self._picker(app, metadata)
            if picker.addresses:
                if key is not None:
                    return picker.for_key(str(key))
                return picker.next_in_turn() if route == "round" else picker.at_random()
        labels = f" with metadata {dict(metadata)}" if metadata else ""
        unknown = " The admin has not answered yet." if self.age == math.inf else ""
        raise NoExecutor(f"App {app!r} has no executor{labels}.{unknown}")

    def _picker(self, app: str, metadata: Mapping[str, object] | None) -> Picker:
        if self._follower is None:
            raise JobrollError("Start the registry first: `with Registry() as registry:`.")
        return self._replica.picker(app, metadata)
