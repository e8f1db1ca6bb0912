"""`jobroll check`: find the mistakes in the jobs of a module or a crontab, with no admin running.

It applies the admin's own rules. `JobSpec` needs pydantic from the admin extra, so a plain install
checks types against the decorator's options instead, and leaves out the limits on length.
"""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from graphlib import CycleError, TopologicalSorter
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from types import UnionType
from typing import Any, Union, get_args, get_origin

import click
import msgspec

from jobroll_admin.errors import Invalid
from jobroll_admin.model.declared import read_declared
from jobroll_admin.model.limits import RANGES, check_combination, parse_rate
from jobroll_admin.model.schedule import build_schedule
from jobroll_admin.model.zones import find_zone
from jobroll_admin.text import suggestion
from jobroll_admin.times import to_datetime, to_millis
from jobroll_executor.cli.jobs import describe_schedule, parents_of
from jobroll_executor.cli.output import counted, format_table, say
from jobroll_executor.cli.target import Target, require_one_source
from jobroll_executor.replies import Moment
from jobroll_executor.wire import PoolLimits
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
@click.argument("module", metavar="[MODULE[:NAME]]", required=False)
@click.option(
    "--crontab",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Check this crontab in place of a module.",
)
@click.option(
    "--timezone",
    metavar="ZONE",
    help="For jobs that name none. Default: JOBROLL_TIMEZONE or UTC; for a crontab, this host's.",
)
def check(module: str | None, crontab: Path | None, timezone: str | None) -> None:
    """List the jobs in a module or a crontab, and their next times. Exits with 1 on a mistake.

    It needs no admin. MODULE and NAME are as for `jobroll worker`.
    """
    require_one_source(module, crontab)
    if module:
        zone = find_zone(timezone or os.environ.get("JOBROLL_TIMEZONE") or "UTC").key
        executor = Target.parse(module).load_executor()
        executor.prepare()
        mistakes = _check_pools(executor.pools, executor.jobs)
        _report(executor.app, executor.jobs, zone, mistakes, f"the app {executor.app}")
    elif crontab:
        _check_crontab(crontab, timezone)


def _check_crontab(path: Path, timezone: str | None) -> None:
    # These need Unix.
    from jobroll_executor.crontab.executor import choose_zone, declared_jobs
    from jobroll_executor.crontab.reader import read_crontab, read_file

    zone = choose_zone(timezone)
    crontab = read_crontab(path, read_file(path), zone)
    for warning in crontab.warnings:
        say(f"Warning: {warning}", err=True, colour="yellow")
    _report("crontab", declared_jobs(crontab), zone, crontab.mistakes, str(path))


def _check_pools(pools: Mapping[str, PoolLimits], jobs: Mapping[str, Fields]) -> list[str]:
    for name in sorted({str(job["pool"]) for job in jobs.values() if job.get("pool")} - {*pools}):
        hint = suggestion(name, pools)
        say(f"The pool {name} is not in this code, so the admin must have it.{hint}", err=True)
    mistakes = []
    for pool in pools.values():
        try:
            _check_fields(msgspec.to_builtins(pool))
        except Invalid as error:
            mistakes.append(f"Pool {pool.name!r}: {error}")
    return mistakes


def _report(
    app: str, declared: Mapping[str, Fields], zone: str, found: list[str], source: str
) -> None:
    """`found` are the mistakes that are known already."""
    jobs = {job.name: job.fields for job in read_declared(list(declared.values()))}
    rows, mistakes = [], found + _find_cycle(jobs)
    for name, fields in sorted(jobs.items()):
        given = {field: value for field, value in fields.items() if value is not None}
        try:
            rows.append(_row({"timezone": zone} | _checked(app, given)))
        except (Invalid, msgspec.ValidationError) as error:
            mistakes.append(f"Job {name!r}: {error}")
    if rows:
        click.echo(format_table(["JOB", "SCHEDULE", "NEXT"], rows))
    own = {prefix + name for name in jobs for prefix in ("", f"{app}/")}
    for parent in sorted({parent for job in jobs.values() for parent in _parents(job)} - own):
        hint = suggestion(parent, jobs)
        say(f"The parent {parent} is not in this code, so the admin must have it.{hint}", err=True)
    for mistake in mistakes:
        say(f"Error: {mistake}", err=True, colour="red")
    if mistakes:
        sys.exit(1)
    say(f"No mistakes in {counted(len(jobs), 'job')} of {source}.")


def _checked(app: str, fields: Fields) -> dict[str, Any]:
    if find_spec("pydantic"):
        from jobroll_admin.model.spec import parse_spec

        return parse_spec({**fields, "app": app}).model_dump(mode="json", exclude_none=True)
    _check_fields(fields)
    # msgspec alone would refuse a time without seconds, which the admin takes.
    times = {name: _read_time(name, fields[name]) for name in TIME_FIELDS if name in fields}
    job = {**fields, **times}
    check_combination(msgspec.convert(job, CombinedFields, strict=False))
    return job


def _check_fields(fields: Fields) -> None:
    types = JobOptions.__annotations__ | {"handler": str}
    for field, value in fields.items():
        if field not in types:
            raise Invalid(f"{field} is not a known name.{suggestion(field, types)}")
        if not _has_type(value, types[field]):
            raise Invalid(f"{field} cannot be {value!r}.")
        if field in RANGES:
            _check_range(field, value)
        if field == "rate":
            parse_rate(value)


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
    return list(map(str, parents_of(job)))


def _find_cycle(jobs: Mapping[str, Fields]) -> list[str]:
    try:
        TopologicalSorter({name: _parents(job) for name, job in jobs.items()}).prepare()
    except CycleError as cycle:
        return [f"after would make a cycle: {' -> '.join(cycle.args[1])}."]
    return []
