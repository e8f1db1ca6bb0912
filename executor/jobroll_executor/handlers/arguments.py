"""A handler's arguments: the run itself, and the rest carried as JSON in its params."""

import inspect
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import msgspec

from jobroll_executor.errors import Fail, JobrollError
from jobroll_executor.run import Run


def as_params(value: object) -> str:
    """Text as it is, and anything else as the JSON that `Arguments` reads."""
    if isinstance(value, str):
        return value
    return msgspec.json.encode(value, enc_hook=_dump_model).decode()


class Arguments:
    def __init__(self, handler: str, function: Callable[..., object]) -> None:
        self._handler = handler
        self._signature = inspect.signature(function)
        self._run: str | None = None
        self._decoder: msgspec.json.Decoder[Any] | None = None
        namespace = getattr(inspect.unwrap(function), "__globals__", {})
        fields: list[tuple[str, Any, Any]] = []
        try:
            for index, parameter in enumerate(self._signature.parameters.values()):
                if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                    continue
                if self._run is None and _wants_run(parameter, first=index == 0):
                    self._run = parameter.name
                else:
                    required = parameter.default is parameter.empty
                    default = msgspec.NODEFAULT if required else msgspec.UNSET
                    fields.append((parameter.name, _type_of(parameter, namespace), default))
            if fields:
                params = msgspec.defstruct(
                    "Params", fields, kw_only=True, forbid_unknown_fields=True
                )
                self._decoder = msgspec.json.Decoder(params, dec_hook=_convert_model)
        except (NameError, TypeError) as error:
            raise JobrollError(
                f"The arguments of handler {handler!r} cannot be filled from JSON: {error}"
            ) from None

    def bind(self, run: Run) -> inspect.BoundArguments:
        values = self._decode(self._decoder, run.params) if self._decoder else {}
        if self._run:
            values[self._run] = run
        return inspect.BoundArguments(self._signature, values)

    def _decode(self, decoder: msgspec.json.Decoder[Any], params: str) -> dict[str, Any]:
        try:
            decoded = decoder.decode(params.removeprefix("\ufeff").strip() or "{}")
        except (msgspec.DecodeError, RecursionError) as error:
            # The same params would fail again, so this is not worth a retry.
            names = ", ".join(decoder.type.__struct_fields__)
            raise Fail(
                f"The params do not fit handler {self._handler!r}, "
                f"which takes a JSON object with {names}: {error}"
            ) from None
        given = msgspec.structs.asdict(decoded)
        return {name: value for name, value in given.items() if value is not msgspec.UNSET}


def _wants_run(parameter: inspect.Parameter, first: bool) -> bool:
    annotation = parameter.annotation
    if annotation is parameter.empty:
        return parameter.name == "run" or (first and parameter.default is parameter.empty)
    # As text, the name may have been imported for the type checker alone.
    return annotation is Run or (isinstance(annotation, str) and annotation.split(".")[-1] == "Run")


def _type_of(parameter: inspect.Parameter, namespace: dict[str, Any]) -> Any:
    if parameter.annotation is parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"type": parameter.annotation})
    return typing.get_type_hints(holder, namespace, include_extras=True)["type"]


def _dump_model(value: object) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise JobrollError(f"params cannot hold a {type(value).__name__}, which has no form in JSON.")


def _convert_model(kind: Any, value: object) -> object:
    """Let pydantic's models check themselves. For other classes, msgspec names the mismatch."""
    return kind.model_validate(value) if hasattr(kind, "model_validate") else value
