"""A local copy of the registry, which takes a change only if its hash then equals the admin's."""

import threading
from collections.abc import Mapping

from jobroll_executor.digest import entry_digest, format_digest
from jobroll_executor.discovery.picker import Picker
from jobroll_executor.replies import Change, Delta, Listing

# One picker is cached for each metadata filter. This bounds the cache if users supply the filters.
MOST_PICKERS = 1000

Metadata = dict[str, str]
Labels = frozenset[tuple[str, str]]


class Replica:
    """One thread changes it. Readers hold `lock`, and so see a whole revision or none of it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.apps: dict[str, dict[str, Metadata]] = {}
        self._pickers: dict[tuple[str, Labels], Picker] = {}
        self._digest = 0

    def picker(self, app: str, metadata: Mapping[str, object] | None) -> Picker:
        labels = frozenset(as_labels(metadata).items() if metadata else ())
        picker = self._pickers.get((app, labels))
        if picker is None:
            if len(self._pickers) >= MOST_PICKERS:
                del self._pickers[next(iter(self._pickers))]
            members = self.apps.get(app, {}).items()
            picker = Picker(address for address, found in members if _matches(found, labels))
            self._pickers[app, labels] = picker
        return picker

    def apply(self, delta: Delta) -> list[Change] | None:
        """Returns what changed, or None if the hashes would differ."""
        wanted = {
            (event.app, event.address): None if event.action == "remove" else event.metadata
            for event in delta.events
        }
        return self._update(wanted, delta.hash)

    def replace(self, listing: Listing) -> list[Change] | None:
        wanted: dict[tuple[str, str], Metadata | None] = {
            (app, address): None for app, members in self.apps.items() for address in members
        }
        for app, listed in listing.apps.items():
            wanted.update(((app, member.address), member.metadata) for member in listed)
        return self._update(wanted, listing.hash)

    def _update(
        self, wanted: Mapping[tuple[str, str], Metadata | None], expected_hash: str
    ) -> list[Change] | None:
        digest, changes = self._digest, []
        for (app, address), new in wanted.items():
            old = self.apps.get(app, {}).get(address)
            if old == new:
                continue
            for metadata in old, new:
                if metadata is not None:
                    digest ^= entry_digest(app, address, metadata)
            if new is None:
                changes.append(Change("remove", app, address, old or {}))
            else:
                changes.append(Change("add" if old is None else "update", app, address, new))
        if format_digest(digest) != expected_hash:
            return None
        with self.lock:
            self._digest = digest
            for change in changes:
                self._store(change)
        return changes

    def _store(self, change: Change) -> None:
        members = self.apps.setdefault(change.app, {})
        old = members.pop(change.address, None)
        new = None if change.action == "remove" else dict(change.metadata)
        if new is not None:
            members[change.address] = new
        elif not members:
            del self.apps[change.app]
        for (app, labels), picker in self._pickers.items():
            if app == change.app and _matches(old, labels) != _matches(new, labels):
                (picker.add if _matches(new, labels) else picker.remove)(change.address)


def as_labels(metadata: Mapping[str, object]) -> Metadata:
    return {str(key): str(value) for key, value in metadata.items()}


def _matches(metadata: Metadata | None, labels: Labels) -> bool:
    return metadata is not None and labels <= metadata.items()
