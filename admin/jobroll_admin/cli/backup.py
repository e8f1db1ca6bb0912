"""`jobroll backup`."""

from datetime import UTC, datetime
from pathlib import Path

import click

from jobroll_admin.cli.common import config_option, read_settings


@click.command()
@click.argument("target", type=click.Path(), default=".")
@config_option
def backup(target: str, config: Path | None) -> None:
    """Copy the SQLite database, even while the admin runs.

    TARGET is a new file, or a folder to put a dated file in; by default, the current one.
    `jobroll restore` puts it back.
    """
    settings = read_settings(config)
    from rich.console import Console
    from rich.filesize import decimal

    from jobroll_admin.db.backup import back_up
    from jobroll_admin.db.connect import parse_url

    path = Path(target).expanduser()
    if path.is_dir() or target.endswith("/"):
        path /= f"jobroll-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.db"
    with Console(stderr=True).status("Copying the database"):
        back_up(parse_url(settings.database), path)
    click.echo(f"Backed up to {path} ({decimal(path.stat().st_size)}).")
