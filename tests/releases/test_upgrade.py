"""Upgrading a 0.1.0 database that was stopped in the middle of its work.

`0.1.0-busy` was written by that release. It has runs in every open state, waits and failures.
"""

import re
import sqlite3
from contextlib import closing, contextmanager

import pytest
from alembic import command
from sqlalchemy import Engine, MetaData, create_engine, event, select, text

from jobroll_admin.db import migrate as migration
from jobroll_admin.db.database import Database
from jobroll_admin.db.sequences import start_ids_at
from jobroll_admin.errors import Conflict
from jobroll_admin.model.records import ACTIVE
from jobroll_admin.services.jobs.queries import list_waits
from tests.releases.record import FOLDER
from tests.support.world import World

NEXT_ID = 5000


@pytest.fixture
def old(empty_url, tmp_path):
    """The recorded rows, in schema 0001 on each kind of database."""
    with closing(sqlite3.connect(tmp_path / "recorded.db")) as recorded:
        recorded.executescript((FOLDER / "0.1.0-busy/database.sql").read_text("utf-8"))
    source, tables = create_engine(f"sqlite:///{tmp_path}/recorded.db"), MetaData()
    tables.reflect(source, only=lambda name, _: name != migration.VERSION_TABLE)

    def load(conn):
        command.upgrade(migration.alembic_config(conn), "0001")
        for table in tables.sorted_tables:
            if rows := [row._asdict() for row in reader.execute(select(table))]:
                conn.execute(table.insert(), rows)
            if "id" in table.c:
                start_ids_at(conn, table, NEXT_ID)

    with closing(Database(empty_url)) as db, source.connect() as reader:
        db.write(load)
        yield db
    source.dispose()


class Killed(Exception):
    pass


@contextmanager
def killed_after_each_new_change():
    seen = set()

    def kill(conn, cursor, statement, *_):
        if re.match(r"\s*(CREATE|ALTER|DROP|INSERT|COMMIT)", statement) and statement not in seen:
            seen.add(statement)
            raise Killed

    event.listen(Engine, "after_cursor_execute", kill)
    try:
        yield seen
    finally:
        event.remove(Engine, "after_cursor_execute", kill)


def finishes(url):
    try:
        migration.migrate(url)
    except Killed:
        return False
    return True


def test_a_migration_that_is_killed_at_every_step_finishes_and_every_open_run_ends_once(
    old, make_ctx, empty_url
):
    with killed_after_each_new_change() as kills:
        while not finishes(old.url):
            pass
    assert len(kills) > 20
    world = World(make_ctx(database_url=empty_url), "2030-03-04T06:00:01Z")
    job = {world.get_job(id).spec.name: id for id in range(1, 16)}
    before = world.runs()

    def states(name):
        return world.states(job[name])

    def waits(name):
        return [wait.parents for wait in list_waits(world.ctx, world.get_job(job[name]))]

    assert (waits("joined"), waits("diamond")) == ([[job["b"]]], [[job["right"]]])
    assert [name for name, id in job.items() if world.get_job(id).failing_run] == ["b", "lost"]
    assert {run.fire.timezone for run in world.runs(job["a"])} == {"Europe/Berlin"}
    assert world.runs(job["root"])[0].fire.params == "账单"
    assert world.runs(job["timed"])[0].policy.timeout == 30
    assert world.get_job(job["in-code"]).spec.timezone is None

    world.join(1, 2, app="idle")
    world.finish(*(run for run in before if run.state in (*ACTIVE, "lost")))
    [mended] = world.rerun(world.runs(job["b"])[-1])
    sent = world.drain()
    assert states("retried") == ["failed", "queued", "queued"]
    world.time += 60_000
    sent += world.drain()

    assert mended >= NEXT_ID <= world.job("new")
    assert len({run.id for run in sent}) == len(sent)
    assert {run.state for run in world.runs()} == {"succeeded", "failed"}
    backfilled = [run.scheduled_at for run in sent if run.job_id == job["backfilled"]]
    assert (backfilled, len(states("backfilled"))) == (sorted(backfilled), 20)
    assert states("joined") == states("diamond") == ["succeeded"]
    assert states("broadcast") == ["succeeded"] * 2
    assert not any(world.get_job(id).failing_run for id in job.values())
    with world.ctx.db.read() as conn:
        assert not conn.scalar(text("SELECT max(abs(taken)) FROM slot_counts"))


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_nothing_is_migrated_while_an_old_node_is_alive(old, monkeypatch):
    monkeypatch.setattr(migration, "SILENT_MS", 0)
    node = f"('n', 'box', '127.0.0.1:8765', '0.1.0', 0, {old.now() + 60_000}, NULL)"
    old.write(lambda conn: conn.execute(text(f"INSERT INTO nodes VALUES {node}")))
    with pytest.raises(Conflict, match=r"Jobroll 0\.1\.0 is still running on box"):
        migration.migrate(old.url)
    with old.read() as conn:
        assert conn.scalar(text("SELECT count(fire_key) FROM runs"))


@pytest.mark.parametrize("database", ["mariadb"])
def test_another_programs_table_with_one_of_the_new_names_is_never_touched(old):
    old.write(lambda conn: conn.execute(text("CREATE TABLE queue (theirs INTEGER)")))
    with pytest.raises(Conflict, match="table name queue"):
        migration.migrate(old.url)
