"""`jobroll reset-password`."""

import sys
from pathlib import Path

import click

from jobroll_admin.cli.common import config_option, open_context, read_settings
from jobroll_executor.errors import JobrollError


@click.command()
@click.argument("name", default="admin")
@click.option("--ask", is_flag=True, help="Type the password, or pipe it in, instead.")
@config_option
def reset_password(name: str, ask: bool, config: Path | None) -> None:
    """Give a user (by default admin) a new password, and print it.

    Run it with the admin's settings. It ends the user's sessions and lifts any throttling.
    """
    settings = read_settings(config)
    if not settings.has_database:
        # Going on would make an empty database, and print a password that opens nothing.
        raise JobrollError(
            f"There is no database in {settings.data_dir.resolve()}. Run this where the admin "
            "runs, or with its --config, JOBROLL_DATA_DIR or JOBROLL_DATABASE_URL."
        )
    from jobroll_admin.services.accounts import first_admin, passwords

    password = _read_password() if ask else passwords.generate_password()
    with open_context(config) as ctx:
        user = first_admin.reset_password(ctx, name, password)
    click.echo(f"Sign in as {user.name} with the password {'that you gave.' if ask else password}")


def _read_password() -> str:
    if not sys.stdin.isatty():
        return sys.stdin.readline().removeprefix("\ufeff")
    return str(click.prompt("New password", hide_input=True, confirmation_prompt=True))
