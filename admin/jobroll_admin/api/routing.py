"""Turns a typed function into a call of the API. Its signature both checks and documents it.

    @routes.post("/jobs/<job_id>/trigger", status=202)
    def trigger(who: Principal, job_id: Id, body: Trigger, *, dry_run: bool = False) -> Fired:

The first parameter is the caller. Then come the parts of the path and `body`, and after the star
the query parameters. It returns what msgspec can encode, or None for 204.
"""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import msgspec
from flask import Response, after_this_request, request
from pydantic import BaseModel, ValidationError, create_model

from jobroll_admin.access.executor_tokens import Scope
from jobroll_admin.access.principal import Principal
from jobroll_admin.api.fields import Body
from jobroll_admin.errors import Invalid, NotFound, TooLarge, Unauthenticated
from jobroll_admin.server import HOLD, Hold
from jobroll_admin.services.accounts.tokens import caller_for_token, principal_for_token
from jobroll_admin.validation import explain
from jobroll_admin.watch import LongPoll
from jobroll_admin.web import context
from jobroll_executor.wire import PROTOCOL, PROTOCOL_HEADER, TOKEN_HEADER

F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", bound=BaseModel)

KEY_LIMIT = 10_000

_encode = msgspec.json.Encoder(enc_hook=lambda model: msgspec.Raw(model.model_dump_json())).encode


def bearer_token() -> str:
    scheme, _, token = request.headers.get("Authorization", "").strip().partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Unauthenticated("Send an API token in the header `Authorization: Bearer TOKEN`.")
    return token.strip()


def api_user() -> Principal:
    return principal_for_token(context(), bearer_token())


def presented_token() -> str:
    """For the calls that an access token may make too."""
    return request.headers.get(TOKEN_HEADER) or bearer_token()


def user_or_executor() -> Principal | Scope:
    return caller_for_token(context(), presented_token())


def reply(value: object, status: int = 200) -> Response:
    headers = {PROTOCOL_HEADER: PROTOCOL}
    return Response(_encode(value), status, headers, mimetype="application/json")


def retry_soon(response: Response) -> Response:
    response.headers["Retry-After"] = "1"
    return response


def hold_reply(poll: LongPoll) -> None:
    if not poll.watch.has_room:
        after_this_request(retry_soon)
    elif reload := poll.reload:
        request.environ[HOLD] = Hold(poll.wait, lambda: _encode(reload()))
    else:
        request.environ[HOLD] = Hold(poll.wait, None)


@dataclass
class Operation:
    method: str
    path: str
    view: Callable[..., Any]
    authenticate: Callable[[], object]
    status: int = 200
    takes: Any = None
    """What to document as the body, if the view takes it unchecked for a service to check."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The request headers that the view reads, each with its meaning."""

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.view)

    @cached_property
    def path_model(self) -> type[Body]:
        return self._model(lambda parameter: f"{parameter.name}>" in self.path)

    @cached_property
    def query_model(self) -> type[Body]:
        return self._model(lambda parameter: parameter.kind is parameter.KEYWORD_ONLY)

    def serve(self, **parts: str) -> Response:
        caller = self.authenticate()
        arguments = {**self._path(parts), **self._query(), **self._body()}
        result = self.view(caller, **arguments)
        return Response(status=204) if result is None else reply(result, self.status)

    def _model(self, wanted: Callable[[inspect.Parameter], bool]) -> type[Body]:
        fields: dict[str, Any] = {
            each.name: (each.annotation, ... if each.default is each.empty else each.default)
            for each in filter(wanted, self.signature.parameters.values())
        }
        return create_model(self.view.__name__, __base__=Body, **fields)

    def _path(self, parts: Mapping[str, str]) -> dict[str, Any]:
        try:
            return vars(check(self.path_model, parts))
        except Invalid as error:
            raise NotFound(f"There is no such thing: {error}") from None

    def _query(self) -> dict[str, Any]:
        given = {}
        for name, values in request.args.lists() if request.query_string else ():
            if len(values) > 1:
                raise Invalid(f"{name} is given more than once.")
            if values[0] or name not in self.query_model.model_fields:
                given[name] = values[0]
        return vars(check(self.query_model, given))

    def _body(self) -> dict[str, Any]:
        if self.method == "GET":
            return {}
        body = _read_json()
        if "body" not in self.signature.parameters:
            check(Body, body)
            return {}
        kind = self.signature.parameters["body"].annotation
        return {"body": body if self.takes else check(kind, body)}


class Routes:
    """The calls about one subject."""

    def __init__(self, subject: str, authenticate: Callable[[], object] = api_user) -> None:
        self.subject = subject
        self.operations: list[Operation] = []
        self._authenticate = authenticate

    def _add(self, method: str, path: str, **options: Any) -> Callable[[F], F]:
        def add(view: F) -> F:
            self.operations.append(Operation(method, path, view, self._authenticate, **options))
            return view

        return add

    def get(self, path: str, **options: Any) -> Callable[[F], F]:
        return self._add("GET", path, **options)

    def post(self, path: str, **options: Any) -> Callable[[F], F]:
        return self._add("POST", path, **options)

    def put(self, path: str, **options: Any) -> Callable[[F], F]:
        return self._add("PUT", path, **options)

    def patch(self, path: str, **options: Any) -> Callable[[F], F]:
        return self._add("PATCH", path, **options)

    def delete(self, path: str, **options: Any) -> Callable[[F], F]:
        return self._add("DELETE", path, **options)


def check(model: type[M], given: object) -> M:
    try:
        return model.model_validate(as_object(given))
    except ValidationError as error:
        raise Invalid(explain(error, model.model_fields)) from None


def as_object(given: object) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise Invalid("The body must be a JSON object.")
    return given


def _read_json() -> Any:
    """No body is the same as an empty object."""
    data = request.get_data()
    try:
        body = json.loads(data, object_pairs_hook=_without_repeats) if data.strip() else None
    except RecursionError:
        raise Invalid("The body is nested too deeply.") from None
    except ValueError as error:
        raise Invalid(f"The body is not valid JSON: {error}.") from None
    return {} if body is None else body


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(pairs) > KEY_LIMIT:
        raise TooLarge(f"An object in the body is over the limit of {KEY_LIMIT:,} keys.")
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"{name} is given twice")
        fields[name] = value
    return fields
