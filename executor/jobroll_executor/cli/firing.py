"""`jobroll trigger`, `rerun` and `backfill`."""

import sys
from typing import Any, TextIO, cast

import click

from jobroll_executor.cli.common import (
    RUN_ID,
    UNITS,
    job_argument,
    json_option,
    parse_time,
    pass_client,
    span,
    yes_option,
)
from jobroll_executor.cli.output import (
    COLOURS,
    counted,
    local_time,
    print_answer,
    print_json,
    say,
    working,
)
from jobroll_executor.client import Client, Trigger
from jobroll_executor.replies import Backfilled, Fired, Outcome, Redone, RunRecord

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
@click.option("--delay", type=span, metavar="SPAN", help="Due after this: seconds, or 90m, 2h, 7d.")
@click.option("--run-at", metavar="TIME", help="Due at this time, in the job's zone.")
@click.option("--priority", type=int, metavar="N", help="From -100 to 100, in place of the job's.")
@click.option("--expires", type=span, metavar="SPAN", help="Missed if not started by this late.")
@click.option("--key", metavar="KEY", help="While one with this key waits, fire no other.")
@click.option(
    "--each",
    type=click.File(encoding="utf-8-sig", errors="surrogateescape"),
    metavar="FILE",
    help="Fire once for each of up to 1,000 lines, with the line as the params.",
)
@click.option("--idempotency-key", metavar="KEY", help="A repeat with this key fires nothing new.")
@wait_option
@timeout_option
@json_option
@pass_client
def trigger(
    client: Client,
    job: int | str,
    each: TextIO | None,
    idempotency_key: str | None,
    wait: bool,
    timeout: float | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Fire a job, now or later.

    JOB is an id, APP/NAME, or a name that only one app has.
    """
    found = client.find_job(job)
    if (options["run_at"] or "").strip()[-1:].lower() in UNITS:
        raise click.UsageError("--run-at takes a time. For a span from now, use --delay.")
    for name in "scheduled_at", "run_at":
        if options[name] is not None:
            options[name] = parse_time(options[name], found.timezone)
    if each is None:
        runs = client.trigger(found.id, idempotency_key=idempotency_key, **options)
    elif options["params"] is None and options["key"] is None:
        lines = filter(None, map(str.strip, each))
        triggers = [cast(Trigger, options | {"params": line}) for line in lines]
        runs = client.trigger_many(found.id, triggers, idempotency_key=idempotency_key)
    else:
        raise click.UsageError("--each cannot go with --params or --key.")
    _report(client, runs, wait, timeout, as_json)


@click.command()
@click.argument("run", type=RUN_ID)
@click.option("--downstream", is_flag=True, help="Also redo all that follows it.")
@click.option("--dry-run", is_flag=True, help="Only say which jobs would run.")
@wait_option
@timeout_option
@json_option
@pass_client
def rerun(
    client: Client,
    run: int,
    downstream: bool,
    dry_run: bool,
    wait: bool,
    timeout: float | None,
    as_json: bool,
) -> None:
    """Repeat a run with the same time, params and shard."""
    if downstream or dry_run:
        jobs = client.preview_rerun(run, downstream=downstream)
        if dry_run:
            print_answer(Redone([], jobs), f"Would run {', '.join(jobs)}.", as_json)
            return
        say(f"This runs {', '.join(jobs)}.", err=True)
    _report(client, client.rerun(run, downstream=downstream), wait, timeout, as_json)


@click.command()
@job_argument
@click.argument("start")
@click.argument("end")
@click.option("--parallel", type=click.IntRange(min=1), metavar="N", help="Due times at once.")
@click.option("--only-failed", is_flag=True, help="Only the due times that failed or were missed.")
@click.option("--dry-run", is_flag=True, help="Only say what would run.")
@yes_option
@json_option
@pass_client
def backfill(
    client: Client,
    job: int | str,
    start: str,
    end: str,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Fire a job, and what follows it, for its past due times, oldest first.

    START and END are dates or times in the job's zone, and both are included.
    """
    found = client.find_job(job)
    times = parse_time(start, found.timezone), parse_time(end, found.timezone, day_ends=True)
    reply = client.backfill(found.id, *times, dry_run=True, **options)
    say(f"{found.app}/{found.name} {_describe_backfill(reply)}", err=as_json)
    if reply.count and not dry_run:
        if not yes:
            click.confirm("Fire it for each?", abort=True, err=True)
        reply = client.backfill(found.id, *times, **options)
        say(describe_queued(reply.runs), err=as_json)
    if as_json:
        print_json(reply)


def _describe_backfill(planned: Backfilled) -> str:
    text = f"has {counted(planned.count, 'due time')} to run in that range."
    if planned.first:
        first, last = local_time(planned.first), local_time(planned.last)
        text += f" It is {first}." if first == last else f" They are from {first} to {last}."
    if planned.count and len(planned.jobs) > 1:
        text += f" Each runs {', '.join(planned.jobs)}."
    if planned.not_ready:
        text += f" For {planned.not_ready:,} more, its parents have not succeeded."
    return text


def _report(
    client: Client, runs: list[int], wait: bool, timeout: float | None, as_json: bool
) -> None:
    if not (runs and (wait or timeout is not None)):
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
