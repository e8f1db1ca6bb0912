import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from harness.admin import ACCESS_TOKEN, API_TOKEN
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.db.tables.access import api_tokens
from jobroll_admin.errors import Forbidden, Invalid, NotFound, Unauthenticated
from jobroll_admin.services.accounts import tokens, users
from jobroll_admin.services.accounts.grants import ROLES, greater, lesser, principal_with
from jobroll_admin.services.accounts.tokens import create_token, principal_for_token
from jobroll_executor.credentials import Credentials
from tests.access.visitors import skip_ahead

any_grants = st.dictionaries(st.sampled_from(["a", "b", "*"]), st.sampled_from(list(ROLES)))


def test_the_configured_and_the_local_token_are_administrators_and_no_other_is(sqlite_ctx):
    local = Credentials.read(sqlite_ctx.settings.data_dir).api_token
    assert principal_for_token(sqlite_ctx, f" {API_TOKEN}\n").is_admin
    assert principal_for_token(sqlite_ctx, local).is_admin
    for wrong in (" ", ACCESS_TOKEN, API_TOKEN.upper(), "jobroll_\0é\ud800"):
        with pytest.raises(Unauthenticated):
            principal_for_token(sqlite_ctx, wrong)


def test_a_token_is_stored_hashed_and_dies_on_every_node_when_revoked(
    ctx, make_ctx, database_url, add_user
):
    other_node, ada = make_ctx(database_url=database_url), add_user(ctx, billing="editor")
    record, secret = create_token(ctx, ada.principal(), "ci", {"billing": "operator"})
    with ctx.db.read() as conn:
        assert secret[8:-4] not in repr(conn.execute(select(api_tokens)).all())
    who = principal_for_token(other_node, secret)
    assert (who.name, who.grants) == ("ada (token ci)", {"billing": "operator"})
    assert tokens.list_tokens(ctx, ada.principal()).items[0].used_at
    tokens.revoke_token(ctx, ada.principal(), record.id)
    with pytest.raises(Unauthenticated):
        principal_for_token(other_node, secret)


def test_a_token_shrinks_with_its_owners_rights_and_dies_with_its_owner(ctx, add_user):
    ada = add_user(ctx, is_admin=True)
    _, secret = create_token(ctx, ada.principal(), "all", {}, is_admin=True)
    assert principal_for_token(ctx, secret).is_admin
    users.update_user(ctx, SYSTEM, ada.id, is_admin=False, grants={"billing": "viewer"})
    who = principal_for_token(ctx, secret)
    assert (who.is_admin, who.everywhere, who.grants) == (False, None, {"billing": "viewer"})
    users.delete_user(ctx, SYSTEM, ada.id)
    with pytest.raises(Unauthenticated):
        principal_for_token(ctx, secret)
    # As if it had been made in the instant of the deletion.
    _, orphan = create_token(ctx, ada.principal(), "late", {}, is_admin=True)
    with pytest.raises(Unauthenticated):
        principal_for_token(ctx, orphan)


def test_a_token_expires(ctx):
    _, secret = create_token(ctx, SYSTEM, "t", {"*": "viewer"}, expires_at=ctx.db.now() + 600_000)
    assert principal_for_token(ctx, secret).everywhere == "viewer"
    skip_ahead(ctx, 600_000)
    with pytest.raises(Unauthenticated, match="expired at"):
        principal_for_token(ctx, secret)


def test_nobody_makes_a_token_beyond_their_rights_or_touches_anothers(sqlite_ctx, add_user):
    ada, bob = (
        add_user(sqlite_ctx, billing="viewer").principal(),
        add_user(sqlite_ctx, "bob").principal(),
    )
    for asked in ({"grants": {"billing": "operator"}}, {"grants": {}, "is_admin": True}):
        with pytest.raises(Forbidden):
            create_token(sqlite_ctx, ada, "t", **asked)
    with pytest.raises(Invalid, match="grants must"):
        create_token(sqlite_ctx, ada, "t", {})
    record, secret = create_token(sqlite_ctx, ada, "t", {"*": "editor"})
    token = principal_for_token(sqlite_ctx, secret)
    assert (token.everywhere, token.grants) == (None, {"billing": "viewer"})
    with pytest.raises(Forbidden):
        create_token(sqlite_ctx, token, "successor", {"billing": "viewer"})
    assert tokens.list_tokens(sqlite_ctx, bob).items == []
    with pytest.raises(NotFound):
        tokens.revoke_token(sqlite_ctx, bob, record.id)


@given(any_grants, any_grants)
def test_combined_grants_allow_exactly_what_both_or_either_allow(first, second):
    one, other, both, either = (
        principal_with("", False, grants, None)
        for grants in (first, second, lesser(first, second), greater(first, second))
    )
    for app in ("a", "b", "unnamed"):
        for role in ROLES:
            assert both.can(role, app) == (one.can(role, app) and other.can(role, app))
            assert either.can(role, app) == (one.can(role, app) or other.can(role, app))
