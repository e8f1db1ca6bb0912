"""What the admin's commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jobroll_executor.errors import JobrollError

if TYPE_CHECKING:
    from jobroll_admin.config import Settings
    from jobroll_admin.context import Context

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    envvar="JOBROLL_CONFIG",
    help="A TOML file of settings. JOBROLL_* variables win over it.",
)


def require_extra(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise JobrollError(
            f"This needs Jobroll's {extra} extra. In a clone of Jobroll: pip install '.[{extra}]'"
        )


def read_settings(config: Path | None, **defaults: Any) -> "Settings":
    require_extra("admin", "pydantic_settings", "flask", "granian", "sqlalchemy", "httptools")
    from jobroll_admin.config import load_settings

    settings = load_settings(config, **defaults)
    database = settings.database.lower().removeprefix("jdbc:")
    if database.startswith("postgres"):
        require_extra("postgres", "psycopg")
    elif database.startswith(("mysql", "mariadb")):
        require_extra("mysql", "pymysql")
    return settings


@contextmanager
def open_context(config: Path | None) -> Iterator["Context"]:
    """The admin's services, on its database, for a command that needs no running admin."""
    settings = read_settings(config)
    from jobroll_admin.context import Context
    from jobroll_admin.startup import prepare_database

    if not settings.has_database:
        click.echo(
            f"Creating a new database in {settings.data_dir.resolve()}. For an admin that already "
            "exists, run this with its --config, JOBROLL_DATA_DIR or JOBROLL_DATABASE_URL.",
            err=True,
        )
    ctx = Context(settings)
    try:
        prepare_database(ctx)
        yield ctx
    finally:
        ctx.db.close()
