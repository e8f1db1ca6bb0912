from contextlib import closing

import pytest

from harness.admin import ACCESS_TOKEN, API_TOKEN
from jobroll_admin.app import create_app
from jobroll_admin.intake import Intake


class Api:
    """The API with no engine behind it, so runs stay queued."""

    def __init__(self, ctx):
        self.ctx = ctx
        self.intake = Intake(ctx)
        self.client = create_app(self.intake).test_client()

    def send(self, method, path, body=None, token=API_TOKEN, headers=None, **options):
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        options = options if body is None else {"json": body, **options}
        return self.client.open(f"/api/v1{path}", method=method, headers=headers, **options)

    def ok(self, method, path, body=None, status=200, **options):
        response = self.send(method, path, body, **options)
        assert response.status_code == status, response.text
        return response.json if response.data else None

    def get(self, path, **options):
        return self.ok("GET", path, **options)

    def refusal(self, method, path, body=None, status=400, **options):
        return self.ok(method, path, body, status, **options)["error"]["message"]

    def job(self, name="invoice", app="billing", **fields):
        body = {"app": app, "name": name, "handler": "work", **fields}
        return self.ok("POST", "/jobs", body, 201)["id"]

    def trigger(self, job, body=None, **options):
        return self.ok("POST", f"/jobs/{job}/trigger", body, 202, **options)["runs"]

    def token(self, **grants):
        return self.ok("POST", "/tokens", {"name": "test", "grants": grants}, 201)["token"]

    def as_executor(self, path, body, token=ACCESS_TOKEN):
        reply = self.client.post(f"/api/{path}", json=body, headers={"XXL-JOB-ACCESS-TOKEN": token})
        assert reply.json["code"] == 200, reply.text

    def register(self, address, app="billing", **presence):
        body = {"registryGroup": "EXECUTOR", "registryKey": app, "registryValue": address}
        self.as_executor("registry", body | ({"jobroll": presence} if presence else {}))

    def declare(self, name="invoice", **fields):
        """As a running worker does for a job in its code."""
        self.register("http://127.0.0.1:9/", boot="boot", jobs=[name])
        job = {"name": name, "handler": "work", **fields}
        self.as_executor("jobroll/declare", {"app": "billing", "jobs": [job], "age": 0})

    def close(self):
        self.intake.close()


@pytest.fixture
def api(make_ctx):
    """On SQLite, for what does not depend on the database."""
    with closing(Api(make_ctx())) as api:
        yield api


@pytest.fixture
def any_api(ctx):
    with closing(Api(ctx)) as api:
        yield api
