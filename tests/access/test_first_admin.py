import hashlib
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from harness.admin import PASSWORD
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.config import Settings
from jobroll_admin.context import Context
from jobroll_admin.errors import Unauthenticated
from jobroll_admin.services.accounts import first_admin, passwords, sessions, users
from jobroll_admin.startup import prepare, prepare_database
from jobroll_executor.cli import main
from tests.access.test_users import sign_in


@pytest.fixture
def unstarted(tmp_path):
    with ExitStack() as stack:

        def make(folder="data", **settings):
            ctx = Context(Settings(data_dir=tmp_path / folder, **settings))
            stack.enter_context(closing(ctx.db))
            return ctx

        yield make


def shown(*lines):
    return re.findall(r"with the password (\w{20})$", "\n".join(lines), re.MULTILINE)


def files_of(ctx):
    return b"".join(path.read_bytes() for path in ctx.settings.data_dir.iterdir())


def reset(ctx, *arguments, **options):
    env = {"JOBROLL_DATA_DIR": str(Path(ctx.db.url.database).parent)}
    return CliRunner().invoke(main, ["reset-password", *arguments], env=env, **options)


def test_of_three_nodes_starting_together_one_shows_the_password(unstarted, database_url):
    nodes = [unstarted(f"node-{n}", database_url=database_url) for n in range(3)]
    with ThreadPoolExecutor(3) as pool:
        [password] = shown(*(line for notes in pool.map(prepare, nodes) for line in notes))
    assert sign_in(nodes[0], "admin", password).is_admin
    assert not any(password.encode() in files_of(node) for node in nodes)


def test_a_later_start_hashes_nothing_and_leaves_a_deleted_admin_deleted(
    sqlite_ctx, add_user, monkeypatch
):
    add_user(sqlite_ctx, is_admin=True)
    users.delete_user(sqlite_ctx, SYSTEM, users.find_user(sqlite_ctx, SYSTEM, "admin").id)
    monkeypatch.delattr(passwords, "hash_password")
    assert prepare(sqlite_ctx) == []
    assert users.find_user(sqlite_ctx, SYSTEM, "admin") is None


def test_the_demo_prints_its_password_on_every_start_for_as_long_as_it_works(unstarted):
    ctx = unstarted()
    [password] = shown(*prepare(ctx, demo=True))
    assert shown(*prepare(ctx, demo=True)) == [password]
    first_admin.reset_password(ctx, "admin", PASSWORD)
    assert prepare(ctx, demo=True) == ["Sign in as admin with the password that you set."]
    assert password.encode() not in files_of(ctx)


def test_an_import_before_the_first_start_does_not_lock_everyone_out(unstarted):
    ctx = unstarted(admin_password=PASSWORD)
    prepare_database(ctx)
    users.import_user(ctx, SYSTEM, "admin", hashlib.md5(b"123456").hexdigest(), {}, True)
    assert prepare(ctx) == []
    assert sign_in(ctx, "admin").is_admin


def test_reset_password_ends_sessions_lifts_throttling_and_prints_a_new_one(sqlite_ctx):
    session = sessions.sign_in(sqlite_ctx, "admin", PASSWORD, "127.0.0.1", "console")
    for _ in range(10):
        with pytest.raises(Unauthenticated):
            sign_in(sqlite_ctx, "admin", "a guess")
    [password] = shown(reset(sqlite_ctx).output)
    assert sign_in(sqlite_ctx, "admin", password).is_admin
    with pytest.raises(Unauthenticated):
        sessions.principal_for_session(sqlite_ctx, session, "console")


def test_reset_password_takes_a_piped_password_and_promotes_nobody(sqlite_ctx, add_user):
    add_user(sqlite_ctx)
    result = reset(sqlite_ctx, "ADA", "--ask", input="\ufeffmy own secret\r\n")
    assert result.exit_code == 0 and "my own secret" not in result.output
    assert not sign_in(sqlite_ctx, "ada", "my own secret").is_admin
    assert "There is no user 'bob'" in reset(sqlite_ctx, "bob").output


def test_reset_password_in_the_wrong_folder_says_so(unstarted):
    ctx = unstarted("elsewhere")
    result = reset(ctx)
    assert result.exit_code == 1 and "There is no database in" in result.output
    assert not ctx.settings.data_dir.exists()
