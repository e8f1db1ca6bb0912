"""`jobroll pools`: the limits that several jobs of an app share."""

from collections.abc import Callable
from typing import TypeVar

import click

from jobroll_executor.cli.common import app_option, json_option, pass_client
from jobroll_executor.cli.output import print_answer, print_list
from jobroll_executor.client import Client
from jobroll_executor.replies import PoolRecord

T = TypeVar("T")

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
@click.option("--concurrency", metavar="N", help="The most runs at once.")
@click.option("--rate", metavar="RATE", help="The most starts, such as 100/s, 600/m or 1000/h.")
@json_option
@pass_client
def set_pool(
    client: Client, app: str, name: str, concurrency: str | None, rate: str | None, as_json: bool
) -> None:
    """Create a pool, or change its limits. One that is left out stays, and `none` removes it."""
    old = next((each for each in client.list_pools(app.strip()) if each.name == name.strip()), None)
    most = _limit(concurrency, old.concurrency if old else None, click.INT)
    rate = _limit(rate, old.rate if old else None, click.STRING)
    pool = client.save_pool(app, name, concurrency=most, rate=rate)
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


def _limit(given: str | None, old: T | None, parse: Callable[[str], T | None]) -> T | None:
    if given is None:
        return old
    return None if given.strip().lower() == "none" else parse(given)


def _row(pool: PoolRecord) -> list[object]:
    title = f"{pool.app}/{pool.name}"
    return [title, pool.concurrency, pool.rate, pool.running, pool.queued, pool.jobs]
