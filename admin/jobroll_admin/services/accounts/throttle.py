"""Limits on wrong passwords, counted in the database so that all nodes share them.

The tight limit is on one name from one origin, so a stranger's guesses lock out only the stranger.
Two wider ones stop guesses spread over many names or many origins; they spare the origin that the
user last signed in from.
"""

import ipaddress
import math

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from jobroll_admin.db.tables.access import sign_in_failures as failures
from jobroll_admin.errors import TooMany
from jobroll_admin.text import NAME_LIMIT, storable
from jobroll_admin.times import MINUTE

WINDOW_MS = 10 * MINUTE
NAME_AND_ADDRESS_LIMIT = 10
NAME_OR_ADDRESS_LIMIT = 100


class Throttled(TooMany):
    def __init__(self, minutes: int) -> None:
        super().__init__(f"Too many wrong passwords. Try again in {minutes} min.")
        self.minutes = minutes


def origin_of(address: str | None) -> str:
    """Whoever has one IPv6 address has its whole /64."""
    try:
        ip = ipaddress.ip_address(address or "")
    except ValueError:
        return storable(address or "unknown", NAME_LIMIT)
    if isinstance(ip, ipaddress.IPv6Address):
        return str(ip.ipv4_mapped or ipaddress.IPv6Network((int(ip), 64), strict=False))
    return str(ip)


def check(conn: Connection, now: int, name_key: str, origin: str, *, familiar: bool) -> None:
    by_name, by_origin = failures.c.name_key == name_key, failures.c.origin == origin
    limits: list[tuple[ColumnElement[bool], int]] = [(by_name & by_origin, NAME_AND_ADDRESS_LIMIT)]
    if not familiar:
        limits += [(by_name, NAME_OR_ADDRESS_LIMIT), (by_origin, NAME_OR_ADDRESS_LIMIT)]
    recent = select(failures.c.at).where(failures.c.at > now - WINDOW_MS)
    for counted, limit in limits:
        oldest = recent.where(counted).order_by(failures.c.at.desc()).offset(limit - 1).limit(1)
        if at := conn.scalar(oldest):
            raise Throttled(math.ceil((at + WINDOW_MS - now) / MINUTE))


def count_failure(conn: Connection, now: int, name_key: str, origin: str) -> None:
    conn.execute(delete(failures).where(failures.c.at <= now - WINDOW_MS))
    conn.execute(insert(failures).values(at=now, name_key=name_key, origin=origin))


def forgive(conn: Connection, name_key: str, origin: str) -> None:
    conn.execute(
        delete(failures).where(failures.c.name_key == name_key, failures.c.origin == origin)
    )
