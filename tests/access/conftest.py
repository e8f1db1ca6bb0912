from contextlib import ExitStack, closing

import pytest

from harness.admin import PASSWORD
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.app import create_app
from jobroll_admin.intake import Intake
from jobroll_admin.services.accounts import users


@pytest.fixture
def make_site():
    """A node's Flask application, on these services."""
    with ExitStack() as stack:
        yield lambda ctx: create_app(stack.enter_context(closing(Intake(ctx))))


@pytest.fixture
def site(make_site, sqlite_ctx):
    return make_site(sqlite_ctx)


@pytest.fixture
def add_user():
    def add(ctx, name="ada", is_admin=False, **grants):
        return users.create_user(ctx, SYSTEM, name, PASSWORD, grants, is_admin)

    return add
