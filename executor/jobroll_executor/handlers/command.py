"""A handler that is a fixed command. No message of its own quotes the command, which may be secret.

In a worker, a run monitor starts it (see `processes`). Calling it is for tests and `jobroll call`.
"""

import codecs
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from signal import Signals

from jobroll_executor.errors import JobrollError, Retry
from jobroll_executor.run import Run

SHELL = "/bin/sh"
# It lets its holder act as any executor of the app, and a command's output may list its variables.
WITHHELD_VARIABLE = "JOBROLL_ACCESS_TOKEN"

Word = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Command:
    arguments: list[str]
    env: dict[str, str]
    cwd: str | None = None
    stdin: str = ""
    inherits_env: bool = True
    """Whether it also gets the worker's variables, and those that describe the run."""

    @staticmethod
    def checked(
        name: str,
        command: str | Sequence[Word],
        env: Mapping[str, object] | None,
        cwd: Word | None,
    ) -> "Command":
        """From the arguments of `Executor.command`."""
        try:
            words = [command] if isinstance(command, str) else list(map(os.fsdecode, command))
        except TypeError:
            words = []
        if not (words and words[0].strip()) or "\0" in "".join(words):
            raise JobrollError(
                f"Command {name!r} must be a line for the shell, or a list of a program and its "
                "arguments, all of them text with no NUL."
            )
        variables = {}
        for key, value in (env or {}).items():
            if not (isinstance(key, str) and key and "=" not in key and "\0" not in key):
                raise JobrollError(f"Command {name!r}: a name in env is empty, or has = or NUL.")
            if not isinstance(value, str | int | float | os.PathLike) or "\0" in str(value):
                raise JobrollError(f"Command {name!r}: {key} in env must be text or a number.")
            variables[key] = str(value)
        arguments = [SHELL, "-c", command] if isinstance(command, str) else words
        return Command(arguments, variables, None if cwd is None else os.fspath(cwd))

    def __call__(self, run: Run) -> None:
        with self.start(run, own_group=False) as process:
            sys.stdout.writelines(codecs.iterdecode(self.read_output(process), "utf-8", "replace"))
        if process.returncode:
            raise Retry(f"The command {describe_exit(process.returncode)}.")

    def start(self, run: Run, own_group: bool) -> subprocess.Popen[bytes]:
        """Raises `Retry` if it cannot be started."""
        if self.cwd and not Path(self.cwd).is_dir():
            raise Retry(
                "Cannot start the command: its folder (cwd, or a crontab's HOME) is missing."
            )
        try:
            with tempfile.TemporaryFile() if self.stdin else Path(os.devnull).open("wb+") as stdin:
                stdin.write(os.fsencode(self.stdin))
                stdin.seek(0)
                return subprocess.Popen(
                    self.arguments,
                    bufsize=0,
                    stdin=stdin,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    cwd=self.cwd,
                    env=self._variables(run),
                    process_group=0 if own_group else None,
                )
        except ValueError:  # The rest was checked when the command was declared.
            raise Retry("Cannot start the command: the params have a NUL character.") from None
        except OSError as error:
            raise Retry(f"Cannot start the command's program or shell: {error.strerror}.") from None

    def read_output(self, process: subprocess.Popen[bytes]) -> Iterator[bytes]:
        """Bash quotes a line in which it finds a syntax error. That quotation is left out."""
        assert process.stdout
        quotations = [b": `%b'\n" % line for line in os.fsencode(self.arguments[-1]).splitlines()]
        while chunk := process.stdout.read(1 << 16):
            for quotation in quotations:
                chunk = chunk.replace(quotation, b": (the command)\n")
            yield chunk

    def _variables(self, run: Run) -> dict[str, str]:
        if not self.inherits_env:
            return self.env
        inherited = {name: value for name, value in os.environ.items() if name != WITHHELD_VARIABLE}
        of_run = {
            "JOBROLL_RUN_ID": str(run.id),
            "JOBROLL_RUN_PARAMS": run.params,
            "JOBROLL_RUN_SCHEDULED_AT": run.scheduled_at.isoformat(timespec="seconds"),
            "JOBROLL_RUN_SHARD_INDEX": str(run.shard_index),
            "JOBROLL_RUN_SHARD_TOTAL": str(run.shard_total),
        }
        return inherited | of_run | self.env


def describe_exit(code: int | None) -> str:
    if code is None:
        return "vanished"
    if code >= 0:
        return f"exited with code {code}"
    names = {int(number): number.name for number in Signals}
    return f"was ended by {names.get(-code, f'signal {-code}')}"
