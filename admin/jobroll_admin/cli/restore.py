"""`jobroll restore`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jobroll_admin.cli.common import config_option, read_settings

if TYPE_CHECKING:
    from jobroll_admin.config import Settings


@click.command()
@click.argument("backup", type=click.Path(path_type=Path), required=False)
@config_option
def restore(backup: Path | None, config: Path | None) -> None:
    """Get a database ready to start from a backup. Stop every node first.

    On SQLite, BACKUP is a file from `jobroll backup`. On a server, load the dump with the server's
    own tools, and give no BACKUP. Due times since the backup may already have run, so they are
    recorded as missed.
    """
    settings = read_settings(config)
    missed = _restore_file(settings, backup.expanduser()) if backup else _recover(settings)
    click.echo(f"Restored. Due times since the backup, now recorded as missed: {missed:,}.")
    click.echo("Start the admin, and backfill those that did not run.")


def _restore_file(settings: "Settings", backup: Path) -> int:
    from pydantic import SecretStr

    from jobroll_admin.db.backup import replacing
    from jobroll_admin.db.connect import parse_url

    with replacing(parse_url(settings.database), backup) as (draft, kept):
        on_draft = settings.model_copy(update={"database_url": SecretStr(f"sqlite:///{draft}")})
        missed = _recover(on_draft, is_copy=True)
    if kept.exists():
        click.echo(f"The database that was there is now in {kept}.")
    return missed


def _recover(settings: "Settings", *, is_copy: bool = False) -> int:
    from jobroll_admin.context import Context
    from jobroll_admin.db.migrate import has_schema
    from jobroll_admin.errors import Invalid
    from jobroll_admin.maintenance.restore import recover, require_no_node
    from jobroll_admin.startup import prepare_database

    ctx = Context(settings)
    with closing(ctx.db):
        if not (settings.has_database and has_schema(ctx.db)):
            raise Invalid(
                "There is no Jobroll database to restore. On SQLite, name a file from "
                "`jobroll backup`. On a server, load the dump first and point database_url at it."
            )
        if not is_copy:
            require_no_node(ctx.db)
        prepare_database(ctx)
        return recover(ctx)
