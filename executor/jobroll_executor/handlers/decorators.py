"""Finds the arguments that a handler's decorators supply, which the params therefore need not.

`functools.wraps` makes a wrapper show the signature of the function inside it. So `def f(db)` under
a decorator that supplies `db` looks exactly like `def f(ctx)` that wants the run. A trial call
would run the decorator twice, so the wrapper's code is read instead.
"""

import ast
import contextlib
import inspect
import textwrap
from collections.abc import Iterator
from types import FunctionType
from typing import Any


def passes_arguments_on(function: Any) -> bool:
    """Whether it is a wrapper that takes `*args` or `**kwargs` for the function inside it."""
    if not hasattr(function, "__wrapped__"):
        return False
    code = getattr(function, "__code__", None)
    return code is None or bool(code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS))


def takes_only_keywords(function: Any) -> bool:
    """Whether one of its wrappers is written as `wrapper(**kwargs)`."""
    codes = (wrapper.__code__ for wrapper in _wrappers(function))
    return any(not (code.co_argcount or code.co_flags & inspect.CO_VARARGS) for code in codes)


def count_prepended(function: Any) -> int:
    """How many arguments its wrappers put before the caller's, as in `function(db, *args)`."""
    return sum(map(_count_prepended_by, _wrappers(function)))


def may_supply_keyword(function: Any, name: str) -> bool:
    """A wrapper that adds a keyword argument has its name as a constant, or in its closure."""
    for wrapper in _wrappers(function):
        for value in *wrapper.__code__.co_consts, *dict(_free_variables(wrapper)).values():
            items: Any = value if type(value) in (tuple, dict) else [value]
            if any(type(item) is str and item == name for item in items):
                return True
    return False


def _wrappers(function: Any) -> Iterator[FunctionType]:
    function = getattr(function, "__func__", function)
    while passes_arguments_on(function):
        if isinstance(function, FunctionType):
            yield function
        function = function.__wrapped__


def _count_prepended_by(wrapper: FunctionType) -> int:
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
