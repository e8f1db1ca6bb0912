"""Making a database and a data folder ready to serve. Safe to repeat, and on many nodes at once."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import ProgrammingError

from jobroll_admin.access.executor_tokens import SHARED_TOKEN, WELL_KNOWN_TOKEN
from jobroll_admin.access.secrets import ensure_secret, new_token
from jobroll_admin.certificates import write_ca_bundle
from jobroll_admin.context import Context
from jobroll_admin.db.connect import error_codes
from jobroll_admin.db.migrate import migrate
from jobroll_admin.db.sets import upsert
from jobroll_admin.db.tables.registry import registry_state
from jobroll_admin.errors import Invalid, Unavailable
from jobroll_admin.services.accounts.first_admin import (
    FIRST_ADMIN,
    ensure_first_admin,
    is_first_admins_password,
)
from jobroll_executor.credentials import Credentials

# PostgreSQL's errors for a missing privilege and a missing schema.
CANNOT_CREATE = {"42501", "3F000"}

log = logging.getLogger(__name__)


def prepare(ctx: Context, *, demo: bool = False) -> list[str]:
    """Returns lines for the person starting the admin, such as a first password."""
    settings = ctx.settings
    prepare_database(ctx)
    configured = settings.access_token.get_secret_value() if settings.access_token else None
    access_token = ctx.db.write(lambda conn: ensure_secret(conn, SHARED_TOKEN, configured))
    old = Credentials.read(settings.data_dir)
    password = ensure_first_admin(ctx)
    if demo and not password and old and is_first_admins_password(ctx, old.demo_password):
        password = old.demo_password
    api_token = old.api_token if old else new_token()
    credentials = Credentials(
        settings.local_url, access_token, api_token, password if demo else None
    )
    with _writing_files():
        credentials.write(settings.data_dir)
        write_ca_bundle(settings.ca_bundle)
    if ctx.tokens.accepts_well_known():
        log.warning(
            "Executors may use %s as their access token. Everyone knows it, so anyone who can "
            "reach this port can receive runs and change jobs. Replace it: see Tokens in "
            "docs/xxl-job.md.",
            WELL_KNOWN_TOKEN,
        )
    return _login_notes(password, demo)


def _login_notes(password: str | None, demo: bool) -> list[str]:
    if password is None:
        return [f"Sign in as {FIRST_ADMIN} with the password that you set."] if demo else []
    login = f"Sign in as {FIRST_ADMIN} with the password {password}"
    once = "It is shown only this once. `jobroll reset-password` makes a new one."
    return [login] if demo else [login, once]


def prepare_database(ctx: Context) -> None:
    try:
        with _writing_files():
            ctx.settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            migrate(ctx.db.url)
    except Unavailable as error:
        where = ctx.db.url.set(query={}).render_as_string(hide_password=True)
        raise Unavailable(
            f"{error} Check that {where} exists and is running, or correct database_url."
        ) from None
    except ProgrammingError as error:
        if not error_codes(error.orig) & CANNOT_CREATE:
            raise
        raise Invalid(
            f"Cannot create Jobroll's tables: {str(error.orig).splitlines()[0]}. The schema must "
            "exist, and the user in database_url must own it or the database."
        ) from None
    first_state = dict.fromkeys(registry_state.c.keys(), 0)
    ctx.db.write(lambda conn: upsert(conn, registry_state, [first_state]))


@contextmanager
def _writing_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Invalid(
            f"Cannot write {error.filename}: {error.strerror}. "
            "Point data_dir, or a SQLite database_url, at a folder that you can write to."
        ) from None
