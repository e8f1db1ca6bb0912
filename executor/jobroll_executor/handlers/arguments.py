"""A handler's arguments: the run itself, and the rest carried as JSON in its params."""

import ast
import contextlib
import functools
import inspect
import re
import textwrap
import typing
from collections.abc import Callable, Iterator
from inspect import Parameter
from types import FunctionType, SimpleNamespace
from typing import Any

import msgspec

from jobroll_executor.errors import Fail, JobrollError
from jobroll_executor.handlers.results import as_builtin
from jobroll_executor.run import Run

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_keys_decoder = msgspec.json.Decoder(dict[str, msgspec.Raw])


def as_params(value: object) -> str:
    """Text as it is, and anything else as the JSON that `Arguments` reads."""
    if isinstance(value, str):
        return value
    try:
        return msgspec.json.encode(value, enc_hook=as_builtin).decode()
    except TypeError as error:
        raise JobrollError(f"params must be text or JSON, and {error}.") from None


class Arguments:
    def __init__(self, handler: str, function: Callable[..., object]) -> None:
        self._handler = handler
        self._function = function
        self._is_decorated = _passes_arguments_on(function)
        signature = inspect.signature(function, follow_wrapped=self._is_decorated)
        wrappers = list(_wrappers(function)) if self._is_decorated else []
        parameters = list(signature.parameters.values())
        named = [each for each in parameters if each.kind not in _VARIADIC]
        supplied = named[: sum(map(_count_prepended, wrappers))]
        named = named[len(supplied) :]
        self._signature = signature.replace(parameters=[p for p in parameters if p not in supplied])

        self._run = next((each.name for each in named if _is_the_run(each)), None)
        # An unannotated first argument gets the run if the params have no key for it.
        self._run_unless_given: str | None = None
        if named and not self._run and named[0].annotation is named[0].default is Parameter.empty:
            first = named[0].name
            if not any(first in _strings_in(wrapper) for wrapper in wrappers):
                self._run_unless_given = first
        fields = [each for each in named if each.name != self._run]
        self._names = [each.name for each in fields]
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
        with self.explaining_omissions():
            return self._function(*bound.args, **bound.kwargs)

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

    @contextlib.contextmanager
    def explaining_omissions(self) -> Iterator[None]:
        """Under a decorator, only the call shows whether the params left a needed argument out."""
        try:
            yield
        except TypeError as error:
            name = re.escape(getattr(self._function, "__qualname__", ""))
            if self._is_decorated and re.match(rf"{name}\(\) missing \d+ required", str(error)):
                raise self._misfit(str(error)) from None
            raise

    def _reads_params_itself(self, text: str) -> bool:
        """A handler that needs nothing but the run may have any text as its params."""
        first = self._run_unless_given
        if not (self._names == [first] or (self._run and not self._names)):
            return False
        try:
            keys = _keys_decoder.decode(text)
        except (msgspec.DecodeError, RecursionError):
            return True
        return not (first in keys or self._extra_decoder)

    def _decode_extra(self, text: str) -> dict[str, Any]:
        if not self._extra_decoder:
            return {}
        extra = {}
        for key, raw in _keys_decoder.decode(text).items():
            try:
                if key not in self._names and key != self._run:
                    extra[key] = self._extra_decoder.decode(raw)
            except msgspec.ValidationError as error:
                raise self._misfit(f"{error} - at `$.{key}`") from None
        return {self._extra_name: extra}

    def _misfit(self, cause: str) -> Fail:
        fields = f" with {', '.join(self._names)}" if self._names else ""
        return Fail(
            f"The params do not fit handler {self._handler!r}, "
            f"which takes a JSON object{fields}: {cause}"
        )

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
        holder = SimpleNamespace(__annotations__={"type": parameter.annotation})
        try:
            kind = typing.get_type_hints(holder, _globals_of(self._function), include_extras=True)
            _decoder_for(kind["type"])
        except (NameError, TypeError):
            if not self._is_decorated:
                raise
            return _NotFromJson  # It is presumably one that the decorator supplies.
        return kind["type"]


class _NotFromJson:
    """No JSON value has this type, so params that name such an argument are refused."""


def _is_the_run(parameter: Parameter) -> bool:
    annotation = parameter.annotation
    if annotation is Parameter.empty:
        return parameter.name == "run"
    # As text, the name may have been imported for the type checker alone.
    return annotation is Run or (isinstance(annotation, str) and annotation.split(".")[-1] == "Run")


def _decoder_for(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=_convert_model)


def _convert_model(kind: Any, value: object) -> object:
    """Let pydantic's models check themselves. For other classes, msgspec names the mismatch."""
    return kind.model_validate(value) if hasattr(kind, "model_validate") else value


def _globals_of(function: Any) -> dict[str, Any]:
    """Where the names in its annotations are defined."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _globals_of(function.func)
    owner = function if hasattr(function, "__globals__") else type(function).__call__
    return getattr(owner, "__globals__", {})


def _passes_arguments_on(function: Any) -> bool:
    """Whether it is a `functools.wraps` wrapper that leaves its signature to what it wraps."""
    if not hasattr(function, "__wrapped__"):
        return False
    code = getattr(function, "__code__", None)
    return code is None or bool(code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS))


def _wrappers(function: Any) -> Iterator[FunctionType]:
    function = getattr(function, "__func__", function)
    while hasattr(function, "__wrapped__"):
        if isinstance(function, FunctionType):
            yield function
        function = function.__wrapped__


# `def f(connection)` under a decorator that supplies the connection looks exactly like `def f(ctx)`
# that wants the run. A trial call would run the decorator twice, so its code is read instead.


def _strings_in(wrapper: FunctionType) -> Iterator[str]:
    """These include the name of any keyword argument that it adds."""
    for value in *wrapper.__code__.co_consts, *dict(_free_variables(wrapper)).values():
        items: Any = value if type(value) in (tuple, dict) else [value]
        yield from (item for item in items if type(item) is str)


def _count_prepended(wrapper: FunctionType) -> int:
    """How many arguments it puts in front of the caller's, as in `function(connection, *args)`."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(wrapper.__code__)))
    except (OSError, SyntaxError):
        return 0
    inner, own = vars(wrapper)["__wrapped__"], wrapper.__code__.co_argcount
    names = {name for name, value in _free_variables(wrapper) if value is inner}
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(name), args=[*before, ast.Starred()]) if name in names:
                return max(0, len(before) - own)
    return 0


def _free_variables(function: FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has not been assigned.
            yield name, cell.cell_contents
