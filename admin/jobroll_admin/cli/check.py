"""`jobroll check`: find the mistakes in the jobs that a module declares, with no admin running.

It applies the admin's own rules. `JobSpec` needs pydantic from the admin extra, so a plain install
checks types against the decorator's options instead, and leaves out the limits on length.
"""

import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from graphlib import CycleError, TopologicalSorter
from importlib.util import find_spec
from itertools import islice
from types import UnionType
from typing import Any, Union, get_args, get_origin

import click
import msgspec

from jobroll_admin.errors import Invalid
from jobroll_admin.model.declared import read_declared
from jobroll_admin.model.limits import RANGES, check_combination
from jobroll_admin.model.schedule import build_schedule
from jobroll_admin.model.zones import find_zone
from jobroll_admin.text import suggestion
from jobroll_admin.times import to_datetime, to_millis
from jobroll_executor.cli.jobs import describe_schedule
from jobroll_executor.cli.output import counted, format_table, say
from jobroll_executor.cli.target import Target
from jobroll_executor.replies import Moment
from jobroll_executor.worker.declaration import JobOptions

TIMES_SHOWN = 3
TIME_FIELDS = ("at", "starts_at", "ends_at")

Fields = Mapping[str, Any]


class ScheduleFields(msgspec.Struct):
    timezone: str
    cron: str | None = None
    every: int | None = None
    at: Moment | None = None
    fixed_delay: int | None = None
    starts_at: Moment | None = None
    ends_at: Moment | None = None
    exclude_dates: list[date] = []


class CombinedFields(msgspec.Struct):
    after: list[Any] = []
    after_any: list[Any] = []
    map_over: Any = None
    cron: Any = None
    every: Any = None
    at: Any = None
    fixed_delay: Any = None
    overlap: str = ""
    route: str = ""
    shards: int = 1
    starts_at: Moment | None = None
    ends_at: Moment | None = None


@click.command()
@click.argument("module", metavar="MODULE[:NAME]")
@click.option(
    "--timezone",
    metavar="ZONE",
    default="UTC",
    envvar="JOBROLL_TIMEZONE",
    help="The admin's zone, for jobs that name none.",
)
def check(module: str, timezone: str) -> None:
    """List the jobs in a module and their next times. Exits with 1 if there is a mistake.

    It needs no admin. MODULE and NAME are as for `jobroll worker`.
    """
    zone = find_zone(timezone).key
    executor = Target.parse(module).load_executor()
    executor.prepare()
    declared = read_declared(list(executor.jobs.values()))
    jobs = {job.name: job.fields for job in declared}
    rows, mistakes = [], _find_cycle(jobs)
    for name, fields in sorted(jobs.items()):
        given = {field: value for field, value in fields.items() if value is not None}
        try:
            rows.append(_row({"timezone": zone} | _checked(executor.app, given)))
        except (Invalid, msgspec.ValidationError) as error:
            mistakes.append(f"Job {name!r}: {error}")
    if rows:
        click.echo(format_table(["JOB", "SCHEDULE", "NEXT"], rows))
    own = {prefix + name for name in jobs for prefix in ("", f"{executor.app}/")}
    for parent in sorted({parent for job in jobs.values() for parent in _parents(job)} - own):
        hint = suggestion(parent, jobs)
        say(f"The parent {parent} is not in this code, so the admin must have it.{hint}", err=True)
    for mistake in mistakes:
        say(f"Error: {mistake}", err=True, colour="red")
    if mistakes:
        sys.exit(1)
    say(f"No mistakes in {counted(len(jobs), 'job')} of the app {executor.app}.")


def _checked(app: str, fields: Fields) -> dict[str, Any]:
    if find_spec("pydantic"):
        from jobroll_admin.model.spec import parse_spec

        return parse_spec({**fields, "app": app}).model_dump(mode="json", exclude_none=True)
    types = JobOptions.__annotations__ | {"handler": str}
    for field, value in fields.items():
        if field not in types:
            raise Invalid(f"{field} is not a known name.{suggestion(field, types)}")
        if not _has_type(value, types[field]):
            raise Invalid(f"{field} cannot be {value!r}.")
        if field in RANGES:
            _check_range(field, value)
    # msgspec alone would refuse a time without seconds, which the admin takes.
    times = {name: _read_time(name, fields[name]) for name in TIME_FIELDS if name in fields}
    job = {**fields, **times}
    check_combination(msgspec.convert(job, CombinedFields, strict=False))
    return job


def _check_range(field: str, value: Any) -> None:
    lowest, highest = RANGES[field]
    if not lowest <= float(value) <= highest:
        raise Invalid(f"{field} must be from {lowest:,} to {highest:,}; got {value!r}.")


def _read_time(field: str, text: str) -> str:
    try:
        return datetime.fromisoformat(text).isoformat()
    except (TypeError, ValueError):
        raise Invalid(
            f"{field} must be a time like 2027-01-31T09:30+08:00; got {text!r}."
        ) from None


def _has_type(value: object, annotation: Any) -> bool:
    """As lenient as the admin, which takes numbers as text and choices in any letter case."""
    is_union = get_origin(annotation) in (Union, UnionType)
    # A timedelta has become seconds by now, and msgspec would take any fraction for one.
    for kind in set(get_args(annotation)) - {timedelta} if is_union else [annotation]:
        with suppress(msgspec.ValidationError):
            cleaned = value.strip().lower() if isinstance(value, str) else value
            msgspec.convert(cleaned, kind, strict=False)
            return True
    return False


def _row(job: Fields) -> list[str]:
    fields = msgspec.convert(job, ScheduleFields, strict=False)
    schedule = build_schedule(**msgspec.structs.asdict(fields))
    now, zone = to_millis(datetime.now(UTC)), find_zone(fields.timezone)
    due = islice(schedule.between(now, sys.maxsize), TIMES_SHOWN) if schedule else []
    times = ", ".join(f"{to_datetime(at).astimezone(zone):%a %Y-%m-%d %H:%M:%S %Z}" for at in due)
    return [
        job["name"],
        describe_schedule(job, _parents(job)),
        times or ("none ahead" if schedule else ""),
    ]


def _parents(job: Fields) -> list[str]:
    parents = job.get("after") or job.get("after_any")
    return [str(parent) for parent in parents] if isinstance(parents, list) else []


def _find_cycle(jobs: Mapping[str, Fields]) -> list[str]:
    try:
        TopologicalSorter({name: _parents(job) for name, job in jobs.items()}).prepare()
    except CycleError as cycle:
        return [f"after would make a cycle: {' -> '.join(cycle.args[1])}."]
    return []
