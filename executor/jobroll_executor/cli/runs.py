"""`jobroll runs`, `logs`, `kill`, `cancel`, `abandon` and `dismiss`."""

from datetime import UTC, datetime
from typing import Any

import click

from jobroll_executor.cli.common import (
    RUN_ID,
    app_option,
    job_argument,
    job_reference,
    json_option,
    limit_option,
    parse_time,
    pass_client,
    yes_option,
)
from jobroll_executor.cli.output import (
    as_text,
    counted,
    duration,
    local_time,
    print_answer,
    print_list,
    say,
)
from jobroll_executor.client import Client
from jobroll_executor.errors import JobrollError
from jobroll_executor.replies import Cancelled, RunRecord

RUN_HEADINGS = ["ID", "JOB", "STATE", "SCHEDULED", "TOOK", "TRY", "SHARD", "MESSAGE"]


@click.command()
@click.argument("job", type=job_reference, required=False)
@app_option
@click.option("--state", multiple=True, help="Only those in this state. May be repeated.")
@click.option("--executor", metavar="ADDRESS", help="Only those sent to this executor.")
@click.option("--key", metavar="KEY", help="Only those of JOB's triggers with this key.")
@click.option("--since", metavar="TIME", help="Only those since this time, or span such as 2h.")
@click.option("--until", metavar="TIME", help="Only those before this time.")
@click.option(
    "--time",
    type=click.Choice(["recorded", "due", "ended"], case_sensitive=False),
    default="recorded",
    show_default=True,
    help="Which of a run's times --since and --until are about.",
)
@limit_option
@json_option
@pass_client
def runs(
    client: Client,
    state: tuple[str, ...],
    executor: str | None,
    since: str | None,
    until: str | None,
    as_json: bool,
    **filters: Any,
) -> None:
    """List the newest runs, of all jobs or of JOB."""
    found = client.list_runs(
        states=state,
        address=executor,
        since=parse_time(since) if since else None,
        until=parse_time(until) if until else None,
        **filters,
    )
    print_list(list(found), RUN_HEADINGS, run_row, "No runs.", as_json)


@click.command()
@click.argument("run", metavar="RUN|JOB", type=job_reference)
@click.option("--follow", "-f", is_flag=True, help="Go on printing until the run ends.")
@pass_client
def logs(client: Client, run: int | str, follow: bool) -> None:
    """Print the log of a run, or of a named job's newest run."""
    # Fetch the run first, since following would take a wrong URL for an outage and keep trying.
    run_id = client.get_run(run).id if isinstance(run, int) else _newest_run(client, run)
    problem = None
    for part in client.follow_log(run_id) if follow else [client.log(run_id)]:
        click.echo(as_text(part.text), nl=False)
        if part.problem and part.problem != problem:
            say(part.problem, err=True)
        problem = part.problem


@click.command()
@click.argument("run", type=RUN_ID)
@json_option
@pass_client
def kill(client: Client, run: int, as_json: bool) -> None:
    """Ask for a run to be stopped."""
    record = client.kill(run)
    if record.stopping:
        sentence = f"Run {run} is stopping. It ends when its executor confirms."
    elif record.state == "killed":
        sentence = f"Run {run} has been killed."
    else:
        sentence = f"Run {run} had already ended: {record.state}."
    print_answer(record, sentence, as_json)


@click.command()
@job_argument
@click.option("--key", metavar="KEY", help="The open runs of the triggers with this key.")
@click.option("--waiting", is_flag=True, help="Every run that has not started, due or not.")
@yes_option
@json_option
@pass_client
def cancel(
    client: Client, job: int | str, key: str | None, waiting: bool, yes: bool, as_json: bool
) -> None:
    """Kill a job's runs by their key, or all that are waiting."""
    if waiting == (key is not None):
        raise click.UsageError("Give either --key or --waiting.")
    found = client.find_job(job)
    if waiting and not yes:
        question = f"Cancel every waiting run of {found.app}/{found.name}?"
        click.confirm(as_text(question), abort=True, err=True)
    count = client.cancel(found.id, key=key, waiting=waiting)
    print_answer(Cancelled(count), f"Cancelled {counted(count, 'run')}.", as_json)


@click.command()
@click.argument("run", type=RUN_ID)
@json_option
@pass_client
def abandon(client: Client, run: int, as_json: bool) -> None:
    """Give up a run that was asked to stop and is stuck.

    It ends as lost, and its job goes on. Its handler may still be running.
    """
    record = client.abandon(run)
    print_answer(record, f"Gave up run {run}. Its handler may still be running.", as_json)


@click.command()
@click.argument("run", type=RUN_ID)
@json_option
@pass_client
def dismiss(client: Client, run: int, as_json: bool) -> None:
    """Stop counting a run's fire as a failure of its job."""
    record = client.dismiss(run)
    sentence = f"Run {run} no longer counts as a failure of {record.app}/{record.job_name}."
    print_answer(record, sentence, as_json)


def _newest_run(client: Client, job: str) -> int:
    for run in client.list_runs(job, limit=1):
        return run.id
    raise JobrollError(f"The job {job} has no runs.")


def run_row(run: RunRecord) -> list[object]:
    ended = run.finished_at or datetime.now(UTC)
    progress = run.progress and f"{run.progress.done:,} of {run.progress.total:,} done"
    return [
        run.id,
        f"{run.app}/{run.job_name}",
        "stopping" if run.stopping else run.state,
        local_time(run.scheduled_at),
        run.started_at and duration((ended - run.started_at).total_seconds()),
        run.attempt,
        None if run.shard_total in (None, 1) else f"{run.shard}/{run.shard_total}",
        run.message or progress,
    ]
