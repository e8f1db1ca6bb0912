"""The REST API as one blueprint, whose every error is JSON."""

from functools import lru_cache

from flask import Blueprint, Response, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from jobroll_admin.api import (
    apps,
    channels,
    cluster,
    discovery,
    executors,
    files,
    fires,
    jobs,
    pools,
    runs,
    schedules,
    tasks,
    users,
)
from jobroll_admin.api.openapi import build_document
from jobroll_admin.api.routing import reply, retry_soon
from jobroll_admin.errors import Refusal, Unavailable
from jobroll_admin.text import storable
from jobroll_executor.replies import API_PREFIX, Failure, Reason

SUBJECTS = [
    jobs.routes,
    files.routes,
    pools.routes,
    fires.routes,
    runs.routes,
    tasks.routes,
    schedules.routes,
    discovery.routes,
    executors.routes,
    apps.routes,
    users.routes,
    channels.routes,
    cluster.routes,
]
# A message may quote what was sent.
MESSAGE_LIMIT = 2000

blueprint = Blueprint("api", __name__, url_prefix=API_PREFIX)

for routes in SUBJECTS:
    for each in routes.operations:
        blueprint.add_url_rule(each.path, each.view.__name__, each.serve, methods=[each.method])


@blueprint.get("/openapi.json")
def openapi() -> Response:
    """Needs no token: it says nothing that the source does not."""
    return reply(_document(request.script_root))


@blueprint.before_app_request
def refuse_unknown_call() -> Response | None:
    """A request that matches no route belongs to no blueprint, and would get the console's page."""
    error = request.routing_exception
    if not (isinstance(error, HTTPException) and request.path.startswith(f"{API_PREFIX}/")):
        return None
    message = f"There is no call {request.method} {request.path}. See {API_PREFIX}/openapi.json."
    if not isinstance(error, MethodNotAllowed):
        return _error(404, message)
    response = _error(405, message)
    response.allow.update(sorted(error.valid_methods or ()))
    return response


@blueprint.errorhandler(Refusal)
@blueprint.errorhandler(Unavailable)
def refuse(error: Refusal | Unavailable) -> Response:
    return _error(error.status, str(error))


@blueprint.errorhandler(HTTPException)
def fail(error: HTTPException) -> Response:
    return _error(error.code or 500, error.description or error.name)


@lru_cache(maxsize=1)
def _document(mounted_at: str) -> object:
    return build_document(SUBJECTS, mounted_at)


def _error(status: int, message: str) -> Response:
    response = reply(Failure(Reason(storable(message, MESSAGE_LIMIT))), status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return retry_soon(response) if status in (429, 503) else response
