"""python -m bench MEASURE... [options]"""

import gc
import os
import resource
import sys
from typing import Any
from urllib.parse import urlsplit

import click
import uvloop

from bench.errors import BenchError
from bench.options import Options
from bench.peer import PeerSettings, log_in
from bench.report import print_report
from bench.runner import GROUPS, MEASURES, Runner
from bench.steps import MAX_RATE, PERIOD, RATE_UNIT
from harness.databases import SERVERS, MissingProgram


def _rates(context: click.Context, option: click.Option, given: tuple[int, ...]) -> tuple[int, ...]:
    if any(rate % RATE_UNIT for rate in given):
        raise click.BadParameter(f"must be a multiple of {RATE_UNIT}")
    return tuple(sorted(set(given)))


def _loopback(context: click.Context, option: click.Option, url: str | None) -> str | None:
    if url is None:
        return None
    parts = urlsplit(url)
    if parts.scheme != "http" or parts.hostname not in ("127.0.0.1", "localhost", "::1"):
        raise click.BadParameter("must be on this machine, such as http://127.0.0.1:8080")
    return url.rstrip("/")


@click.command(
    context_settings={"show_default": True},
    epilog="\n\n".join(f"{group}: {', '.join(names)}" for group, names in GROUPS.items())
    + "\n\nIn no group: plans",
)
@click.argument(
    "measures",
    nargs=-1,
    required=True,
    type=click.Choice([*GROUPS, *MEASURES]),
    metavar="MEASURE...",
)
@click.option(
    "--database",
    "databases",
    multiple=True,
    default=["sqlite"],
    type=click.Choice(["sqlite", *SERVERS, "none"]),
    help="Repeat for several; none measures only the peer.",
)
@click.option("--seconds", default=15, type=click.IntRange(PERIOD, 300), help="Length of a step.")
@click.option("--warmup", default=15, type=click.IntRange(1, 300), help="Seconds before the first.")
@click.option(
    "--rate",
    "rates",
    multiple=True,
    type=click.IntRange(RATE_UNIT, MAX_RATE),
    callback=_rates,
    help="Take just this step of fires a second; repeat for several.",
)
@click.option(
    "--size",
    default=10_000,
    type=click.IntRange(100, 100_000),
    help="Executors or jobs. A history has 5 jobs and 500 runs for each.",
)
@click.option("--pyxxl-python", default=sys.executable, help="An interpreter that has pyxxl.")
@click.option("--queues-python", help="An interpreter that has PgQueuer, Dramatiq and Celery.")
@click.option("--peer", callback=_loopback, help="URL of a running XXL-JOB 3.4 admin.")
@click.option("--peer-token", default="default_token")
@click.option("--peer-login", nargs=2, default=("admin", "123456"), metavar="USER PASSWORD")
@click.option("--peer-pid", type=int, help="For its CPU and memory.")
@click.option("--peer-command", help="Starts another on loopback port {port}, to time that.")
def main(
    measures: tuple[str, ...],
    databases: tuple[str, ...],
    peer: str | None,
    peer_token: str,
    peer_login: tuple[str, str],
    peer_pid: int | None,
    peer_command: str | None,
    **options: Any,
) -> None:
    """Take the measures or groups named, on Jobroll and optionally on XXL-JOB."""
    settings = PeerSettings(peer, peer_token, *peer_login, peer_pid, peer_command) if peer else None
    if settings:
        try:
            log_in(settings)  # The peer goes last, which would be a late time to hear of a typo.
        except BenchError as error:
            raise click.ClickException(str(error)) from None

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    gc.disable()  # A pause here would be put down to the admin.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # It would add compiling to every start-up.

    runner = Runner(measures, Options(**options))
    try:
        uvloop.run(runner.run([name for name in databases if name != "none"], settings))
    except MissingProgram as error:
        raise click.ClickException(str(error)) from None
    finally:
        print_report(runner.sides)
    sys.exit(bool(runner.failures))


main(prog_name="python -m bench")
