"""The `jobroll` command. A subcommand is imported only when used, to keep start-up short."""

from importlib.metadata import EntryPoint, entry_points
from typing import Any

import click

from jobroll_executor.errors import JobrollError

COMMANDS = {
    "abandon": "jobroll_executor.cli.runs:abandon",
    "adopt": "jobroll_executor.cli.jobs:adopt",
    "apply": "jobroll_executor.cli.files:apply",
    "backfill": "jobroll_executor.cli.firing:backfill",
    "call": "jobroll_executor.cli.worker:call",
    "cancel": "jobroll_executor.cli.runs:cancel",
    "delete": "jobroll_executor.cli.jobs:delete",
    "dismiss": "jobroll_executor.cli.runs:dismiss",
    "executors": "jobroll_executor.cli.executors:executors",
    "export": "jobroll_executor.cli.files:export",
    "failures": "jobroll_executor.cli.on_call:failures",
    "hold": "jobroll_executor.cli.jobs:hold",
    "kill": "jobroll_executor.cli.runs:kill",
    "list": "jobroll_executor.cli.jobs:list_jobs",
    "logs": "jobroll_executor.cli.runs:logs",
    "pause": "jobroll_executor.cli.jobs:pause",
    "pools": "jobroll_executor.cli.pools:pools",
    "queue": "jobroll_executor.cli.on_call:queue",
    "release": "jobroll_executor.cli.jobs:release",
    "rerun": "jobroll_executor.cli.firing:rerun",
    "resume": "jobroll_executor.cli.jobs:resume",
    "runs": "jobroll_executor.cli.runs:runs",
    "trigger": "jobroll_executor.cli.firing:trigger",
    "waiting": "jobroll_executor.cli.on_call:waiting",
    "worker": "jobroll_executor.cli.worker:worker",
}


class Commands(click.Group):
    """This package's commands, and those the admin adds as entry points."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*COMMANDS, *entry_points(group="jobroll.commands").names})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            found = [EntryPoint(cmd_name, COMMANDS[cmd_name], "jobroll.commands")]
        else:
            found = list(entry_points(group="jobroll.commands", name=cmd_name))
        return found[0].load() if found else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except JobrollError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jobroll")
def main() -> None:
    """Run and operate Jobroll, a distributed job scheduler."""
