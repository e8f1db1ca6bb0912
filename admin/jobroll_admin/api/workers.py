"""The calls under /api/jobroll/, described in jobroll_executor.wire."""

from typing import TypeVar

import msgspec
from flask import Blueprint, Response, request
from werkzeug.exceptions import HTTPException

from jobroll_admin.access.executor_tokens import Scope
from jobroll_admin.api.routing import hold_reply, reply
from jobroll_admin.delivery.transport import NoAnswer, NotSent, with_transport
from jobroll_admin.errors import Invalid, Refusal, Unavailable
from jobroll_admin.registry.addresses import clean_address
from jobroll_admin.registry.members import Details, Member
from jobroll_admin.runs.results import Submission
from jobroll_admin.services.jobs.declared import declare_jobs
from jobroll_admin.text import clean_name
from jobroll_admin.web import context, intake
from jobroll_executor import wire

M = TypeVar("M")

blueprint = Blueprint("workers", __name__, url_prefix="/api/jobroll")


@blueprint.post("/report")
def report() -> Response:
    scope, message = _receive(wire.Report)
    intake().reports.submit(Submission(scope, message))
    return reply(wire.Reply(200))


@blueprint.post("/declare")
def declare() -> Response:
    scope, message = _receive(wire.Declaration)
    message.app = _own_app(scope, message.app)
    declare_jobs(context(), message)
    return reply(wire.Reply(200))


@blueprint.post("/pull")
def pull() -> Response:
    scope, message = _receive(wire.Pull)
    message.app, message.boot = _own_app(scope, message.app), clean_name(message.boot, "boot")
    work, poll = intake().pulls.serve(message)
    if poll:
        hold_reply(poll)
    return reply(work)


@blueprint.post("/probe")
def probe() -> Response:
    scope, message = _receive(wire.Registration)
    ctx = context()
    address = clean_address(message.registry_value, ctx.settings.executor_networks)
    member = Member(
        _own_app(scope, message.registry_key), address, 0, Details(token_id=scope.token_id)
    )
    try:
        with_transport(
            ctx.tokens,
            ctx.settings.executor_networks,
            lambda transport: transport.post(member, "/beat", {}),
        )
    except (NotSent, NoAnswer) as error:
        raise Invalid(f"{error}.") from None
    return reply(wire.Reply(200))


@blueprint.errorhandler(Refusal)
@blueprint.errorhandler(Unavailable)
def refuse(error: Refusal | Unavailable) -> Response:
    return reply(wire.Reply(error.status, str(error)), error.status)


@blueprint.errorhandler(HTTPException)
def fail(error: HTTPException) -> Response:
    return reply(wire.Reply(error.code or 500, error.description), error.code or 500)


def _receive(kind: type[M]) -> tuple[Scope, M]:
    if kind is wire.Report:
        request.max_content_length = wire.REPORT_LIMIT
    headers = request.headers
    scope = context().tokens.scope(headers.get(wire.TOKEN_HEADER), headers.get(wire.APP_HEADER))
    try:
        return scope, msgspec.json.decode(request.get_data(), type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Invalid(f"The body is not a {kind.__name__}: {error}.") from None


def _own_app(scope: Scope, name: str) -> str:
    app = clean_name(name, "app")
    scope.require(app)
    return app
