"""`jobroll runs`, `logs`, `kill`, `abandon` and `dismiss`."""

from datetime import UTC, datetime

import click

from jobroll_executor.cli.common import (
    RUN_ID,
    app_option,
    job_reference,
    json_option,
    parse_time,
    pass_client,
)
from jobroll_executor.cli.output import (
    as_text,
    duration,
    format_table,
    local_time,
    print_answer,
    print_json,
    say,
)
from jobroll_executor.client import Client
from jobroll_executor.errors import JobrollError
from jobroll_executor.replies import RunRecord

HEADINGS = ["ID", "JOB", "STATE", "SCHEDULED", "TOOK", "TRY", "SHARD", "MESSAGE"]


@click.command()
@click.argument("job", type=job_reference, required=False)
@app_option
@click.option("--state", multiple=True, help="Only those in this state. May be repeated.")
@click.option("--since", metavar="TIME", help="Only those since this time, or span such as 2h.")
@click.option("--limit", "-n", type=click.IntRange(min=1), default=20, show_default=True)
@json_option
@pass_client
def runs(
    client: Client,
    job: int | str | None,
    app: str | None,
    state: tuple[str, ...],
    since: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """List the newest runs, of all jobs or of JOB."""
    filters = {
        "job": client.find_job(job).id if isinstance(job, str) else job,
        "app": app,
        "state": ",".join(state),
        "since": since and parse_time(since).isoformat(),
    }
    found = list(client.rest.items("/runs", RunRecord, limit, **filters))
    if as_json:
        print_json(found)
    elif found:
        click.echo(format_table(HEADINGS, map(_row, found)))
    else:
        say("No runs.", err=True)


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
    for run in client.rest.items("/runs", RunRecord, 1, job=client.find_job(job).id):
        return run.id
    raise JobrollError(f"The job {job} has no runs.")


def _row(run: RunRecord) -> list[object]:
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
