"""Imports the application's module that a command line names, and finds its executor."""

import importlib
import inspect
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import click

from jobroll_executor.errors import JobrollError
from jobroll_executor.executor import Executor
from jobroll_executor.worker.program import Creator

DEFAULT_NAME = "executor"


def require_one_source(module: str | None, crontab: Path | None) -> None:
    if bool(module) == bool(crontab):
        raise click.UsageError("Give either a MODULE or --crontab FILE.")


@dataclass(frozen=True)
class Target:
    """`LOCATION[:NAME]`, where the location is a module or the path of a Python file."""

    location: str
    name: str

    @staticmethod
    def parse(text: str) -> "Target":
        location, _, name = (part.strip() for part in text.partition(":"))
        if location.endswith(".py"):
            if not Path(location).is_file():
                raise JobrollError(f"There is no file {location}.")
        elif not all(part.isidentifier() for part in location.replace("-", "_").split(".")):
            raise JobrollError(
                f"Name a module as billing.jobs, or a file as jobs.py; got {text!r}."
            )
        return Target(location, name)

    @property
    def module_name(self) -> str:
        return Path(self.location).stem if self.location.endswith(".py") else self.location

    @property
    def program(self) -> str:
        return Creator(self.module_name, Path(inspect.getfile(self.import_module()))).program

    @property
    def folders(self) -> list[Path]:
        """What goes on the import path."""
        beside = [Path(self.location).absolute().parent] if self.location.endswith(".py") else []
        return list(dict.fromkeys([*beside, Path.cwd()]))

    def import_module(self) -> ModuleType:
        sys.path[:0] = [str(folder) for folder in self.folders if str(folder) not in sys.path]
        try:
            return importlib.import_module(self.module_name)
        except ModuleNotFoundError as error:
            if not f"{self.module_name}.".startswith(f"{error.name}."):
                raise  # The module exists, and the traceback shows which of its imports failed.
            raise JobrollError(
                f"There is no module {self.module_name} in {self.folders[0]} or installed."
            ) from None
        except Exception as error:
            if type(error).__module__ == "django.core.exceptions":
                error.add_note(
                    "Name the module that creates the DjangoExecutor, and import no model there: "
                    "it sets Django up, and then imports each app's jobs.py."
                )
            raise

    def load_executor(self) -> Executor:
        """The executor with this name, or the one that a function with this name returns."""
        name = self.name or DEFAULT_NAME
        found = getattr(self.import_module(), name, None)
        if inspect.isfunction(found):
            found = found()
        if isinstance(found, Executor):
            return found
        others = list(self.executors())
        hint = f" Try {self.location}:{others[0]}." if others else ""
        raise JobrollError(f"{self.location} has no Executor called {name}.{hint}")

    def executors(self) -> dict[str, Executor]:
        """The module's variables that hold one."""
        variables = vars(self.import_module())
        # `isinstance` would evaluate lazy objects, such as Django's settings.
        return {name: v for name, v in variables.items() if issubclass(type(v), Executor)}
