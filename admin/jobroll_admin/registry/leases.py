"""When each executor was last heard from, whether it is registered or has gone."""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from msgspec import json
from sqlalchemy import Connection, delete, select

from jobroll_admin.db.sets import among, upsert
from jobroll_admin.db.tables.registry import departures, job_registry
from jobroll_admin.registry.members import Details, Key


class Lease(NamedTuple):
    id: int
    key: Key
    boot: str | None
    last_seen: int
    runs: str | None


class Departure(NamedTuple):
    key: Key
    boot: str | None
    reason: Literal["left", "removed", "replaced", "expired"]
    """A boot that has `left` said so itself and takes no more work; `removed` named no boot."""
    last_seen: int
    runs: str | None = None


def load_leases(conn: Connection, keys: Collection[Key]) -> dict[Key, Lease]:
    query = select(job_registry).where(
        among(job_registry.c.registry_key, {app for app, _ in keys}),
        among(job_registry.c.registry_value, {address for _, address in keys}),
    )
    return {
        key: Lease(r.id, key, json.decode(r.details, type=Details).boot, r.update_time, r.runs)
        for r in conn.execute(query)
        if (key := (r.registry_key, r.registry_value)) in keys
    }


def delete_leases(conn: Connection, leases: Collection[Lease]) -> None:
    if leases:
        ids = [lease.id for lease in leases]
        conn.execute(delete(job_registry).where(among(job_registry.c.id, ids)))


def load_departures(
    conn: Connection, keys: Collection[Key]
) -> dict[tuple[Key, str | None], Departure]:
    query = select(departures).where(
        among(departures.c.app, {app for app, _ in keys}),
        among(departures.c.address, {address for _, address in keys}),
    )
    found = (
        Departure((r.app, r.address), r.boot or None, r.reason, r.last_seen, r.runs)
        for r in conn.execute(query)
    )
    return {(departure.key, departure.boot): departure for departure in found}


def record_departures(conn: Connection, departed: Iterable[Departure]) -> None:
    latest = {(d.key, d.boot): d for d in departed}
    rows = [
        dict(zip(departures.c.keys(), (*d.key, d.boot or "", *d[2:]), strict=True))
        for d in latest.values()
    ]
    upsert(conn, departures, rows, replace=["reason", "last_seen", "runs"])
