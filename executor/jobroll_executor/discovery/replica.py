"""A local copy of the registry, which takes a change only if its hash then equals the admin's."""

import threading
from collections.abc import Mapping
from typing import Literal

import msgspec

from jobroll_executor.digest import entry_digest, format_digest
from jobroll_executor.discovery.picker import Picker

# Filters are few in practice. This bounds a caller who makes them from user input.
MOST_PICKERS = 1000

Metadata = dict[str, str]
Labels = frozenset[tuple[str, str]]


class Change(msgspec.Struct, frozen=True):
    """An executor joined (`add`), changed its metadata (`update`), or is gone or drained."""

    action: Literal["add", "update", "remove"]
    app: str
    address: str
    metadata: Metadata = {}


class Delta(msgspec.Struct):
    revision: int
    hash: str
    events: list[Change]


class Member(msgspec.Struct):
    address: str
    metadata: Metadata = {}


class Snapshot(msgspec.Struct):
    revision: int
    hash: str
    apps: dict[str, list[Member]]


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
        return self._become(wanted, delta.hash)

    def replace(self, snapshot: Snapshot) -> list[Change] | None:
        wanted: dict[tuple[str, str], Metadata | None] = {
            (app, address): None for app, members in self.apps.items() for address in members
        }
        for app, listed in snapshot.apps.items():
            wanted.update(((app, member.address), member.metadata) for member in listed)
        return self._become(wanted, snapshot.hash)

    def _become(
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
                self._make(change)
        return changes

    def _make(self, change: Change) -> None:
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
