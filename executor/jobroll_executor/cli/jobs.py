"""`jobroll list`, `pause`, `resume`, `hold`, `release`, `adopt` and `delete`."""

from collections.abc import Mapping
from datetime import datetime
from graphlib import TopologicalSorter
from typing import Any

import click

from jobroll_executor.cli.common import app_option, job_reference, json_option, pass_client
from jobroll_executor.cli.output import local_time, print_json, print_list, say, working
from jobroll_executor.client import Client

Job = dict[str, Any]

HEADINGS = ["ID", "JOB", "STATE", "NEXT", "SCHEDULE"]
DONE = {
    "pause": "Paused",
    "resume": "Resumed",
    "hold": "Held",
    "release": "Released",
    "adopt": "Adopted",
}

jobs_argument = click.argument(
    "jobs", metavar="JOB...", nargs=-1, required=True, type=job_reference
)


@click.command("list")
@app_option
@click.option("--search", metavar="TEXT", help="Only those with this in their name or handler.")
@click.option(
    "--status", type=click.Choice(["enabled", "paused", "failing", "starved"], case_sensitive=False)
)
@json_option
@pass_client
def list_jobs(client: Client, as_json: bool, **filters: Any) -> None:
    """List jobs."""
    with working("Reading jobs"):
        jobs = list(client.rest.items("/jobs", Job, **filters))
    jobs.sort(key=lambda job: (job["app"], job["name"]))
    names = {job["id"]: job["name"] for job in jobs}
    print_list(jobs, HEADINGS, lambda job: _row(job, names), "No jobs.", as_json)


@click.command()
@jobs_argument
@json_option
@pass_client
def pause(client: Client, jobs: tuple[int | str, ...], as_json: bool) -> None:
    """Stop firing jobs on their schedules.

    A JOB is an id, APP/NAME, or a name that only one app has.
    """
    _act_on(client, jobs, "pause", as_json)


@click.command()
@jobs_argument
@json_option
@pass_client
def resume(client: Client, jobs: tuple[int | str, ...], as_json: bool) -> None:
    """Fire paused jobs again, with no catching up.

    A JOB is an id, APP/NAME, or a name that only one app has.
    """
    _act_on(client, jobs, "resume", as_json)


@click.command()
@jobs_argument
@json_option
@pass_client
def hold(client: Client, jobs: tuple[int | str, ...], as_json: bool) -> None:
    """Start nothing of these jobs. Their calls and triggers wait until they are released.

    A JOB is an id, APP/NAME, or a name that only one app has.
    """
    _act_on(client, jobs, "hold", as_json)


@click.command()
@jobs_argument
@json_option
@pass_client
def release(client: Client, jobs: tuple[int | str, ...], as_json: bool) -> None:
    """Let held jobs start their runs again.

    A JOB is an id, APP/NAME, or a name that only one app has.
    """
    _act_on(client, jobs, "release", as_json)


@click.command()
@jobs_argument
@json_option
@pass_client
def adopt(client: Client, jobs: tuple[int | str, ...], as_json: bool) -> None:
    """Keep jobs that have left their worker's code, and fire them again.

    A JOB is an id, APP/NAME, or a name that only one app has.
    """
    _act_on(client, jobs, "adopt", as_json)


@click.command()
@jobs_argument
@json_option
@pass_client
def delete(client: Client, jobs: tuple[int | str, ...], as_json: bool) -> None:
    """Delete jobs. Their runs stay until they are pruned.

    A JOB is an id, APP/NAME, or a name that only one app has.
    """
    # All are found first, so that a mistyped name deletes nothing.
    ids = [client.find_job(job).id for job in jobs]
    found = {id: client.rest.get(f"/jobs/{id}", Job) for id in ids}
    parents = {id: parents_of(job) for id, job in found.items()}
    # The admin refuses to delete a job that another still runs after.
    children_first = reversed(list(TopologicalSorter(parents).static_order()))
    for job in (found[id] for id in children_first if id in found):
        client.delete_job(job["id"])
        if not as_json:
            in_code = job["code_fields"] and not job["left_code"]
            warning = " A worker's code declares it, so it returns when that worker restarts."
            say(f"Deleted {job['app']}/{job['name']}.{warning if in_code else ''}")
    if as_json:
        print_json(list(found.values()))


def _act_on(client: Client, jobs: tuple[int | str, ...], action: str, as_json: bool) -> None:
    # All are found first, so that a mistyped name changes nothing.
    ids, changed = [client.find_job(job).id for job in jobs], []
    for id in ids:
        job = client.rest.post(f"/jobs/{id}/{action}", Job, repeatable=action != "adopt")
        changed.append(job)
        if not as_json:
            due = f" It is next due at {_next(job)}." if job["next_at"] and not job["held"] else ""
            if action == "resume" and job["left_code"]:
                due = " It has left its worker's code, and does not fire until `jobroll adopt`."
            say(f"{DONE[action]} {job['app']}/{job['name']}.{due}")
    if as_json:
        print_json(changed)


def _row(job: Job, names: dict[int, str]) -> list[object]:
    parents = [names.get(id, f"job {id}") for id in parents_of(job)]
    title = f"{job['app']}/{job['name']}"
    return [job["id"], title, _state(job), _next(job), describe_schedule(job, parents)]


def _next(job: Job) -> str | None:
    return local_time(job["next_at"] and datetime.fromisoformat(job["next_at"]))


def _state(job: Job) -> str:
    if job["held"]:
        return "held"
    if not job["enabled"]:
        return "paused"
    if job["left_code"]:
        return "left code"
    return "starved" if job["starved_at"] else "failing" if job["failing_run"] else "active"


def parents_of(job: Mapping[str, Any]) -> list[Any]:
    parents = [job["map_over"]] if job.get("map_over") else job.get("after") or job.get("after_any")
    return parents if isinstance(parents, list) else []


def describe_schedule(job: Mapping[str, Any], parents: list[str]) -> str:
    relation = "for each item of " if job.get("map_over") else "after "
    parts = [
        job.get("task") and "task",
        job.get("cron") and f"{job['cron']} ({job['timezone']})",
        job.get("every") and f"every {job['every']} s",
        job.get("at") and f"at {local_time(datetime.fromisoformat(job['at']))}",
        job.get("fixed_delay") and f"{job['fixed_delay']} s after each run",
        relation + (" and " if job.get("after") else " or ").join(parents) if parents else None,
    ]
    return ", ".join(filter(None, parts))
