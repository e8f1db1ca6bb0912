"""`jobroll worker`: serve an executor that a module defines."""

import importlib
import inspect
import sys
from pathlib import Path

import click

from jobroll_executor.errors import JobrollError
from jobroll_executor.executor import Executor


@click.command()
@click.argument("target", metavar="MODULE[:NAME]")
def worker(target: str) -> None:
    """Serve the executor called NAME in MODULE until SIGTERM or Ctrl-C.

    MODULE is a module such as billing.jobs, or the path of a Python file. NAME defaults to
    `executor`, and may also be a function that returns one.
    """
    load_executor(target).serve()


def load_executor(target: str) -> Executor:
    location, _, name = target.strip().partition(":")
    folder, module_name = Path.cwd(), location
    if location.endswith(".py"):
        if not Path(location).is_file():
            raise JobrollError(f"There is no file {location}.")
        folder, module_name = Path(location).absolute().parent, Path(location).stem
    elif not all(part.isidentifier() for part in location.replace("-", "_").split(".")):
        raise JobrollError(f"Name the executor as module:name or file.py:name; got {target!r}.")
    sys.path[:0] = dict.fromkeys([str(folder), str(Path.cwd())])
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # The module exists, and the traceback shows which of its imports failed.
        raise JobrollError(f"There is no module {module_name} in {folder} or installed.") from None
    name = name or "executor"
    found = getattr(module, name, None)
    if inspect.isfunction(found):
        found = found()
    if isinstance(found, Executor):
        return found
    others = [key for key, value in vars(module).items() if isinstance(value, Executor)]
    hint = f" Try {location}:{others[0]}." if others else ""
    raise JobrollError(f"{location} has no Executor called {name}.{hint}")
