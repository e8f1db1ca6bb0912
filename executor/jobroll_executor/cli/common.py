"""What the commands that call the admin share."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from functools import wraps
from typing import Any

import click

from jobroll_executor.cli.output import as_text
from jobroll_executor.client import Client
from jobroll_executor.errors import JobrollError
from jobroll_executor.zones import load_zone

UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
RUN_ID = click.IntRange(min=1)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
app_option = click.option("--app", help="Only those of this app.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
limit_option = click.option(
    "--limit", "-n", type=click.IntRange(min=1), default=20, show_default=True
)


def pass_client(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def with_client(**arguments: Any) -> None:
        try:
            with Client() as client:
                command(client, **arguments)
        except JobrollError as error:
            # A message may quote a name, or a line of a file.
            raise JobrollError(as_text(str(error))) from None

    return with_client


def job_reference(text: str) -> int | str:
    """A number is an id."""
    text = text.strip()
    return int(text) if text.isascii() and text.isdigit() else text


job_argument = click.argument("job", type=job_reference)


def span(text: str) -> timedelta:
    """Seconds, or a number with a unit, such as `90m`."""
    text = text.strip().lower()
    try:
        if unit := UNITS.get(text[-1:]):
            return timedelta(**{unit: float(text[:-1])})
        return timedelta(seconds=float(text))
    except (ValueError, OverflowError):
        raise ValueError(f"it must be seconds, or like 90m, 2h or 7d; got {text!r}.") from None


def parse_time(text: str, zone: str | None = None, *, day_ends: bool = False) -> datetime:
    """A date or a time in ISO 8601, read in `zone` (or the local one) unless it has an offset.

    A span such as `2h` means that long ago. A bare date is its start, or with `day_ends` its end.
    """
    text = text.strip().upper()
    try:
        if text[-1:].lower() in UNITS:
            return datetime.now(UTC) - span(text)
        if len(text) <= len("2027-01-31"):
            moment = datetime.combine(date.fromisoformat(text), time.max if day_ends else time.min)
        else:
            moment = datetime.fromisoformat(text)
        if moment.tzinfo:
            return moment
        return moment.replace(tzinfo=load_zone(zone)) if zone else moment.astimezone()
    except (ValueError, OverflowError):
        raise click.UsageError(
            f"A time must look like 2027-01-31, 2027-01-31T09:30, 2027-01-31T09:30+08:00, "
            f"or 2h for two hours ago; got {text!r}."
        ) from None
