"""The OpenAPI document, from the signatures that also check each request.

Pydantic describes what comes in, and msgspec what goes out.
"""

import inspect
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from types import UnionType
from typing import Any, get_args

import msgspec
from pydantic import BaseModel, TypeAdapter

from jobroll_admin.api.discovery import reader
from jobroll_admin.api.routing import Operation, Routes
from jobroll_executor.replies import API_PREFIX, Failure
from jobroll_executor.wire import TOKEN_HEADER

Schema = dict[str, Any]

SCHEMAS = "#/components/schemas/"
SECURITY_SCHEMES = {
    "apiToken": {"type": "http", "scheme": "bearer"},
    "executorToken": {"type": "apiKey", "in": "header", "name": TOKEN_HEADER},
}


def build_document(subjects: Sequence[Routes], mounted_at: str) -> Schema:
    schemas = _Schemas()
    paths: dict[str, Schema] = {}
    for routes in subjects:
        for operation in routes.operations:
            path = re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", operation.path)
            described = {"tags": [routes.subject], **_describe(operation, schemas)}
            paths.setdefault(path, {})[operation.method.lower()] = described
    return {
        "openapi": "3.1.0",
        "info": {"title": "Jobroll", "version": version("jobroll")},
        "servers": [{"url": mounted_at + API_PREFIX}],
        "paths": paths,
        "components": {"schemas": schemas.named, "securitySchemes": SECURITY_SCHEMES},
    }


class _Schemas:
    """Gives the schema of a type, and collects the named ones that it refers to."""

    def __init__(self) -> None:
        self.named: dict[str, Schema] = {}

    def of_input(self, kind: Any) -> Schema:
        found, shared = TypeAdapter.json_schemas(
            [("body", "validation", TypeAdapter(kind))], ref_template=SCHEMAS + "{model}"
        )
        self._collect(shared.get("$defs", {}))
        return found["body", "validation"]

    def of_reply(self, kind: Any) -> Schema:
        # msgspec cannot describe a union of structs, because it could not decode one.
        kinds = get_args(kind) if isinstance(kind, UnionType) else [kind]
        found, shared = msgspec.json.schema_components(
            kinds, schema_hook=self._of_model, ref_template=SCHEMAS + "{name}"
        )
        self._collect(shared)
        return found[0] if len(found) == 1 else {"anyOf": list(found)}

    def _of_model(self, model: type[BaseModel]) -> Schema:
        schema = model.model_json_schema(ref_template=SCHEMAS + "{model}", mode="serialization")
        self._collect({**schema.pop("$defs", {}), model.__name__: schema})
        return {"$ref": SCHEMAS + model.__name__}

    def _collect(self, schemas: dict[str, Schema]) -> None:
        for name, schema in schemas.items():
            if self.named.setdefault(name, schema) != schema:
                raise TypeError(f"Two types of the API are both named {name}.")


def _describe(operation: Operation, schemas: _Schemas) -> Schema:
    returned = operation.signature.return_annotation
    success = (
        {"204": {"description": "Done."}}
        if returned is None
        else {str(operation.status): {"description": "Done.", **_json(schemas.of_reply(returned))}}
    )
    failure = _json(schemas.of_reply(Failure))
    tokens = SECURITY_SCHEMES if operation.authenticate is reader else ["apiToken"]
    described: Schema = {
        "operationId": operation.view.__name__,
        "summary": inspect.getdoc(operation.view),
        "security": [{name: []} for name in tokens],
        "parameters": [
            *_parameters("path", operation.path_model),
            *_parameters("query", operation.query_model),
            *(
                {"name": name, "in": "header", "description": text, "schema": {"type": "string"}}
                for name, text in operation.headers.items()
            ),
        ],
        "responses": {
            **success,
            "4XX": {"description": "Refused. Nothing has changed.", **failure},
            "503": {"description": "The database did not answer. Try again.", **failure},
        },
    }
    if body := operation.signature.parameters.get("body"):
        required = bool(operation.takes) or any(
            field.is_required() for field in body.annotation.model_fields.values()
        )
        schema = schemas.of_input(operation.takes or body.annotation)
        described["requestBody"] = {"required": required, **_json(schema)}
    return described


def _parameters(place: str, model: type[BaseModel]) -> Iterable[Schema]:
    for name, schema in model.model_json_schema()["properties"].items():
        # A URL has no null: a parameter is there or it is not.
        schema |= schema.pop("anyOf", [{}])[0]
        kept = {key: value for key, value in schema.items() if key != "title" and value is not None}
        parameter = {"name": name, "in": place, "required": model.model_fields[name].is_required()}
        if "description" in kept:
            parameter["description"] = kept.pop("description")
        if kept["type"] == "array":
            parameter["explode"] = False
        yield {**parameter, "schema": kept}


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}
