"""`jobroll token`."""

from pathlib import Path

import click

from jobroll_admin.cli.common import config_option, open_context


@click.command()
@click.option("--app", metavar="NAME", help="For this app, which may have a token of its own.")
@config_option
def token(app: str | None, config: Path | None) -> None:
    """Print the token that executors send."""
    with open_context(config) as ctx:
        from jobroll_admin.access.executor_tokens import SHARED_TOKEN
        from jobroll_admin.access.secrets import ensure_secret

        configured = ctx.settings.access_token
        stored = ctx.db.write(lambda conn: ensure_secret(conn, SHARED_TOKEN))
        own = ctx.tokens.own_token(app.strip()) if app else None
        click.echo(own or (configured.get_secret_value() if configured else stored))
