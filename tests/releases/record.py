"""At each release: `python -m tests.releases.record` keeps its database and its API's replies."""

import json
import sqlite3
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from harness.admin import ACCESS_TOKEN, API_TOKEN, PASSWORD
from jobroll_admin.app import create_app
from jobroll_admin.config import Settings
from jobroll_admin.context import Context
from jobroll_admin.intake import Intake
from jobroll_admin.startup import prepare
from jobroll_executor.wire import LogChunk, Report, Result
from tests.support.world import World

FOLDER = Path(__file__).parent
LISTS = [
    "export",
    "jobs",
    "runs",
    "runs/1/log",
    "apps",
    "executors",
    "registry",
    "users",
    "channels",
    "audit",
]
FIELDS = {
    "nightly": {"cron": "0 2 * * *", "timezone": "Asia/Shanghai", "notify": ["on-call"]},
    "retried": {"retries": 1, "retry_delay": 3600, "params": "账单"},
    "child": {"after": ["nightly"], "shards": 2},
    "script": {"enabled": False, "script": {"language": "GLUE_SHELL", "source": "echo 1\n"}},
}


def call(intake, method, path, body=None):
    client, headers = create_app(intake).test_client(), {"Authorization": f"Bearer {API_TOKEN}"}
    reply = client.open(f"/api/v1/{path}", method=method, json=body, headers=headers)
    assert reply.status_code < 300, reply.text
    return reply.json


def fill(intake):
    world = World(intake.ctx)
    world.join(1, metadata={"zone": "a"})
    user = {"name": "operator", "password": PASSWORD, "grants": {"billing": "operator"}}
    call(intake, "POST", "users", user)
    call(intake, "POST", "channels", {"name": "on-call", "url": "json://127.0.0.1:9/"})
    jobs = [{"app": "billing", "name": name, "handler": "work"} | f for name, f in FIELDS.items()]
    call(intake, "POST", "apply", jobs)
    results = [Result(world.start(1), "succeeded", "Done."), Result(world.start(2), "failed")]
    world.report(Report(results, [LogChunk(1, 0, "A line.\n")]))
    world.step()


def record(data_dir):
    secrets = {"access_token": ACCESS_TOKEN, "api_token": API_TOKEN, "admin_password": PASSWORD}
    ctx = Context(Settings(data_dir=data_dir, **secrets))
    prepare(ctx)
    with closing(Intake(ctx)) as intake:
        fill(intake)
        replies = {path: call(intake, "GET", path) for path in LISTS}
    release = FOLDER / version("jobroll")
    release.mkdir()
    (release / "replies.json").write_text(json.dumps(replies, ensure_ascii=False) + "\n", "utf-8")
    with closing(sqlite3.connect(ctx.db.url.database)) as db:
        (release / "database.sql").write_text("\n".join(db.iterdump()) + "\n", "utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(folder)
