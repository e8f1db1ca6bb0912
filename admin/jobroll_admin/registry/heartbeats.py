"""Checking heartbeats and removals, and storing many of them in one transaction."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, Literal

from msgspec import Struct, json
from sqlalchemy import Connection, select, update

from jobroll_admin.db.database import Database
from jobroll_admin.db.sets import among, update_rows, upsert
from jobroll_admin.db.tables.registry import departures, job_registry
from jobroll_admin.errors import Invalid
from jobroll_admin.registry.addresses import Networks, clean_address
from jobroll_admin.registry.changes import changing
from jobroll_admin.registry.leases import Departure, delete_leases, load_leases, record_departures
from jobroll_admin.registry.members import Details, Key, ensure_apps
from jobroll_admin.text import UNSTORABLE, clean_app_name, clean_name
from jobroll_executor.wire import PULL_SCHEME, Presence, Registration

GROUP = "EXECUTOR"
# For this long, a heartbeat from a replaced boot is taken for a delayed one, and ignored.
DELAYED_MS = 10_000

KNOWN = among(job_registry.c.fingerprint, name="fingerprints")
RENEW = update(job_registry).where(KNOWN)
RENEWED = select(job_registry.c.id, job_registry.c.fingerprint, job_registry.c.runs).where(KNOWN)
BOOT_LIMIT = 64
NAMES_LIMIT = 2000
SLOTS_LIMIT = 1_000_000
METADATA_LIMIT = 64
METADATA_VALUE_LIMIT = 1024


class Beat(Struct, frozen=True, gc=False):
    kind: Literal["alive", "removal"]
    key: Key
    details: Details
    runs: str | None
    """As stored: the ids as JSON."""
    fingerprint: str


def make_beat(
    kind: Literal["alive", "removal"],
    key: Key,
    details: Details,
    runs: Sequence[int] | None = None,
) -> Beat:
    fingerprint = blake2b(json.encode((key, details), order="sorted"), digest_size=16).hexdigest()
    held = None if runs is None else json.encode(runs).decode()
    return Beat(kind, key, details, held, fingerprint)


def store_beats(db: Database, beats: Sequence[Beat]) -> bool:
    """Returns whether membership may have changed.

    Plain renewals go first, in a transaction that takes no cluster-wide lock. They cannot share
    one with the rest, which must lock the revision before any row.
    """
    # All the calls of an executor that is leaving go to `_change`, which keeps their order.
    leaving = {beat.key for beat in beats if beat.kind != "alive"}
    plain = {beat.fingerprint: beat for beat in beats if beat.key not in leaving}
    renewed = db.write(lambda conn: _renew(conn, db.now(), plain)) if plain else set()
    rest = [beat for beat in beats if beat.fingerprint not in renewed]
    if rest:
        db.write(lambda conn: _change(conn, db.now(), rest))
    return bool(rest)


def _renew(conn: Connection, now: int, beats: dict[str, Beat]) -> set[str]:
    known: dict[str, Any] = {"fingerprints": beats.keys()}
    matched = conn.execute(RENEW, known | {"update_time": now}).rowcount
    if matched == len(beats) and all(beat.runs is None for beat in beats.values()):
        return set(beats)
    rows = conn.execute(RENEWED, known).all()
    held = [(id, new) for id, fingerprint, old in rows if (new := beats[fingerprint].runs) != old]
    update_rows(conn, job_registry, ["runs"], held)
    return {row.fingerprint for row in rows}


def _change(conn: Connection, now: int, beats: Sequence[Beat]) -> None:
    """Play the beats in order against the stored rows, then write the difference."""
    keys = {beat.key for beat in beats}
    with changing(conn, now, keys):
        stored = load_leases(conn, keys)
        boots = {key: lease.boot for key, lease in stored.items()}
        ended = _ended_boots(conn, now, keys)
        alive: dict[Key, Beat] = {}
        departed: list[Departure] = []
        for beat in beats:
            key, boot = beat.key, beat.details.boot
            if beat.kind == "alive":
                if (*key, boot) in ended:
                    continue
                if (old := boots.get(key)) and old != boot:
                    departed.append(Departure(key, old, "replaced", now))
                boots[key], alive[key] = boot, beat
            elif boot:
                ended.add((*key, boot))
                departed.append(Departure(key, boot, "left", now, beat.runs))
            elif key in boots:
                departed.append(Departure(key, boots[key], "removed", now))
            if beat.kind != "alive" and key in boots and boot in (None, boots[key]):
                del boots[key]
                alive.pop(key, None)
        delete_leases(conn, [lease for key, lease in stored.items() if key not in boots])
        record_departures(conn, departed)
        ensure_apps(conn, now, {app for app, _ in alive})
        upsert(
            conn,
            job_registry,
            [_row(beat, now) for beat in alive.values()],
            key=["registry_key", "registry_value", "registry_group"],
            replace=["update_time", "details", "fingerprint", "runs"],
        )


def _ended_boots(conn: Connection, now: int, keys: set[Key]) -> set[tuple[Any, ...]]:
    """Boots that have left or been replaced, whose heartbeats must not count as joins."""
    gone = departures.c
    query = select(gone.app, gone.address, gone.boot).where(
        among(gone.app, {app for app, _ in keys}),
        among(gone.address, {address for _, address in keys}),
        (gone.reason == "left")
        | ((gone.reason == "replaced") & (gone.last_seen > now - DELAYED_MS)),
    )
    return set(map(tuple, conn.execute(query)))


def _row(beat: Beat, now: int) -> dict[str, Any]:
    return {
        "registry_group": GROUP,
        "registry_key": beat.key[0],
        "registry_value": beat.key[1],
        "update_time": now,
        "joined_at": now,
        "details": json.encode(beat.details).decode(),
        "fingerprint": beat.fingerprint,
        "runs": beat.runs,
    }


def read_registration(
    message: Registration, *, removal: bool, token_id: str, names_app: bool, networks: Networks
) -> Beat:
    if message.registry_group.strip().upper() != GROUP:
        raise Invalid(f"registryGroup must be {GROUP}; got {message.registry_group[:50]!r}.")
    app = clean_app_name(message.registry_key, "registryKey")
    address = clean_name(message.registry_value, "registryValue")
    presence = message.jobroll
    if not (presence and address.startswith(PULL_SCHEME)):
        address = clean_address(address, networks)
    if presence is None:
        details = Details(names_app=names_app, token_id=token_id)
        return make_beat("removal" if removal else "alive", (app, address), details)
    details = _details(presence, token_id)
    if removal or presence.leaving:
        return make_beat("removal", (app, address), details, presence.runs)
    return make_beat("alive", (app, address), details, presence.runs)


def _details(presence: Presence, token_id: str) -> Details:
    if len(boot := clean_name(presence.boot, "boot")) > BOOT_LIMIT:
        raise Invalid(f"boot must be at most {BOOT_LIMIT} characters.")
    if max(len(presence.handlers), len(presence.jobs)) > NAMES_LIMIT:
        raise Invalid(f"An executor may have at most {NAMES_LIMIT:,} handlers, and as many jobs.")
    if len(presence.metadata) > METADATA_LIMIT:
        raise Invalid(f"metadata may have at most {METADATA_LIMIT} entries.")
    for value in presence.metadata.values():
        if len(value) > METADATA_VALUE_LIMIT or UNSTORABLE.search(value):
            raise Invalid(
                f"A metadata value must be at most {METADATA_VALUE_LIMIT:,} characters, not NUL."
            )
    return Details(
        boot=boot,
        handlers=tuple(sorted(clean_name(name, "A handler's name") for name in presence.handlers)),
        jobs=tuple(sorted(clean_name(name, "A job's name") for name in presence.jobs)),
        metadata={clean_name(key, "A metadata key"): v for key, v in presence.metadata.items()},
        scripts=presence.scripts,
        slots=min(max(presence.slots, 0), SLOTS_LIMIT),
        token_id=token_id,
    )
