"""The job fields of a decorator: their types, and their form in JSON. The admin checks them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from typing import Any, Literal, TypedDict

import msgspec

from jobroll_executor.errors import JobrollError
from jobroll_executor.handlers.arguments import as_params
from jobroll_executor.wire import PoolLimits
from jobroll_executor.worker.options import checked_name

Route = Literal[
    "round", "first", "last", "random", "hash", "lfu", "lru", "failover", "busyover", "broadcast"
]
LIST_FIELDS = ("after", "after_any", "notify", "renamed_from")


@dataclass(frozen=True)
class Pool:
    """A limit that several jobs of an app share, across all executors.

    Args:
        concurrency: The most runs at once.
        rate: The most starts in any second, minute or hour: "100/s", "600/m" or "1000/h".
    """

    name: str
    concurrency: int | None = None
    rate: str | None = None

    def limits(self) -> PoolLimits:
        return PoolLimits(checked_name("A pool's name", self.name), self.concurrency, self.rate)


class JobOptions(TypedDict, total=False):
    """What a decorator may say about its job. A duration is in seconds, or a timedelta."""

    name: str
    renamed_from: str | Sequence[str]
    """Earlier names. The job that has one of them is renamed, and keeps its history."""
    description: str
    enabled: bool
    task: bool
    """Code may enqueue it with the app's access token. `@executor.task` sets this."""

    cron: str | None
    every: int | timedelta | None
    fixed_delay: int | timedelta | None
    at: datetime | str | None
    timezone: str | tzinfo | None
    starts_at: datetime | str | None
    ends_at: datetime | str | None
    exclude_dates: Sequence[date] | Sequence[str]
    jitter: int | timedelta

    params: object
    """Text, or a value to send as JSON."""
    route: Route
    shards: int
    priority: int
    concurrency: int | None
    rate: str | None
    pool: Pool | str | None
    """A pool with its limits, or the name of one that is set up elsewhere."""
    overlap: Literal["queue", "skip", "replace", "allow"]
    misfire: Literal["once", "skip", "all"]
    grace: int | timedelta
    timeout: int | timedelta
    retries: int
    retry_lost: int
    retry_delay: float | timedelta
    retry_backoff: float

    after: str | int | Sequence[str | int]
    after_any: str | int | Sequence[str | int]
    map_over: str | int | None

    owner: str
    notify: str | Sequence[str]
    expect_success_within: int | timedelta | None
    expect_start_within: int | timedelta | None
    retention_days: int | None


def declare_job(handler: str, fields: JobOptions) -> dict[str, Any]:
    job = {"name": checked_name("A job's name", fields.get("name", handler)), "handler": handler}
    for field, value in fields.items():
        if field in ("app", "handler"):
            raise JobrollError(f"Job {job['name']!r} takes its {field} from the code around it.")
        try:
            job.setdefault(field, _as_json(field, value))
        except (JobrollError, TypeError, ValueError) as error:
            raise JobrollError(f"Job {job['name']!r} has a bad {field}: {error}") from None
    return job


def _as_json(field: str, value: object) -> Any:
    if field == "params" and value is not None:
        return as_params(value)
    if field in LIST_FIELDS and isinstance(value, str | int):
        return [value]
    if isinstance(value, Pool):
        return value.limits().name
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
        return int(seconds) if seconds.is_integer() else seconds
    if isinstance(value, tzinfo):
        return _zone_name(value)
    return msgspec.json.decode(msgspec.json.encode(value))


def _zone_name(zone: tzinfo) -> str:
    # zoneinfo and pendulum call it `key`, and pytz calls it `zone`.
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    # Only a zone with a fixed offset knows it without being given a date.
    if (offset := zone.utcoffset(None)) is not None:
        hours, rest = divmod(offset, timedelta(hours=1))
        if not rest:
            # IANA's names for fixed offsets have the opposite sign.
            return f"Etc/GMT{-hours:+}" if hours else "UTC"
    raise ValueError(f'{zone!r} has no IANA name. Give one, such as "Asia/Kolkata".')
