"""`jobroll executors`, with `drain` and `resume`."""

import shutil
import sys
import time
from contextlib import suppress
from datetime import UTC, datetime

import click
from msgspec.structs import replace

from jobroll_executor.cli.common import app_option, json_option, pass_client
from jobroll_executor.cli.output import (
    as_line,
    counted,
    duration,
    format_table,
    print_answer,
    print_list,
    say,
)
from jobroll_executor.client import Client
from jobroll_executor.errors import AdminError, JobrollError
from jobroll_executor.replies import ExecutorRecord

HEADINGS = ["ID", "APP", "ADDRESS", "STATE", "SEEN", "RUNNING", "SLOTS", "HANDLERS", "METADATA"]
REFRESH_SECONDS = 1


@click.group(invoke_without_command=True)
@app_option
@click.option("--watch", "-w", is_flag=True, help="Keep the list current, until Ctrl-C.")
@json_option
@pass_client
def executors(client: Client, app: str | None, watch: bool, as_json: bool) -> None:
    """List executors, or drain or resume one."""
    if click.get_current_context().invoked_subcommand:
        return
    found = _list(client, app)
    if watch:
        with suppress(KeyboardInterrupt):
            _watch(client, app, found, as_json)
    else:
        _print(found, as_json)


@executors.command()
@click.argument("executor")
@json_option
@pass_client
def drain(client: Client, executor: str, as_json: bool) -> None:
    """Give EXECUTOR, an id or an address, no new work.

    The drain belongs to the address. A worker with no fixed port restarts at a new one.
    """
    record = _drain_or_resume(client, executor, "drain")
    left = (
        f"It has {counted(record.running, 'run')} left. Restarting at a new address ends the drain."
    )
    print_answer(record, f"Draining {record.address} of {record.app}. {left}", as_json)


@executors.command()
@click.argument("executor")
@json_option
@pass_client
def resume(client: Client, executor: str, as_json: bool) -> None:
    """Give a drained EXECUTOR, an id or an address, work again."""
    record = _drain_or_resume(client, executor, "resume")
    print_answer(record, f"Resumed {record.address} of {record.app}.", as_json)


def _list(client: Client, app: str | None = None) -> list[ExecutorRecord]:
    found = client.rest.items("/executors", ExecutorRecord, app=app)
    return sorted(found, key=lambda each: (each.app, each.address))


def _drain_or_resume(client: Client, executor: str, action: str) -> ExecutorRecord:
    wanted = executor.strip().rstrip("/")
    found = [
        each
        for each in _list(client)
        if wanted in (each.id, address := each.address.rstrip("/"), address.partition("://")[2])
    ]
    if not found:
        raise JobrollError(f"There is no executor {executor}. `jobroll executors` shows them.")
    if len(found) > 1:
        ids = ", ".join(f"{each.id} in {each.app}" for each in found)
        raise JobrollError(f"Several apps have the address {executor}. Give an id: {ids}.")
    return client.rest.post(f"/executors/{found[0].id}/{action}", ExecutorRecord, repeatable=True)


def _watch(client: Client, app: str | None, found: list[ExecutorRecord], as_json: bool) -> None:
    """Redraw a terminal each second. To a pipe or a file, print the list whenever it changes."""
    printed, problem = None, ""
    while True:
        current = [replace(each, last_seen=None) for each in found], problem
        if sys.stdout.isatty() and not as_json:
            _redraw(found, problem)
        elif current != printed and problem:
            say(problem, err=True)
        elif current != printed:
            _print(found, as_json)
        printed = current
        time.sleep(REFRESH_SECONDS)
        try:
            found, problem = _list(client, app), ""
        except AdminError as error:
            if error.status:
                raise
            problem = str(error)


def _redraw(found: list[ExecutorRecord], problem: str) -> None:
    room = max(shutil.get_terminal_size().lines - 4, 1)
    more = f", of which the first {room} are shown" if len(found) > room else ""
    footer = as_line(problem) or f"{counted(len(found), 'executor')}{more}."
    table = format_table(HEADINGS, map(_row, found[:room]))
    click.clear()
    click.echo(f"{table}\n{footer}")


def _print(found: list[ExecutorRecord], as_json: bool) -> None:
    print_list(found, HEADINGS, _row, "No executors.", as_json)


def _row(each: ExecutorRecord) -> list[object]:
    age = each.last_seen and f"{duration((datetime.now(UTC) - each.last_seen).total_seconds())} ago"
    return [
        each.id,
        each.app,
        each.address + (" (hand-entered)" if each.manual else ""),
        "draining" if each.draining else "active" if each.takes_work else "unlisted",
        age,
        each.running,
        each.slots,
        None if each.handlers is None else len(each.handlers),
        " ".join(f"{key}={value}" for key, value in each.metadata.items()),
    ]
