"""The user `admin`: made on a cluster's first start, and the way back in after a lockout."""

from sqlalchemy import Connection

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.access.secrets import ensure_secret, read_secret
from jobroll_admin.context import Context
from jobroll_admin.errors import NotFound
from jobroll_admin.services.accounts import passwords, user_store

FIRST_ADMIN = "admin"
# Once this is stored, no start brings back an `admin` whom someone has deleted on purpose.
DONE = "first_admin"


def ensure_first_admin(ctx: Context) -> str | None:
    """Returns the password if this call generated it. Of nodes that start together, one does."""
    with ctx.db.read() as conn:
        if read_secret(conn, DONE):
            return None
    configured = ctx.settings.admin_password
    password = configured.get_secret_value() if configured else passwords.generate_password()
    hashed = passwords.hash_password(password)

    def create(conn: Connection) -> bool:
        user_store.lock_users(conn)
        if read_secret(conn, DONE):
            return False
        ensure_secret(conn, DONE)
        # An import, or a reset, may have come before the first start.
        if (row := user_store.row_named(conn, FIRST_ADMIN)) and row.password_hash and row.is_admin:
            return False
        _restore(conn, ctx.db.now(), FIRST_ADMIN, hashed)
        return True

    return password if ctx.db.write(create) and not configured else None


def is_first_admins_password(ctx: Context, password: str | None) -> bool:
    with ctx.db.read() as conn:
        row = user_store.row_named(conn, FIRST_ADMIN)
    return bool(password and row and passwords.matches(row.password_hash, password))


def reset_password(ctx: Context, name: str, password: str) -> user_store.User:
    """Needs no rights, only the database. It also recreates `admin`, or restores its rights."""
    hashed = passwords.hash_new_password(password)

    def reset(conn: Connection) -> user_store.User:
        user_store.lock_users(conn)
        return _restore(conn, ctx.db.now(), name, hashed)

    return ctx.db.write(reset)


def _restore(conn: Connection, now: int, name: str, hashed: str) -> user_store.User:
    is_first = user_store.name_key(name) == user_store.name_key(FIRST_ADMIN)
    row = user_store.row_named(conn, name)
    if row is None:
        if not is_first:
            raise NotFound(f"There is no user {name!r}. With no name, this resets {FIRST_ADMIN}.")
        return user_store.add_user(conn, now, SYSTEM, FIRST_ADMIN, {}, True, password_hash=hashed)
    user = user_store.user_from(row)
    user_store.set_rights(conn, now, SYSTEM, user, user.grants, user.is_admin or is_first)
    user_store.set_password(conn, now, SYSTEM, user, hashed)
    return user
