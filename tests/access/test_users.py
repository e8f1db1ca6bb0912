import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from harness.admin import PASSWORD
from jobroll_admin.access import audit
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.db.tables.access import users as table
from jobroll_admin.errors import Conflict, Invalid, Unauthenticated
from jobroll_admin.services.accounts import sessions, users


def sign_in(ctx, name, password=PASSWORD):
    token = sessions.sign_in(ctx, name, password, "127.0.0.1", "console")
    return sessions.principal_for_session(ctx, token, "console")


def stored_hash(ctx, user):
    with ctx.db.read() as conn:
        return conn.scalar(select(table.c.password_hash).where(table.c.id == user.id))


def test_a_name_and_a_password_work_however_they_are_typed(ctx):
    users.create_user(ctx, SYSTEM, " Zoë ", "café au lait", {" billing ": " Viewer"})
    who = sign_in(ctx, "ZOE\u0308 ", "cafe\u0301 au lait\r\n")
    assert (who.name, who.grants, who.is_admin) == ("Zoë", {"billing": "viewer"}, False)
    with pytest.raises(Conflict, match="already a user Zoë"):
        users.create_user(ctx, SYSTEM, "zoë", PASSWORD, {})
    with pytest.raises(Unauthenticated):
        sign_in(ctx, "Zoë", "CAFÉ AU LAIT")
    with pytest.raises(Unauthenticated):
        sign_in(ctx, "Zo\0\ud800", "\0\ud800")


@pytest.mark.parametrize(
    ("name", "password", "grants", "cause"),
    [
        (" ", PASSWORD, {}, "name must not be blank"),
        ("a\nb", PASSWORD, {}, "control characters"),
        ("ada", "short", {}, "password must be 8 to 1,024 characters; got 5"),
        ("ada", "x" * 2000, {}, "got 2,000"),
        ("ada", PASSWORD, {"billing": "owner"}, "grants.billing must be viewer"),
        ("ada", PASSWORD, {"a": "viewer", "a ": "editor"}, "twice"),
    ],
    ids=range(6),
)
def test_a_bad_user_is_refused_with_the_cause(sqlite_ctx, name, password, grants, cause):
    with pytest.raises(Invalid, match=cause):
        users.create_user(sqlite_ctx, SYSTEM, name, password, grants)
    assert [user.name for user in users.list_users(sqlite_ctx, SYSTEM).items] == ["admin"]


def test_the_last_administrator_who_can_sign_in_stays(ctx):
    admin = users.find_user(ctx, SYSTEM, "admin")
    users.import_user(ctx, SYSTEM, "no password", "", {}, is_admin=True)
    with pytest.raises(Conflict, match="last administrator"):
        users.delete_user(ctx, SYSTEM, admin.id)
    with pytest.raises(Conflict, match="last administrator"):
        users.update_user(ctx, SYSTEM, admin.id, is_admin=False, password="another password")
    assert sign_in(ctx, "admin").is_admin


def test_of_administrators_removed_at_once_one_is_left(ctx, add_user):
    for number in range(5):
        add_user(ctx, f"boss {number}", is_admin=True)
    with ThreadPoolExecutor(6) as pool:
        everyone = users.list_users(ctx, SYSTEM).items
        tries = [pool.submit(users.delete_user, ctx, SYSTEM, user.id) for user in everyone]
    assert [type(each.exception()) for each in tries if each.exception()] == [Conflict]
    assert len(users.list_users(ctx, SYSTEM).items) == 1


@pytest.mark.parametrize("kind", ["md5", "sha256"])
def test_an_imported_hash_works_and_is_replaced_at_the_first_sign_in(ctx, kind):
    unsalted = hashlib.new(kind, "旧 pw".encode()).hexdigest()
    user = users.import_user(ctx, SYSTEM, "old", unsalted.upper(), {"billing": "editor"})
    assert unsalted not in stored_hash(ctx, user)
    with pytest.raises(Unauthenticated):
        sign_in(ctx, "old", unsalted)
    assert sign_in(ctx, "old", "旧 pw").can("editor", "billing")
    assert stored_hash(ctx, user).startswith("scrypt:")
    assert sign_in(ctx, "old", "旧 pw").name == "old"


@pytest.mark.parametrize("kind", ["md5", "sha256"])
def test_an_imported_123456_never_works(sqlite_ctx, kind):
    user = users.import_user(
        sqlite_ctx, SYSTEM, "old", hashlib.new(kind, b"123456").hexdigest(), {}
    )
    assert not user.has_password
    for password in ("123456", ""):
        with pytest.raises(Unauthenticated):
            sign_in(sqlite_ctx, "old", password)


def test_changes_to_a_user_are_audited_without_the_password(ctx, add_user):
    user = add_user(ctx, billing="viewer")
    users.update_user(ctx, SYSTEM, user.id, grants={"*": "editor"}, password="a new password")
    users.delete_user(ctx, SYSTEM, user.id)
    entries = audit.list_entries(ctx.db, SYSTEM, limit=4).items
    assert [(entry.action.kind, entry.action.detail) for entry in reversed(entries)] == [
        ("user.create", {"is_admin": False, "grants": {"billing": "viewer"}}),
        ("user.edit", {"grants": [{"billing": "viewer"}, {"*": "editor"}]}),
        ("user.password", {}),
        ("user.delete", {}),
    ]
