"""A member is one address of one app: a registered executor, a hand-entered address, or both."""

from collections.abc import Collection, Iterator
from hashlib import blake2b
from typing import Any

from msgspec import Struct, json
from sqlalchemy import ColumnElement, Connection, Row, func, select

from jobroll_admin.db.sets import among, upsert
from jobroll_admin.db.tables.registry import apps, drains, job_registry, manual_addresses
from jobroll_admin.model.protocols import Protocol, protocol_of

Key = tuple[str, str]
"""An app and an address."""


class Details(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a heartbeat tells about its executor."""

    boot: str | None = None
    """Random for each start. Only Jobroll's own executors send it, and the next five fields."""
    handlers: tuple[str, ...] | None = None
    jobs: tuple[str, ...] = ()
    metadata: dict[str, str] = {}
    scripts: bool = False
    slots: int = 0
    """How many runs it can execute at once. 0 if it does not say."""
    names_app: bool = False
    """It sends its app's name in a header, as only XXL-JOB's newest dialect does."""
    token_id: str | None = None


class Member(Struct, frozen=True, omit_defaults=True, gc=False):
    app: str
    address: str
    joined_at: int
    details: Details = Details()
    manual: bool = False
    unlisted: bool = False
    """Its app has a hand-entered list, and it is not on it."""
    draining: bool = False

    @property
    def id(self) -> str:
        """The same through restarts, like the drain that it is used to set."""
        return blake2b(f"{self.app}\0{self.address}".encode(), digest_size=8).hexdigest()

    @property
    def protocol(self) -> Protocol:
        return protocol_of(self.address, self.details.boot)

    @property
    def takes_work(self) -> bool:
        return not (self.draining or self.unlisted)

    @property
    def discoverable(self) -> bool:
        return self.takes_work and not self.protocol.pulls

    def can_run(self, handler: str | None) -> bool:
        """None stands for a script. An executor that does not say what it has is given a try."""
        handlers = self.details.handlers
        if handlers is None or not self.takes_work:
            return self.takes_work
        return self.details.scripts if handler is None else handler in handlers


def load_members(conn: Connection, keys: Collection[Key] | None = None) -> dict[Key, Member]:
    """The members with these keys, or all of them."""

    def rows(
        app: ColumnElement[str], *others: ColumnElement[Any]
    ) -> Iterator[Row[*tuple[Any, ...]]]:
        query = select(app, *others)
        if keys is not None:
            query = query.where(among(app, {key[0] for key in keys}))
            if app is registry.registry_key:
                query = query.where(among(registry.registry_value, {key[1] for key in keys}))
        return iter(conn.execute(query))

    registry = job_registry.c
    drained = {(app, address) for app, address in rows(*drains.c)}
    manual = manual_addresses.c
    entered = rows(manual.app, func.coalesce(manual.same_as, manual.address), manual.added_at)
    listed = {(app, address): at for app, address, at in entered}
    listing_apps = {app for app, _ in listed}
    found = {key: (at, Details()) for key, at in listed.items()}
    for app, address, at, details in rows(
        registry.registry_key, registry.registry_value, registry.joined_at, registry.details
    ):
        found[app, address] = at, json.decode(details, type=Details)
    return {
        key: Member(
            *key,
            joined_at=at,
            details=details,
            manual=key in listed,
            unlisted=key[0] in listing_apps and key not in listed,
            draining=key in drained,
        )
        for key, (at, details) in found.items()
        if keys is None or key in keys
    }


def ensure_apps(conn: Connection, now: int, names: Collection[str]) -> None:
    # Asking first keeps each repeat from using up an id.
    known = set(conn.scalars(select(apps.c.name).where(among(apps.c.name, names))))
    rows = [{"name": name, "created_at": now} for name in names if name not in known]
    upsert(conn, apps, rows, key=["name"])
