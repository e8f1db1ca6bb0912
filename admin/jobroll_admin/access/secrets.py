"""Generated secrets, kept in the database so that all nodes agree."""

from hashlib import sha256
from secrets import token_hex

from sqlalchemy import Connection, select

from jobroll_admin.db.sets import upsert
from jobroll_admin.db.tables.cluster import secrets


def new_token() -> str:
    return token_hex(24)


def digest(text: str) -> str:
    """What a token is stored and looked up by, so that neither a dump nor timing reveals it."""
    return sha256(text.encode(errors="replace")).hexdigest()


def read_secret(conn: Connection, name: str) -> str | None:
    value: str | None = conn.scalar(select(secrets.c.value).where(secrets.c.name == name))
    return value


def ensure_secret(conn: Connection, name: str, configured: str | None = None) -> str:
    """The stored secret, generated if there is none. A configured one replaces it."""
    row = {"name": name, "value": configured or new_token()}
    upsert(conn, secrets, [row], replace=["value"] if configured else [])
    return read_secret(conn, name) or row["value"]
