"""`jobroll pools`: the limits that several jobs of an app share."""

import click

from jobroll_executor.cli.common import app_option, json_option, pass_client
from jobroll_executor.cli.output import print_answer, print_list
from jobroll_executor.client import Client
from jobroll_executor.replies import PoolRecord

HEADINGS = ["POOL", "CONCURRENCY", "RATE", "RUNNING", "QUEUED", "JOBS"]


@click.group(invoke_without_command=True)
@app_option
@json_option
@pass_client
def pools(client: Client, app: str | None, as_json: bool) -> None:
    """List pools and their use, or change one."""
    if not click.get_current_context().invoked_subcommand:
        print_list(client.list_pools(app), HEADINGS, _row, "No pools.", as_json)


@pools.command("set")
@click.argument("app")
@click.argument("name")
@click.option("--concurrency", type=int, metavar="N", help="The most runs at once.")
@click.option("--rate", metavar="RATE", help="The most starts, such as 100/s, 600/m or 1000/h.")
@json_option
@pass_client
def set_pool(
    client: Client, app: str, name: str, concurrency: int | None, rate: str | None, as_json: bool
) -> None:
    """Create a pool, or replace its limits. A limit that is left out is removed."""
    pool = client.save_pool(app, name, concurrency=concurrency, rate=rate)
    limits = f"Concurrency: {pool.concurrency or 'no limit'}. Rate: {pool.rate or 'no limit'}."
    print_answer(pool, f"Saved the pool {pool.app}/{pool.name}. {limits}", as_json)


@pools.command("delete")
@click.argument("app")
@click.argument("name")
@json_option
@pass_client
def delete_pool(client: Client, app: str, name: str, as_json: bool) -> None:
    """Delete a pool that no job is in."""
    client.delete_pool(app, name)
    print_answer({"app": app, "name": name}, f"Deleted the pool {app}/{name}.", as_json)


def _row(pool: PoolRecord) -> list[object]:
    title = f"{pool.app}/{pool.name}"
    return [title, pool.concurrency, pool.rate, pool.running, pool.queued, pool.jobs]
