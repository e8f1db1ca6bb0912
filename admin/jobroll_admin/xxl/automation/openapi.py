"""The job OpenAPI. An executors' token may edit the jobs of the apps that it is for."""

from collections.abc import Callable
from typing import Any

from flask import request

from jobroll_admin.access.principal import SYSTEM, Principal
from jobroll_admin.delivery.xxl_replies import parse_json
from jobroll_admin.errors import Invalid
from jobroll_admin.services.apps import list_apps
from jobroll_admin.web import context
from jobroll_admin.xxl import editing
from jobroll_admin.xxl.automation.calls import One, Reply, app_numbered, blueprint, reply
from jobroll_admin.xxl.automation.jobs import trigger_job
from jobroll_admin.xxl.jobinfo import JobInfo, parse_fields
from jobroll_executor.wire import APP_HEADER, TOKEN_HEADER

BY_ID: dict[str, Callable[..., None]] = {
    "removeJob": editing.remove_job,
    "startJob": editing.start_job,
    "stopJob": editing.stop_job,
}


@blueprint.post("/api/addJob")
def add_job() -> Reply:
    who, body = _receive()
    info = parse_fields(JobInfo, body)
    app = app_numbered(who, info.job_group)
    return reply(str(editing.add_job(context(), who, app.name, info)))


@blueprint.post("/api/updateJob")
def update_job() -> Reply:
    who, body = _receive()
    job_id, info = parse_fields(One, body).id, parse_fields(JobInfo, body)
    editing.update_job(context(), who, job_id, None, info, children=False)
    return reply()


@blueprint.post(f"/api/<any({', '.join(BY_ID)}):name>")
def act_on_job(name: str) -> Reply:
    who, body = _receive()
    BY_ID[name](context(), who, parse_fields(One, body).id)
    return reply()


@blueprint.post("/api/triggerJob")
def trigger() -> Reply:
    return trigger_job(*_receive())


def _receive() -> tuple[Principal, dict[str, Any]]:
    ctx = context()
    scope = ctx.tokens.scope(request.headers.get(TOKEN_HEADER))
    if not (named := request.headers.get(APP_HEADER, "").strip()):
        raise Invalid(f"The header {APP_HEADER} is required.")
    scope.require(named)
    apps = [app.name for app in list_apps(ctx, SYSTEM) if scope.covers(app.name)]
    who = Principal(f"OpenAPI as {named:.200}", grants=dict.fromkeys(apps, "editor"))
    if not isinstance(body := parse_json(request.get_data()), dict):
        raise Invalid("The body must be a JSON object.")
    return who, body
