"""`jobroll failures`, `queue` and `waiting`: what needs a person, and mending it."""

import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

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
from jobroll_executor.cli.firing import describe_queued
from jobroll_executor.cli.output import (
    counted,
    duration,
    local_time,
    print_answer,
    print_json,
    print_list,
    say,
)
from jobroll_executor.cli.runs import RUN_HEADINGS, run_row
from jobroll_executor.client import Client
from jobroll_executor.errors import AdminError, JobrollError
from jobroll_executor.replies import AppQueue, Fired, Handled, WaitingFire

# The most runs that the admin reruns or dismisses in one call.
BATCH = 1000

job_option = click.option("--job", type=job_reference, help="Only those of this job.")
runs_argument = click.argument("runs", metavar="[RUN]...", nargs=-1, type=RUN_ID)
time_argument = click.argument("time", required=False)


@click.group(invoke_without_command=True)
@job_option
@app_option
@limit_option
@json_option
@pass_client
def failures(
    client: Client, job: int | str | None, app: str | None, limit: int, as_json: bool
) -> None:
    """List the failures that are neither mended nor dismissed, or act on many."""
    if command := click.get_current_context().invoked_subcommand:
        if job is not None or app is not None:
            raise click.UsageError(f"Put --job and --app after `{command}`.")
        return
    found = list(client.list_failures(job, app=app, limit=limit))
    print_list(found, RUN_HEADINGS, run_row, "No failures.", as_json)


@failures.command("rerun")
@runs_argument
@job_option
@app_option
@yes_option
@json_option
@pass_client
def rerun_failures(
    client: Client,
    runs: Sequence[int],
    job: int | str | None,
    app: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Rerun these failures. With no RUN, count all that match, and ask."""
    chosen = _choose_failures(client, runs, job, app, None if yes else "Rerun")
    _act_on(chosen, client.rerun_failures, describe_queued, as_json)


@failures.command("dismiss")
@runs_argument
@job_option
@app_option
@yes_option
@json_option
@pass_client
def dismiss_failures(
    client: Client,
    runs: Sequence[int],
    job: int | str | None,
    app: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Dismiss these failures. With no RUN, count all that match, and ask."""

    def describe(dismissed: list[int]) -> str:
        return f"Dismissed {counted(len(dismissed), 'failure')}."

    chosen = _choose_failures(client, runs, job, app, None if yes else "Dismiss")
    _act_on(chosen, client.dismiss_failures, describe, as_json)


@click.command()
@json_option
@pass_client
def queue(client: Client, as_json: bool) -> None:
    """Say how much is waiting in each app, for how long and why."""
    headings = ["APP", "QUEUED", "OLDEST", "WHY"]
    print_list(client.list_queues(), headings, _queue_row, "Nothing is waiting.", as_json)


@click.group()
def waiting() -> None:
    """List, release or dismiss the fires of a job that wait for its parents."""


@waiting.command("list")
@job_argument
@json_option
@pass_client
def list_waiting(client: Client, job: int | str, as_json: bool) -> None:
    """List the fires of JOB for which some parents have succeeded, but not all."""
    found = client.find_job(job).waiting
    missing = {id for fire in found for id in fire.parents}
    names = {} if as_json else {id: _job_name(client, id) for id in missing}

    def row(fire: WaitingFire) -> list[object]:
        parents = ", ".join(names[id] for id in fire.parents)
        return [_exact(fire.scheduled_at), local_time(fire.since), parents]

    print_list(found, ["TIME", "SINCE", "WAITING FOR"], row, "Nothing is waiting.", as_json)


@waiting.command("release")
@job_argument
@time_argument
@json_option
@pass_client
def release_waiting(client: Client, job: int | str, time: str | None, as_json: bool) -> None:
    """Start a waiting fire without its missing parents.

    TIME is its scheduled time, and may be left out if only one is waiting.
    """
    runs = client.release_waiting(*_choose_waiting(client, job, time))
    print_answer(Fired(runs), describe_queued(runs), as_json)


@waiting.command("dismiss")
@job_argument
@time_argument
@json_option
@pass_client
def dismiss_waiting(client: Client, job: int | str, time: str | None, as_json: bool) -> None:
    """Stop listing a fire as waiting. It still starts if its parents succeed after all.

    TIME is its scheduled time, and may be left out if only one is waiting.
    """
    job_id, at = _choose_waiting(client, job, time)
    client.dismiss_waiting(job_id, at)
    print_answer({"scheduled_at": at}, f"Dismissed the fire for {local_time(at)}.", as_json)


def _choose_failures(
    client: Client, runs: Sequence[int], job: int | str | None, app: str | None, ask: str | None
) -> Sequence[int]:
    if runs and (job is not None or app is not None):
        raise click.UsageError("Give either runs, or --job and --app.")
    if runs:
        return runs
    found = [run.id for run in client.list_failures(job, app=app)]
    if found and ask:
        click.confirm(f"{ask} {counted(len(found), 'failure')}?", abort=True, err=True)
    return found


def _act_on(
    runs: Sequence[int],
    act: Callable[[Sequence[int]], Handled],
    describe: Callable[[list[int]], str],
    as_json: bool,
) -> None:
    """Oldest first. What was done is printed even if a later batch fails."""
    runs, total = sorted(set(runs)), Handled([], [])
    try:
        for start in range(0, len(runs), BATCH):
            handled = act(runs[start : start + BATCH])
            total.runs += handled.runs
            total.refused += handled.refused
    finally:
        if as_json:
            print_json(total)
        else:
            say(describe(total.runs))
            for refused in total.refused:
                say(refused.message, err=True)
    if total.refused:
        sys.exit(1)


def _choose_waiting(client: Client, job: int | str, time: str | None) -> tuple[int, datetime]:
    found = client.find_job(job)
    if time is not None:
        return found.id, parse_time(time, found.timezone)
    match found.waiting:
        case [only]:
            return found.id, only.scheduled_at
        case []:
            raise JobrollError(f"No fire of {found.app}/{found.name} is waiting for its parents.")
        case several:
            times = ", ".join(_exact(fire.scheduled_at) for fire in several)
            raise JobrollError(f"Several fires are waiting. Give one of these times: {times}.")


def _job_name(client: Client, job_id: int) -> str:
    try:
        job = client.find_job(job_id)
    except AdminError as error:
        # A parent may be in an app that the caller cannot see.
        if error.status != 404:
            raise
        return f"job {job_id}"
    return f"{job.app}/{job.name}"


def _exact(moment: datetime) -> str:
    """In a form that can be given back as TIME. A trigger's time has milliseconds."""
    return moment.astimezone().isoformat(timespec="milliseconds" if moment.microsecond else "auto")


def _queue_row(each: AppQueue) -> list[object]:
    waited = (datetime.now(UTC) - each.oldest_due_at).total_seconds() if each.oldest_due_at else 0
    why = " ".join(f"{count:,}: {reason}" for reason, count in each.reasons.items())
    return [each.app, f"{each.queued:,}", duration(waited) if waited > 0 else None, why]
