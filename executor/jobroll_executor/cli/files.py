"""`jobroll export` and `jobroll apply`."""

import json
from typing import Any, BinaryIO

import click
import yaml

from jobroll_executor.cli.common import app_option, json_option, pass_client
from jobroll_executor.cli.output import as_line, counted, print_json, say, working
from jobroll_executor.cli.yaml_reader import read_documents
from jobroll_executor.client import Client
from jobroll_executor.errors import AdminError, JobrollError
from jobroll_executor.replies import Applied, JobChange
from jobroll_executor.wire import BODY_LIMIT

APPLY_SECONDS = 300
# A top-level key with this prefix is ignored, so a file can keep its anchors there.
IGNORED_PREFIX = "x-"
TOP_KEYS = ("jobs", "pools")
UNLIMITED_WIDTH = 2**30


@click.command()
@app_option
@json_option
@pass_client
def export(client: Client, app: str | None, as_json: bool) -> None:
    """Print the definitions of all jobs and pools, for `jobroll apply`."""
    with working("Reading jobs"):
        document = client.rest.get("/export", dict[str, Any], app=app)
    if as_json:
        print_json(document)
    else:
        click.echo(to_yaml(document), nl=False)


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@json_option
@pass_client
def apply(client: Client, file: BinaryIO, dry_run: bool, as_json: bool) -> None:
    """Make the jobs in a file be as it says: all of them or none.

    FILE is YAML, or JSON if its name ends in .json, or - for standard input. Jobs that it does not
    list are left alone, and a paused job stays paused.
    """
    name = getattr(file, "name", "<stdin>")
    try:
        with working(f"{'Checking' if dry_run else 'Applying'} {name}"):
            applied = client.rest.post(
                "/apply?dry_run=true" if dry_run else "/apply",
                Applied,
                _read(file, is_json=name.lower().endswith(".json")),
                repeatable=True,
                seconds=APPLY_SECONDS,
            )
    except JobrollError as error:
        if isinstance(error, AdminError) and error.status in (None, 401):
            raise
        raise JobrollError(f"{name}: {error} Nothing was changed.") from None
    if as_json:
        print_json(applied)
    else:
        _print_difference(applied, dry_run)


class _Dumper(yaml.CSafeDumper):
    """Text of several lines, such as a script, is written as a block that people can edit."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def to_yaml(document: object) -> bytes:
    options: dict[str, Any] = {"sort_keys": False, "allow_unicode": True, "width": UNLIMITED_WIDTH}
    text: str = yaml.dump(document, None, _Dumper, **options)
    return text.encode()


def _read(file: BinaryIO, is_json: bool) -> object:
    data = file.read(BODY_LIMIT + 1)
    if len(data) > BODY_LIMIT:
        raise JobrollError(f"a file may be at most {BODY_LIMIT:,} bytes. Split it, as by app.")
    if is_json and data.strip():
        return data
    documents = [document for document in read_documents(data) if document is not None]
    if not documents:
        raise JobrollError("it is empty. It should have a list under `jobs:`.")
    return {key: [each for one in documents for each in _listed(one, key)] for key in TOP_KEYS}


def _listed(document: Any, key: str) -> list[Any]:
    if not isinstance(document, dict):
        document = {"jobs": document}
    for name in document:
        if name not in TOP_KEYS and not name.startswith(IGNORED_PREFIX):
            raise JobrollError(f"{name} is not known at the top. List jobs under `jobs:`.")
    if not isinstance(listed := document.get(key) or [], list):
        raise JobrollError(f"it should have a list under `{key}:`, each starting with a dash.")
    return listed


def _print_difference(applied: Applied, dry_run: bool) -> None:
    differences = [_difference(pool, "pool ") for pool in applied.pools]
    if differences := differences + [_difference(job) for job in applied.jobs]:
        click.echo("\n".join(differences))
    for name in applied.still_paused:
        say(f"{name} stays paused, until `jobroll resume`.")
    for name in applied.left_code:
        say(f"{name} has left its worker's code, and does not fire until `jobroll adopt`.")
    created = sum(job.action == "create" for job in applied.jobs)
    new, changed = counted(created, "job"), f"{len(applied.jobs) - created:,}"
    if applied.pools:
        say(f"{'Would save' if dry_run else 'Saved'} {counted(len(applied.pools), 'pool')}.")
    if not applied.jobs:
        which = " to jobs" if applied.pools else ""
        say(f"No changes{which}: {counted(applied.unchanged, 'job')} already as given.")
    elif dry_run:
        say(f"Would create {new} and update {changed}; {applied.unchanged:,} unchanged.")
    else:
        say(f"Created {new} and updated {changed}; {applied.unchanged:,} unchanged.")


def _difference(job: JobChange, kind: str = "") -> str:
    is_new = job.action == "create"
    title = as_line(f"{'+' if is_new else '~'} {kind}{job.app}/{job.name}")
    lines = [click.style(title, fg="green" if is_new else "yellow")]
    for field, (old, new) in job.changes.items():
        values = [new] if is_new else [old, new]
        shown = " -> ".join(json.dumps(value, ensure_ascii=False) for value in values)
        lines.append(as_line(f"    {field}: {shown}"))
    return "\n".join(lines)
