from contextlib import ExitStack, closing
from functools import partial

import pytest
from werkzeug import security

from harness.admin import PASSWORD
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.app import create_app
from jobroll_admin.intake import Intake
from jobroll_admin.services.accounts import users


@pytest.fixture(scope="module", autouse=True)
def _cheap_hashes():
    """Scrypt with a low cost, for speed. Admins that run as processes keep the real one."""
    cheap = partial(security.generate_password_hash, method="scrypt:256:8:1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(security, "generate_password_hash", cheap)
        yield


@pytest.fixture
def make_site():
    """A node's Flask application, on these services."""
    with ExitStack() as stack:
        yield lambda ctx: create_app(stack.enter_context(closing(Intake(ctx))))


@pytest.fixture
def sqlite_ctx(make_ctx):
    """Services on SQLite alone, for tests that are not about SQL."""
    return make_ctx()


@pytest.fixture
def site(make_site, sqlite_ctx):
    return make_site(sqlite_ctx)


@pytest.fixture
def add_user():
    def add(ctx, name="ada", is_admin=False, **grants):
        return users.create_user(ctx, SYSTEM, name, PASSWORD, grants, is_admin)

    return add
