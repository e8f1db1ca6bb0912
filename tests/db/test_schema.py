import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from harness.admin import JOBROLL
from jobroll_admin.db.database import Database
from jobroll_admin.db.migrate import migrate
from jobroll_admin.db.tables import metadata
from jobroll_admin.errors import Conflict
from jobroll_admin.model.records import ACTIVE, STATES


def test_migrations_equal_the_declared_tables(ctx, database):
    def belongs(item, name, kind, is_stored, other):
        return is_stored or name != "ix_runs_active" or database in ("postgres", "pgbouncer")

    options = {"version_table": "jobroll_version", "compare_type": True, "include_object": belongs}
    with ctx.db.read() as conn:
        assert compare_metadata(MigrationContext.configure(conn, opts=options), metadata) == []


def test_no_other_state_sorts_between_the_active_ones():
    assert {state for state in STATES if min(ACTIVE) <= state <= max(ACTIVE)} == set(ACTIVE)


def test_processes_that_migrate_together_all_succeed_and_agree_on_the_token(empty_url, tmp_path):
    env = os.environ | {"JOBROLL_DATABASE_URL": empty_url}

    def token(_):
        return subprocess.check_output([*JOBROLL, "token"], env=env, cwd=tmp_path, text=True)

    with ThreadPoolExecutor(3) as pool:
        [agreed] = set(pool.map(token, range(3)))
    assert len(agreed.strip()) == 48


def test_a_database_from_a_newer_release_is_refused(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/100%25.db")) as db:
        migrate(db.url)
        db.write(lambda conn: conn.exec_driver_sql("UPDATE jobroll_version SET version_num = 'z'"))
        with pytest.raises(Conflict, match="newer Jobroll"):
            migrate(db.url)


def test_a_first_migration_that_was_cut_short_is_done_again(empty_url):
    with closing(Database(empty_url)) as db:
        migrate(db.url)
        for statement in ("DELETE FROM jobroll_version", "DROP TABLE runs"):
            db.write(lambda conn: conn.exec_driver_sql(statement))  # noqa: B023
        migrate(db.url)
        with db.read() as conn:
            assert conn.exec_driver_sql("SELECT count(*) FROM runs").scalar() == 0


def test_another_programs_table_is_never_touched(empty_url):
    with closing(Database(empty_url)) as db:
        db.write(lambda conn: conn.exec_driver_sql("CREATE TABLE jobs (theirs INTEGER)"))
        for _ in range(2):
            with pytest.raises(Conflict, match="table named jobs"):
                migrate(db.url)


def test_migrating_through_a_transaction_pooler_leaves_no_lock(server):
    url = server("pgbouncer").create_database()
    with closing(Database(url)) as db:
        for _ in range(2):
            migrate(db.url)
            with db.read() as conn:
                locks = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"
                assert conn.exec_driver_sql(locks).scalar() == 0
