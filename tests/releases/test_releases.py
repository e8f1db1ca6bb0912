"""The database of every release opens whole, and the API still says what it said then."""

import json
import sqlite3
from contextlib import closing

import pytest

from harness.admin import PASSWORD
from jobroll_admin.intake import Intake
from jobroll_admin.services.accounts.sessions import sign_in
from tests.releases.record import FOLDER, call
from tests.support.world import World


@pytest.fixture(params=sorted(FOLDER.glob("[0-9]*")), ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def world(release, make_ctx, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as db:
        db.executescript((release / "database.sql").read_text("utf-8"))
    return World(make_ctx(database_url=f"sqlite:///{tmp_path}/old.db"))


def without_new_fields(new, old):
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_new_fields(new[key], old[key]) for key in new.keys() & old.keys()}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_new_fields, new, old))
    return new


def test_everything_reads_as_it_did(release, world):
    replies = json.loads((release / "replies.json").read_text("utf-8"))
    with closing(Intake(world.ctx)) as intake:
        again = {path: call(intake, "GET", path) for path in replies}
    assert without_new_fields(again, replies) == replies


@pytest.mark.parametrize(
    "release", sorted(FOLDER.glob("[0-9]*[0-9]")), ids=lambda release: release.name
)
def test_passwords_open_runs_and_schedules_carry_on(world):
    assert sign_in(world.ctx, "operator", PASSWORD, None, "console")
    world.finish(*(run for run in world.runs() if run.state == "running"))
    assert [run.triggered_by for run in world.step(3600)] == ["retry"]
    assert [run.triggered_by for run in world.step(12 * 3600)] == ["schedule"]
