"""`jobroll admin`."""

from pathlib import Path

import click

from jobroll_admin.cli.common import config_option, read_settings

DEMO_DATA_DIR = "jobroll-demo"


@click.command()
@config_option
@click.option("--demo", is_flag=True, help="Also start two example executors and a few jobs.")
def admin(config: Path | None, demo: bool) -> None:
    """Migrate the database and serve until SIGTERM."""
    settings = read_settings(config, data_dir=DEMO_DATA_DIR) if demo else read_settings(config)
    from jobroll_admin.node.demo import Demo
    from jobroll_admin.node.supervisor import Supervisor

    supervisor = Supervisor(settings, demo=demo)
    workers = Demo(settings)

    def announce(notes: list[str]) -> None:
        if demo:
            notes = notes + workers.start()
        click.echo("\n".join([f"Jobroll is running at {settings.local_url}", *notes]))

    supervisor.on_stop = workers.stop
    supervisor.run(announce)
