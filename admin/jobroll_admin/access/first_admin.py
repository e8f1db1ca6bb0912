"""The user `admin`, made when a database has no administrator."""

from sqlalchemy import Connection

from jobroll_admin.access.passwords import generate_password, hash_password
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.access.users import add_user, has_admin, lock_users
from jobroll_admin.context import Context

FIRST_ADMIN = "admin"


def ensure_first_admin(ctx: Context) -> str | None:
    """Returns the password if this call generated it. Of nodes that start together, one does."""
    with ctx.db.read() as conn:
        if has_admin(conn):
            return None
    configured = ctx.settings.admin_password
    password = configured.get_secret_value() if configured else generate_password()
    hashed = hash_password(password)

    def create(conn: Connection) -> bool:
        lock_users(conn)
        if has_admin(conn):
            return False
        add_user(conn, ctx.db.now(), SYSTEM, FIRST_ADMIN, {}, is_admin=True, password_hash=hashed)
        return True

    return password if ctx.db.write(create) and not configured else None
