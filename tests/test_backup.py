"""`jobroll backup` and `jobroll restore`, as docs/production.md describes them."""

import os
import re
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from harness.admin import ACCESS_TOKEN, JOBROLL
from harness.databases import find_program
from harness.waiting import wait_for
from jobroll_admin.db.backup import back_up
from jobroll_admin.maintenance.restore import recover
from jobroll_executor.cli import main
from tests.support.world import World

GUIDE = Path(__file__).parents[1] / "docs/production.md"


def restore(env, *backup):
    return CliRunner().invoke(main, ["restore", *map(str, backup)], env=env)


def test_a_backup_of_a_busy_admin_restores_into_a_working_one(make_admin, make_stub, tmp_path):
    old = make_admin().start()
    gone = make_stub(old).register()
    usual = {"app": "billing", "handler": "work", "every": 1, "overlap": "allow"}
    jobs = [{"name": f"job-{number}", **usual} for number in range(50)]
    job = old.post("/jobs", jobs)["ids"][0]
    before = old.wait_for_run(old.post(f"/jobs/{job}/trigger")["runs"][0])
    subprocess.run([*JOBROLL, "backup", tmp_path], env=old.env, check=True)
    [after] = old.post(f"/jobs/{job}/trigger")["runs"]
    in_use = restore(old.env, *tmp_path.iterdir())
    assert (in_use.exit_code, "Stop the admin first" in in_use.output) == (1, True)
    old.kill()
    gone.close()

    [copy] = tmp_path.iterdir()
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    with closing(sqlite3.connect(copy)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    # With no token set, the executors' token can only have come from the backup.
    new = make_admin(access_token=None)
    assert restore(new.env, copy).exit_code == 0
    stub = make_stub(new.start()).register()
    assert len(new.get("/jobs")["items"]) == len(jobs)
    assert new.get(f"/runs/{before['id']}") == before
    wait_for(lambda: stub.runs, "the schedule to go on")
    assert new.post(f"/jobs/{job}/trigger")["runs"][0] > after
    assert new.api("GET", f"/runs/{after}").status_code == 404


def test_due_times_since_the_backup_are_missed_and_accepted_work_still_runs(world):
    job = world.job(every=60, misfire="all", grace=86400)
    world.step(60)
    [asked_for] = world.trigger(job)
    world.time += 600_000
    assert (recover(world.ctx), recover(world.ctx)) == (11, 0)
    waiting, _, since = world.runs(job)
    assert [(run.state, run.count) for run in (waiting, since)] == [("missed", 1), ("missed", 10)]
    world.join()
    assert [run.id for run in world.drain()] == [asked_for]
    assert [run.scheduled_at for run in world.step(60)] == [since.scheduled_at + 600_000]


def test_a_restore_keeps_what_it_replaces_even_if_that_is_damaged(make_ctx, tmp_path):
    ctx = make_ctx()
    back_up(ctx.db.url, tmp_path / "copy.db")
    ctx.db.close()
    data, damage = ctx.settings.data_dir, b"No longer a database. " * 500
    (data / "jobroll.db").write_bytes(damage)
    (tmp_path / "empty.db").touch()
    (tmp_path / "cut.db").write_bytes((tmp_path / "copy.db").read_bytes()[:20_000])
    env = {"JOBROLL_DATA_DIR": str(data)}
    for name, words in {
        "absent": "unable to open",
        "empty": "no Jobroll",
        "cut": "malformed",
    }.items():
        assert words in restore(env, tmp_path / f"{name}.db").output
        assert (data / "jobroll.db").read_bytes() == damage
    assert restore(env, tmp_path / "copy.db").exit_code == 0
    assert [old.read_bytes() for old in data.glob("before-restore-*/jobroll.db")] == [damage]
    assert make_ctx().tokens.scope(ACCESS_TOKEN)


@pytest.mark.parametrize(
    "database,dump,restore",
    [("postgres", "pg_dump", "createdb"), ("mariadb", "mysqldump", "mysql")],
)
def test_the_guides_commands_restore_a_server_and_move_run_ids_on(
    world, make_ctx, server, database, dump, restore, tmp_path
):
    find_program(dump)
    running, guide = server(database), GUIDE.read_text()
    world.join()
    job = world.job(params="账单 😀 \\ 'quoted'")
    world.finish(world.start(job))
    [before] = world.runs(job)

    backing_up = re.search(f"`({dump} .*?)`", guide)[1]
    restoring = re.search(f"```sh\n({restore} .*?)```", guide, re.DOTALL)[1]
    script = backing_up.replace(" jobroll ", f" {world.ctx.db.url.database} ") + "\n" + restoring
    if database == "mariadb":
        running.execute("CREATE USER IF NOT EXISTS jobroll")
    (tmp_path / ".my.cnf").write_text(f"[client]\nuser=root\nsocket={running.folder}/s")
    env = {"PGHOST": "127.0.0.1", "PGPORT": str(running.port), "PGUSER": "jobroll"}
    env |= {"HOME": str(tmp_path), "JOBROLL_DATABASE_URL": running.url("restored")}
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, check=True)

    restored = World(make_ctx(database_url=running.url("restored")))
    assert restored.runs(job) == [before]
    assert restored.trigger(job)[0] >= before.id + 1_000_000_000


@pytest.mark.parametrize(
    ("target", "env", "complaint"),
    [
        ("data/jobroll.db", {}, "exists already"),
        ("nowhere/copy.db", {}, "No such file or directory"),
        ("nowhere/", {}, "No such file or directory"),
        ("copy.db", {"JOBROLL_DATA_DIR": "elsewhere"}, "There is no database at"),
        ("copy.db", {"JOBROLL_DATABASE_URL": "sqlite:///notes.txt"}, "file is not a database"),
        ("copy.db", {"JOBROLL_DATABASE_URL": "postgresql://127.0.0.1/jobs"}, "pg_dump"),
        ("copy.db", {"JOBROLL_DATABASE_URL": "mysql://127.0.0.1/jobs"}, "mysqldump"),
    ],
)
def test_a_backup_that_cannot_be_made_says_why_and_leaves_nothing(
    make_ctx, tmp_path, monkeypatch, target, env, complaint
):
    make_ctx()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("Not a database, though long enough for a header. " * 9)
    result = CliRunner().invoke(main, ["backup", target], env={"JOBROLL_DATA_DIR": "data"} | env)
    assert result.exit_code == 1
    assert complaint in result.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "notes.txt"]
