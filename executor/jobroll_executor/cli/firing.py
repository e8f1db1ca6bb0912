"""`jobroll trigger`, `rerun` and `backfill`."""

import sys
from typing import Any

import click

from jobroll_executor.cli.common import RUN_ID, job_argument, json_option, parse_time, pass_client
from jobroll_executor.cli.output import COLOURS, counted, print_answer, print_json, say, working
from jobroll_executor.client import Client
from jobroll_executor.replies import Fired, Outcome, RunRecord

# 2 is for a mistake on the command line, and 124 is what timeout(1) exits with.
EXIT_CODES = {
    "succeeded": 0,
    "failed": 1,
    "timed_out": 3,
    "killed": 4,
    "lost": 5,
    "skipped": 6,
    "missed": 6,
}
GAVE_UP = 124

wait_option = click.option(
    "--wait", is_flag=True, help="Wait for all shards and retries; exit 0 only on success."
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    help="Wait, but no longer than this. The runs go on.",
)


@click.command()
@job_argument
@click.option("--params", metavar="TEXT", help="In place of the job's own.")
@click.option("--scheduled-at", metavar="TIME", help="The time to work for, in the job's zone.")
@click.option("--address", metavar="URL", help="The executor to run it on.")
@click.option("--idempotency-key", metavar="KEY", help="A repeat with this key fires nothing new.")
@wait_option
@timeout_option
@json_option
@pass_client
def trigger(
    client: Client,
    job: int | str,
    scheduled_at: str | None,
    wait: bool,
    timeout: float | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Fire a job now.

    JOB is an id, APP/NAME, or a name that only one app has.
    """
    found = client.find_job(job)
    at = None if scheduled_at is None else parse_time(scheduled_at, found.timezone)
    _report(client, client.trigger(found.id, scheduled_at=at, **options), wait, timeout, as_json)


@click.command()
@click.argument("run", type=RUN_ID)
@wait_option
@timeout_option
@json_option
@pass_client
def rerun(client: Client, run: int, wait: bool, timeout: float | None, as_json: bool) -> None:
    """Repeat a run with the same time, params and shard."""
    _report(client, client.rerun(run), wait, timeout, as_json)


@click.command()
@job_argument
@click.argument("start")
@click.argument("end")
@click.option("--dry-run", is_flag=True, help="Only count the due times.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@json_option
@pass_client
def backfill(
    client: Client, job: int | str, start: str, end: str, dry_run: bool, yes: bool, as_json: bool
) -> None:
    """Fire a job for its past due times, oldest first.

    START and END are dates or times in the job's zone, and both are included.
    """
    found = client.find_job(job)
    path = f"/jobs/{found.id}/backfill"
    times = {
        "start": parse_time(start, found.timezone).isoformat(),
        "end": parse_time(end, found.timezone, day_ends=True).isoformat(),
    }
    reply = client.rest.post(path, dict[str, Any], {**times, "dry_run": True}, repeatable=True)
    count = counted(reply["count"], "due time")
    say(f"{found.app}/{found.name} has {count} in that range.", err=as_json)
    if reply["count"] and not dry_run:
        if not yes:
            click.confirm("Fire it for each?", abort=True, err=True)
        reply = client.rest.post(path, dict[str, Any], times, repeatable=False)
        say(describe_queued(reply["runs"]), err=as_json)
    if as_json:
        print_json(reply)


def _report(
    client: Client, runs: list[int], wait: bool, timeout: float | None, as_json: bool
) -> None:
    if not wait and timeout is None:
        print_answer(Fired(runs), describe_queued(runs), as_json)
        return
    say(describe_queued(runs), err=True)
    try:
        outcome = _wait(client, runs, timeout)
    except TimeoutError as error:
        say(str(error), err=True)
        sys.exit(GAVE_UP)
    if as_json:
        print_json(outcome)
    else:
        for run in outcome.runs:
            say(_describe(run), colour=COLOURS.get(run.state))
    sys.exit(EXIT_CODES[outcome.state])


def _wait(client: Client, runs: list[int], timeout: float | None) -> Outcome:
    """Show progress on a terminal. Wherever stderr goes, print each reason for a delay once."""
    printed = set()
    with working("Waiting") as show:
        for outcome in client.watch(runs, timeout):
            show(_progress(outcome))
            for run in outcome.runs:
                reason = run.reason or run.message
                if run.message and not (run.started_at or run.finished_at or reason in printed):
                    printed.add(reason)
                    say(_describe(run), err=True)
    return outcome


def describe_queued(runs: list[int]) -> str:
    if len(runs) == 1:
        return f"Queued run {runs[0]}."
    return f"Queued {counted(len(runs), 'run')}" + (f", from run {runs[0]} on." if runs else ".")


def _progress(outcome: Outcome) -> str:
    if len(outcome.runs) == 1:
        return _describe(outcome.runs[0])
    ended = sum(run.finished_at is not None for run in outcome.runs)
    return f"{ended:,} of {len(outcome.runs):,} shards have ended"


def _describe(run: RunRecord) -> str:
    details = [
        f"shard {run.shard}" if run.shard_total not in (None, 1) else "",
        f"attempt {run.attempt}" if run.attempt > 1 else "",
        f"{run.progress.done:,} of {run.progress.total:,} done"
        if run.progress and not run.finished_at
        else "",
    ]
    about = f" ({', '.join(filter(None, details))})" if any(details) else ""
    ending = f": {run.message}" if run.message else "."
    return f"Run {run.id}{about} {run.state.replace('_', ' ')}{ending}"
