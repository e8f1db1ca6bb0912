"""The tokens that executors and the admin show each other.

An app with a token of its own neither accepts nor receives the shared one.
"""

import shlex
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass

from sqlalchemy import select

from jobroll_admin.access.principal import Principal
from jobroll_admin.access.secrets import digest, read_secret
from jobroll_admin.config import Settings
from jobroll_admin.db.database import Database
from jobroll_admin.db.tables.registry import apps
from jobroll_admin.errors import Forbidden, Unauthenticated
from jobroll_admin.text import NAME_LIMIT
from jobroll_executor.wire import TOKEN_HEADER

SHARED_TOKEN = "access_token"
# XXL-JOB ships with this token, so everyone knows it.
WELL_KNOWN_TOKEN = "default_token"
# How long a token that was changed on another node may go on working here.
CACHE_SECONDS = 1


@dataclass(frozen=True)
class Scope:
    """The apps that a token may act for."""

    token_id: str
    own: frozenset[str]
    """The apps whose own token it is. Empty for the shared token."""
    excluded: frozenset[str] = frozenset()

    def covers(self, app: str) -> bool:
        return app in self.own if self.own else app not in self.excluded

    def require(self, app: str) -> None:
        if not self.covers(app):
            raise Forbidden(
                f"This access token is not the one for the app {app}. {_where_to_get(app)}"
            )


@dataclass(frozen=True)
class _Tokens:
    shared: list[str]
    own: Mapping[str, str]
    scopes: Mapping[str, Scope]


class ExecutorTokens:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        self._previous = settings.previous_access_token
        self._tokens = _Tokens([], {}, {})
        self._stale_at = 0.0
        self._loading = threading.Lock()

    def scope(self, token: str | None, app: str | None = None) -> Scope:
        """`app` is the one that the caller says it belongs to, for the message of a refusal."""
        if not token or not token.strip():
            raise Unauthenticated(
                f"No {TOKEN_HEADER} was sent. Jobroll never runs without one. {_where_to_get(app)}"
            )
        self.refresh()
        if scope := self._tokens.scopes.get(digest(token.strip())):
            return scope
        raise Unauthenticated(f"The access token is wrong. {_where_to_get(app)}")

    def cached_scope(self, token: str) -> Scope | None:
        """Never waits for the database. None means that `scope` must be asked."""
        fresh = time.monotonic() < self._stale_at
        return self._tokens.scopes.get(digest(token)) if fresh else None

    def for_executor(self, app: str, token_id: str | None) -> str:
        """What to send: during a rotation, the token that it sent us. Never waits to load."""
        tokens = self._tokens
        if app in tokens.own:
            return tokens.own[app]
        current, *previous = tokens.shared
        return next((token for token in previous if _token_id(token) == token_id), current)

    def reveal(self, who: Principal, app: str) -> str:
        who.require_admin()
        self.forget()
        self.refresh()
        return self.for_executor(app, None)

    def accepts_well_known(self) -> bool:
        self.refresh()
        return digest(WELL_KNOWN_TOKEN) in self._tokens.scopes

    def own_token(self, app: str) -> str | None:
        self.refresh()
        return self._tokens.own.get(app)

    def forget(self) -> None:
        self._stale_at = 0

    def refresh(self) -> None:
        if time.monotonic() < self._stale_at:
            return
        with self._loading:
            if time.monotonic() >= self._stale_at:
                self._tokens = self._load()
                self._stale_at = time.monotonic() + CACHE_SECONDS

    def _load(self) -> _Tokens:
        query = select(apps.c.name, apps.c.access_token).where(apps.c.access_token.is_not(None))
        with self._db.read() as conn:
            current = read_secret(conn, SHARED_TOKEN)
            own: dict[str, str] = {name: token for name, token in conn.execute(query)}  # noqa: C416
        previous = self._previous.get_secret_value() if self._previous else None
        shared = [token for token in (current, previous) if token]
        owners: dict[str, set[str]] = {}
        for app, token in own.items():
            owners.setdefault(token, set()).add(app)
        scopes = {t: Scope(_token_id(t), frozenset(), frozenset(own)) for t in shared}
        scopes |= {t: Scope(_token_id(t), frozenset(names)) for t, names in owners.items()}
        return _Tokens(shared, own, {digest(token): scope for token, scope in scopes.items()})


def _where_to_get(app: str | None) -> str:
    """The same for every app, so that it tells a stranger nothing about which apps there are."""
    name = shlex.quote(app[:NAME_LIMIT]) if app and app.isascii() and app.isprintable() else "NAME"
    return (
        f"An app may have a token of its own: `jobroll token --app {name}` prints the right one, "
        "and the console shows it on the app's page."
    )


def _token_id(token: str) -> str:
    """Enough of the hash to tell an old token from a new one."""
    return digest(token)[:8]
