"""Fixtures for everything. A test that takes `database_url` or `ctx` runs on every database."""

import itertools
import os
import shutil
from contextlib import ExitStack, closing
from functools import cache, partial

import pytest
from flask import Flask
from hypothesis import settings as hypothesis_settings
from jinja2 import FileSystemBytecodeCache
from werkzeug import security

from harness.admin import ACCESS_TOKEN, API_TOKEN, PASSWORD, Admin
from harness.databases import SERVERS, MissingProgram
from harness.stub import Stub
from jobroll_admin.config import Settings
from jobroll_admin.context import Context
from jobroll_admin.db.connect import open_engine, parse_url
from jobroll_admin.db.migrate import migrate
from jobroll_admin.db.tables import metadata
from jobroll_admin.startup import prepare
from tests.support.world import World

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--databases",
        default="sqlite,postgres,mariadb",
        help="Which of sqlite, postgres, pgbouncer, mariadb and mysql the database tests run on.",
    )
    parser.addoption(
        "--instead",
        action="append",
        default=[],
        metavar="KIND=OTHER",
        help="Start another kind of server wherever one is asked for, as in postgres=pgbouncer.",
    )
    parser.addoption("--no-skips", action="store_true", help="Fail a test that would be skipped.")


def pytest_generate_tests(metafunc):
    chosen = any(
        "database" in str(mark.args[0]).split(",")
        for mark in metafunc.definition.iter_markers("parametrize")
    )
    if "database" in metafunc.fixturenames and not chosen:
        metafunc.parametrize("database", metafunc.config.getoption("databases").split(","))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and isinstance(call.excinfo.value, MissingProgram):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1], str(call.excinfo.value))
    if report.skipped and item.config.getoption("no_skips"):
        report.outcome, report.longrepr = "failed", f"Skipped, under --no-skips: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """No test sees the settings of whoever runs it, or writes to their home folder."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("JOBROLL_")]:
            patch.delenv(name)
        patch.setenv("JOBROLL_STATE_DIR", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _quick_sites(tmp_path_factory):
    """In this process, scrypt has a low cost and each template is compiled only once.

    Admins that run as processes of their own are as in production.
    """
    cheap = partial(security.generate_password_hash, method="scrypt:256:8:1")
    compiled = FileSystemBytecodeCache(tmp_path_factory.mktemp("templates"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(security, "generate_password_hash", cheap)
        patch.setattr(Flask, "jinja_options", {"bytecode_cache": compiled})
        yield


@pytest.fixture(scope="session")
def server(pytestconfig):
    """`server("postgres")` is started on first use, and shared by all tests."""
    instead = dict(pair.split("=") for pair in pytestconfig.getoption("instead"))
    with ExitStack() as stack:
        yield cache(lambda kind: stack.enter_context(SERVERS[instead.get(kind, kind)]()))


@pytest.fixture(scope="session")
def _migrated(server, tmp_path_factory):
    @cache
    def migrated(kind):
        folder = tmp_path_factory.mktemp("template")
        url = f"sqlite:///{folder}/db" if kind == "sqlite" else server(kind).create_database()
        migrate(parse_url(url))
        return url

    return migrated


@pytest.fixture(scope="session")
def _shared_engines():
    """A new engine compiles every statement anew, which takes longer than most tests."""
    return cache(open_engine)


@pytest.fixture
def database_url(database, _migrated, _shared_engines, request):
    """A database with the schema and no rows."""
    if database == "sqlite":
        return request.getfixturevalue("sqlite_url")
    url = _migrated(database)
    with _shared_engines(parse_url(url)).begin() as conn:
        for table in metadata.tables.values():
            conn.execute(table.delete())
    return url


@pytest.fixture
def empty_url(database, server, tmp_path):
    return (
        f"sqlite:///{tmp_path}/new.db"
        if database == "sqlite"
        else server(database).create_database()
    )


@pytest.fixture
def make_ctx(tmp_path):
    """Services in this process, on SQLite unless `database_url` is among the settings."""
    made = []

    def make(**settings):
        secrets = {"access_token": ACCESS_TOKEN, "api_token": API_TOKEN, "admin_password": PASSWORD}
        made.append(Context(Settings(**{"data_dir": tmp_path / "data"} | secrets | settings)))
        prepare(made[-1])
        return made[-1]

    yield make
    for ctx in made:
        ctx.db.close()


@pytest.fixture
def ctx(make_ctx, database, database_url, _shared_engines):
    with pytest.MonkeyPatch.context() as patch:
        if database != "sqlite":
            patch.setattr("jobroll_admin.db.database.open_engine", _shared_engines)
        return make_ctx(database_url=database_url)


@pytest.fixture
def sqlite_url(_migrated, tmp_path):
    """As `database_url`, for tests that are not about SQL."""
    copy = shutil.copy(parse_url(_migrated("sqlite")).database, tmp_path / "jobroll.db")
    return f"sqlite:///{copy}"


@pytest.fixture
def sqlite_ctx(make_ctx, sqlite_url):
    return make_ctx(database_url=sqlite_url)


def _admins(tmp_path_factory):
    folder, made, numbers = tmp_path_factory.mktemp("admins"), [], itertools.count()

    def make(**settings):
        made.append(Admin(folder / f"node-{next(numbers)}", **settings))
        return made[-1]

    yield make
    for admin in made:
        admin.close()
        if admin.process:
            print(admin.log)


@pytest.fixture
def make_admin(tmp_path_factory):
    """`make_admin(**settings).start()` is a real admin process, killed when the test ends."""
    yield from _admins(tmp_path_factory)


@pytest.fixture(scope="module")
def make_module_admin(tmp_path_factory):
    yield from _admins(tmp_path_factory)


@pytest.fixture(scope="module")
def admin(make_module_admin):
    """One admin on SQLite for a whole module, whose tests keep apart by using `app`."""
    return make_module_admin().start()


@pytest.fixture
def app(_numbers=itertools.count()):  # noqa: B008
    """The name of an app that no other test uses."""
    return f"app-{next(_numbers)}"


@pytest.fixture
def make_stub():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(closing(Stub(*args, **options)))


@pytest.fixture
def world(ctx):
    return World(ctx)
