"""A handler's arguments: the run itself, and the rest carried as JSON in its params."""

import functools
import inspect
import os
import re
import typing
from collections.abc import Awaitable, Callable, Coroutine, Mapping, MappingView, Sequence
from inspect import Parameter
from pathlib import PurePath
from types import GenericAlias, SimpleNamespace
from typing import Any

import msgspec

from jobroll_executor.errors import BadArguments, Fail, JobrollError
from jobroll_executor.handlers import decorators
from jobroll_executor.run import Run

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_RUN_AS_TEXT = r"(\w+\.)*(Optional\[(\w+\.)*Run\]|Run( *\| *None)?)"
_keys_decoder = msgspec.json.Decoder(dict[str, msgspec.Raw])


def as_params(value: object) -> str:
    """Text as it is, and anything else as the JSON that `Arguments` reads."""
    if isinstance(value, str):
        return value
    try:
        return _encoder.encode(value).decode()
    except TypeError as error:
        raise JobrollError(f"params must be text or JSON, and {error}.") from None


def as_builtin(value: object) -> object:
    """msgspec's hook for the types that it cannot encode by itself."""
    if hasattr(value, "model_dump"):  # pydantic
        return value.model_dump(mode="json", by_alias=True)
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return value.tolist()
    if isinstance(value, str):  # A subclass, such as Django's SafeString
        return str.__str__(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence | MappingView):
        return list(value)  # type: ignore[arg-type]
    raise TypeError(f"a {type(value).__name__} has no form in JSON")


def _as_argument(value: Any) -> object:
    """As `as_builtin`, but a pydantic model must have the same fields when it is rebuilt."""
    if not hasattr(value, "model_dump"):
        return as_builtin(value)
    data = value.model_dump(mode="json", by_alias=True, round_trip=True)
    rebuilt = _from_builtin(type(value), data)
    for name in type(value).model_fields:
        given, arrived = getattr(value, name), getattr(rebuilt, name)
        if _differ(given, arrived):
            raise ValueError(
                f"{type(value).__name__}.{name} would reach the worker changed. JSON does not "
                "carry a secret, an excluded field, or one that is written and read by other names."
            )
    return data


def _differ(one: object, other: object) -> bool:
    """Not counting what JSON does to an untyped value, such as making a tuple a list."""

    def reveal(part: Any) -> object:
        if hasattr(part, "get_secret_value"):
            return part.get_secret_value()
        if hasattr(part, "model_dump"):
            return {name: getattr(part, name) for name in type(part).model_fields}
        return str(part)

    def in_full(value: object) -> object:
        return msgspec.json.decode(msgspec.json.encode(value, enc_hook=reveal))

    # The order matters for NumPy's arrays, whose `!=` gives no bool.
    return in_full(one) != in_full(other) and one != other


_encoder = msgspec.json.Encoder(enc_hook=as_builtin)
_call_encoder = msgspec.json.Encoder(enc_hook=_as_argument)


class Arguments:
    """A task's arguments are all its caller's to give, apart from one that is annotated `Run`."""

    def __init__(
        self, handler: str, function: Callable[..., object], is_task: bool = False
    ) -> None:
        self._handler = handler
        self._function = function
        self._is_decorated = decorators.passes_arguments_on(function)
        signature = inspect.signature(function, follow_wrapped=self._is_decorated)
        parameters = list(signature.parameters.values())
        named = [each for each in parameters if each.kind not in _VARIADIC]
        supplied = named[: decorators.count_prepended(function)]
        named = named[len(supplied) :]
        passed = [each for each in parameters if each not in supplied]
        if decorators.takes_only_keywords(function):
            passed = [
                each if each.kind is each.VAR_KEYWORD else each.replace(kind=each.KEYWORD_ONLY)
                for each in passed
                if each.kind is not each.VAR_POSITIONAL
            ]
        self._signature = signature.replace(parameters=passed)

        self._run = next((each.name for each in named if _is_the_run(each, is_task)), None)
        self._callers_signature = signature.replace(
            parameters=[each for each in passed if each.name != self._run]
        )
        fields = [each for each in named if each.name != self._run]
        self._names = [each.name for each in fields]
        unsupplied = [
            name for name in self._names if not decorators.may_supply_keyword(function, name)
        ]
        # An unannotated first argument gets the run if the params have no key for it.
        self._run_unless_given: str | None = None
        is_bare = named and named[0].annotation is named[0].default is Parameter.empty
        if is_bare and not (self._run or is_task) and named[0].name in unsupplied:
            self._run_unless_given = unsupplied.pop(0)
        self._takes_any_text = bool(self._run or self._run_unless_given) and not unsupplied
        extra = next((each for each in parameters if each.kind is Parameter.VAR_KEYWORD), None)
        self._extra_name = extra.name if extra else ""
        try:
            self._decoder = self._struct_decoder(fields, allow_unknown=extra is not None)
            self._extra_decoder = extra and _decoder_for(self._type_of(extra))
        except (NameError, TypeError) as error:
            raise JobrollError(
                f"The arguments of handler {handler!r} cannot be filled from JSON: {error}"
            ) from None

    def call(self, run: Run) -> object:
        values = self.decode(run.params)
        if name := self._run or self._run_unless_given:
            values.setdefault(name, run)
        bound = inspect.BoundArguments(self._signature, values)
        try:
            return self._function(*bound.args, **bound.kwargs)
        except TypeError as error:
            self.raise_if_params_omitted(error)
            raise

    def decode(self, params: str) -> dict[str, Any]:
        """The values for its arguments. Raises `Fail`, since a retry would get the same params."""
        if not (self._names or self._extra_decoder):
            return {}
        text = params.removeprefix("\ufeff").strip() or "{}"
        try:
            if self._reads_params_itself(text):
                return {}
            given = msgspec.structs.asdict(self._decoder.decode(text))
            values = {name: value for name, value in given.items() if value is not msgspec.UNSET}
            return values | self._decode_extra(text)
        except (msgspec.DecodeError, RecursionError) as error:
            raise self._misfit(str(error)) from None

    def by_name(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Mapping[str, object]:
        """The arguments of a call, as the keys of its params. `encode` finds any missing."""
        if not args:
            return kwargs
        try:
            bound = self._callers_signature.bind_partial(*args, **kwargs)
        except TypeError as error:
            raise self._bad_call(str(error)) from None
        values = bound.arguments
        if any(name not in self._names and name != self._extra_name for name in values):
            raise self._bad_call("a task's arguments need names, which *args lacks")
        extra: dict[str, object] = values.pop(self._extra_name, {})
        return extra | values

    def encode(self, values: Mapping[str, object]) -> str:
        """The params that carry these arguments, checked by decoding them as a worker will."""
        try:
            params = _call_encoder.encode(values).decode()
            decoded = msgspec.structs.asdict(self._decoder.decode(params))
            decoded |= self._decode_extra(params).get(self._extra_name, {})
        except (msgspec.MsgspecError, TypeError, ValueError, RecursionError) as error:
            raise self._bad_call(str(error)) from None
        for name, value in values.items():
            if isinstance(value, bytes) and isinstance(decoded.get(name), str):
                raise self._bad_call(f"{name} would arrive as base64. Annotate it as bytes.")
        if self._extra_name and self._run in values:
            raise self._bad_call(f"{self._run} is the run, which the worker supplies")
        return params

    def by_keyword(self, params: str) -> dict[str, Any]:
        """The arguments that `encode` was given, as the function gets them."""
        values = self.decode(params)
        extra: dict[str, Any] = values.pop(self._extra_name, {})
        return values | extra

    def defaults(self) -> dict[str, Any]:
        parameters = self._callers_signature.parameters.values()
        return {each.name: each.default for each in parameters if each.default is not each.empty}

    def as_returned(self, result: object, is_list: bool) -> Any:
        """A result from JSON, or a list of them, as the type that the function says it returns."""
        kind: Any = self._return_type
        try:
            decoder = _decoder_for(GenericAlias(list, kind) if is_list else kind)
            return decoder.decode(msgspec.json.encode(result))
        except msgspec.ValidationError as error:
            raise JobrollError(
                f"The result of task {self._handler!r} is not of its return type: {error}"
            ) from None

    def raise_if_params_omitted(self, error: TypeError) -> None:
        """Under a decorator, only the call shows whether the params left a needed argument out."""
        name = re.escape(getattr(self._function, "__qualname__", ""))
        if self._is_decorated and re.match(rf"{name}\(\) missing \d+ required", str(error)):
            raise self._misfit(str(error)) from None

    def _reads_params_itself(self, text: str) -> bool:
        """A handler that needs no value from its params may have any text as them."""
        if not self._takes_any_text:
            return False
        try:
            keys = _keys_decoder.decode(text)
        except (msgspec.DecodeError, RecursionError):
            return True
        return keys.keys().isdisjoint(self._names) and not self._extra_decoder

    def _decode_extra(self, text: str) -> dict[str, Any]:
        if not self._extra_decoder:
            return {}
        extra = {}
        for key, raw in _keys_decoder.decode(text).items():
            try:
                if key not in self._names and key != self._run:
                    extra[key] = self._extra_decoder.decode(raw)
            except msgspec.ValidationError as error:
                raise msgspec.ValidationError(f"{error} - at `$.{key}`") from None
        return {self._extra_name: extra}

    def _misfit(self, cause: str) -> Fail:
        fields = f" with {', '.join(self._names)}" if self._names else ""
        return Fail(
            f"The params do not fit handler {self._handler!r}, "
            f"which takes a JSON object{fields}: {cause}"
        )

    def _bad_call(self, cause: str) -> BadArguments:
        takes = ", ".join(self._names) or "none"
        return BadArguments(
            f"The arguments do not fit task {self._handler!r}, which takes {takes}: {cause}"
        )

    @functools.cached_property
    def _return_type(self) -> Any:
        """`Any` if the annotation is missing, or is nothing that JSON can be decoded to."""
        try:
            kind = self._evaluate(self._signature.return_annotation)
            if typing.get_origin(kind) in (Awaitable, Coroutine):
                kind = typing.get_args(kind)[-1]
            _decoder_for(kind)
        except (NameError, TypeError):
            return Any
        return kind

    def _evaluate(self, annotation: object) -> Any:
        if annotation is Parameter.empty:
            return Any
        holder = SimpleNamespace(__annotations__={"type": annotation})
        return typing.get_type_hints(holder, _globals_of(self._function), include_extras=True)[
            "type"
        ]

    def _struct_decoder(
        self, parameters: list[Parameter], allow_unknown: bool
    ) -> msgspec.json.Decoder[Any]:
        fields = []
        for each in parameters:
            # A decorator may supply any argument, so none is required of the params.
            optional = self._is_decorated or each.name == self._run_unless_given
            required = each.default is Parameter.empty and not optional
            default = msgspec.NODEFAULT if required else msgspec.UNSET
            fields.append((each.name, self._type_of(each), default))
        return _decoder_for(
            msgspec.defstruct(
                "Params", fields, kw_only=True, forbid_unknown_fields=not allow_unknown
            )
        )

    def _type_of(self, parameter: Parameter) -> Any:
        if parameter.annotation is Parameter.empty:
            return Any
        try:
            kind = self._evaluate(parameter.annotation)
            _decoder_for(kind)
        except (NameError, TypeError):
            if not self._is_decorated:
                raise
            return _NotFromJson  # It is presumably one that the decorator supplies.
        # `note: str = None` is a common way to write `note: str | None = None`.
        return kind | None if parameter.default is None else kind


class _NotFromJson:
    """No JSON value has this type, so params that name such an argument are refused."""


def _is_the_run(parameter: Parameter, is_task: bool) -> bool:
    annotation = parameter.annotation
    if annotation is Parameter.empty:
        return parameter.name == "run" and not is_task
    # Text is not evaluated, since the name may have been imported for the type checker alone.
    if isinstance(annotation, str):
        return bool(re.fullmatch(_RUN_AS_TEXT, annotation))
    return annotation in (Run, Run | None)


def _decoder_for(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=_from_builtin)


def _from_builtin(kind: Any, value: object) -> object:
    """msgspec's hook for the types that it cannot decode by itself. It names any mismatch left."""
    if hasattr(kind, "model_validate"):  # pydantic
        if kind.model_config.get("strict"):  # It takes a date as text only from JSON.
            return kind.model_validate_json(_encoder.encode(value))
        return kind.model_validate(value)
    if isinstance(value, str) and inspect.isclass(kind) and issubclass(kind, PurePath):
        return kind(value)
    return value


def _globals_of(function: Any) -> dict[str, Any]:
    """Where the names in its annotations are defined."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _globals_of(function.func)
    owner = function if hasattr(function, "__globals__") else type(function).__call__
    return getattr(owner, "__globals__", {})
