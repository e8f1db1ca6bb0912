"""`jobroll backup`, and the restore that docs/production.md describes."""

import shutil
import sqlite3
import stat
import subprocess
from contextlib import closing

import pytest
from click.testing import CliRunner

from jobroll_executor.cli import main
from tests.support.admin import JOBROLL
from tests.support.waiting import wait_for


def test_a_backup_of_a_busy_admin_restores_into_a_working_one(make_admin, make_stub, tmp_path):
    old = make_admin().start()
    gone = make_stub(old).register()
    usual = {"app": "billing", "handler": "work", "every": 1, "overlap": "allow"}
    jobs = [{"name": f"job-{number}", **usual} for number in range(50)]
    job = old.post("/jobs", jobs)["ids"][0]
    before = old.wait_for_run(old.post(f"/jobs/{job}/trigger")["runs"][0])
    subprocess.run([*JOBROLL, "backup", tmp_path], env=old.env, check=True)
    [after] = old.post(f"/jobs/{job}/trigger")["runs"]
    old.kill()
    gone.close()

    [copy] = tmp_path.iterdir()
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    with closing(sqlite3.connect(copy)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    # With no token set, the executors' token can only have come from the backup.
    new = make_admin(access_token=None)
    new.settings["data_dir"].mkdir()
    shutil.copy(copy, new.settings["data_dir"] / "jobroll.db")
    stub = make_stub(new.start()).register()
    assert len(new.get("/jobs")["items"]) == len(jobs)
    assert new.get(f"/runs/{before['id']}") == before
    wait_for(lambda: stub.runs, "the schedule to go on")
    assert new.post(f"/jobs/{job}/trigger")["runs"][0] > after
    assert new.api("GET", f"/runs/{after}").status_code == 404


@pytest.mark.parametrize(
    ("target", "env", "complaint"),
    [
        ("data/jobroll.db", {}, "exists already"),
        ("nowhere/copy.db", {}, "No such file or directory"),
        ("nowhere/", {}, "No such file or directory"),
        ("copy.db", {"JOBROLL_DATA_DIR": "elsewhere"}, "There is no database at"),
        ("nowhere/", {}, "No such file or directory"),
        ("copy.db", {"JOBROLL_DATABASE_URL": "sqlite:///notes.txt"}, "file is not a database"),
        ("nowhere/", {}, "No such file or directory"),
        ("copy.db", {"JOBROLL_DATABASE_URL": "postgresql://127.0.0.1/jobs"}, "pg_dump"),
        ("nowhere/", {}, "No such file or directory"),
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
