"""`jobroll worker` and `jobroll call`: run the handlers that a module defines."""

import inspect
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from jobroll_executor.cli.common import parse_time
from jobroll_executor.cli.output import as_text, print_json, say
from jobroll_executor.cli.supervisor import Supervisor, supervised_by
from jobroll_executor.cli.target import Target, require_one_source
from jobroll_executor.errors import JobrollError
from jobroll_executor.testing import run_handler

# A reload should not wait minutes for a long run of the old code.
RELOAD_GRACE_SECONDS = 3


@click.command()
@click.argument("module", metavar="[MODULE[:NAME]]", required=False)
@click.option(
    "--crontab",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Serve this crontab in place of a module, one job a line.",
)
@click.option("--app", metavar="NAME", help="The app of the crontab's jobs.")
@click.option("--timezone", metavar="ZONE", help="The zone of the crontab. Default: this host's.")
@click.option(
    "--concurrency", type=click.IntRange(min=1), metavar="N", help="Runs at once, in each process."
)
@click.option("--pull", is_flag=True, help="Open no port, and fetch work from the admin instead.")
@click.option(
    "--processes",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    help="Serve in this many processes, and replace any that dies.",
)
@click.option("--reload", is_flag=True, help="Restart when a Python file changes. For development.")
@click.option("--supervisor", type=int, hidden=True)
def worker(
    module: str | None,
    crontab: Path | None,
    app: str | None,
    timezone: str | None,
    concurrency: int | None,
    pull: bool,
    processes: int,
    reload: bool,
    supervisor: int | None,
) -> None:
    """Serve the executor called NAME in MODULE, or a crontab, until SIGTERM or Ctrl-C.

    MODULE is a module such as billing.jobs, or the path of a Python file. NAME defaults to
    `executor`, and may also be a function that returns one.
    """
    require_one_source(module, crontab)
    changes: dict[str, Any] = {"concurrency": concurrency} if concurrency else {}
    if pull:
        changes |= {"pull": True, "host": None, "port": None, "address": None}
    if reload:
        changes["grace"] = RELOAD_GRACE_SECONDS
    if crontab:
        if reload or processes > 1:
            raise click.UsageError(
                "A crontab needs neither --reload nor --processes: its edits are always picked up, "
                "and each command has a process of its own."
            )
        _serve_crontab(crontab, app, timezone, changes)
        return
    if app or timezone:
        raise click.UsageError("--app and --timezone go with --crontab. A module sets its own.")
    assert module
    target = Target.parse(module)

    def serve() -> None:
        executor = target.load_executor()
        executor.configure(program=executor.options.program or target.program, **changes)
        if processes > 1 and (executor.options.port or executor.options.address):
            raise JobrollError(
                "With --processes each process needs a port of its own. "
                "Remove port= and address= from the Executor, or add --pull."
            )
        executor.serve()

    if supervisor:
        with supervised_by(supervisor):
            serve()
    elif reload or processes > 1:
        arguments = [module, f"--processes={processes}"]
        arguments += [f"--concurrency={concurrency}"] if concurrency else []
        arguments += [flag for flag, given in (("--pull", pull), ("--reload", reload)) if given]
        sys.exit(Supervisor(arguments, processes, target.folders if reload else []).run())
    else:
        serve()


def _serve_crontab(
    path: Path, app: str | None, timezone: str | None, changes: dict[str, Any]
) -> None:
    from jobroll_executor.crontab.executor import CrontabExecutor  # It needs Unix.

    if app is None:
        raise click.UsageError("--crontab needs --app NAME, the app that its jobs belong to.")
    executor = CrontabExecutor(app, path, timezone)
    executor.configure(**changes)
    executor.serve()


@click.command()
@click.argument("handler", metavar="MODULE:HANDLER")
@click.option("--params", metavar="JSON", help="In place of those that its job declares.")
@click.option("--scheduled-at", metavar="TIME", help="The time to work for, in the job's zone.")
@click.option("--previous-scheduled-at", metavar="TIME", help="When its interval starts.")
@click.option("--item", metavar="JSON", help="For a job with map_over.")
@click.option("--results", metavar="JSON", help="An object with each parent's result.")
@click.option("--root-params", metavar="JSON", help="Those of the top of its pipeline.")
def call(
    handler: str,
    params: str | None,
    scheduled_at: str | None,
    previous_scheduled_at: str | None,
    item: str | None,
    results: str | None,
    root_params: str | None,
) -> None:
    """Run one handler here, with no admin, and print its result. Exits with 0 on success.

    HANDLER is the name of a handler, of a job in the code, or of a function in MODULE.
    """
    function, job = _find_handler(Target.parse(handler))
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    at, previous = (
        None if text is None else parse_time(text, job.get("timezone"))
        for text in (scheduled_at, previous_scheduled_at)
    )
    outcome = run_handler(
        function,
        params,
        job=job.get("name"),
        scheduled_at=at,
        previous_scheduled_at=previous,
        item=_read_json("--item", item, Any),
        results=_read_json("--results", results, dict[str, Any]),
        root_params=root_params,
    )
    if outcome.state != "succeeded":
        prefix = "Failed: " if outcome.state == "failed" else ""
        say(prefix + outcome.message, err=True, colour="red")
        sys.exit(1)
    if isinstance(outcome.result, str | None):
        click.echo(as_text(outcome.message) or "Succeeded.")
    else:
        print_json(outcome.result)


def _read_json(option: str, text: str | None, kind: Any) -> Any:
    try:
        return None if text is None else msgspec.json.decode(text, type=kind)
    except ValueError as error:
        raise JobrollError(f'{option} takes JSON, where text is in "quotes": {error}') from None


def _find_handler(target: Target) -> tuple[Callable[..., Any], dict[str, Any]]:
    """The function, and the fields of the job to run it as, if the code declares one."""
    known: list[str] = []
    for executor in target.executors().values():
        executor.prepare()
        job = executor.jobs.get(target.name, {})
        if handler := executor.handlers.get(job.get("handler", target.name)):
            # Decorators apply from the bottom up, so the last job is the one written first.
            return handler.function, job or next(reversed(handler.jobs.values()), {})
        known += executor.handlers
    function = getattr(target.import_module(), target.name, None)
    if inspect.isfunction(function):
        return function, {}
    problem = f"has no handler {target.name}" if target.name else "needs :HANDLER after it"
    raise JobrollError(
        f"{target.location} {problem}. Its handlers: {', '.join(sorted(known)) or 'none'}."
    )
