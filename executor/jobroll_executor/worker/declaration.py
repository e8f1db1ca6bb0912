"""Turns the job fields of a decorator into the JSON of the REST API. The admin checks them."""

from datetime import timedelta
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from jobroll_executor.errors import JobrollError
from jobroll_executor.handlers.arguments import as_params
from jobroll_executor.worker.options import checked_name


def declare_job(handler: str, fields: dict[str, Any]) -> dict[str, Any]:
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
    if field in ("after", "after_any", "notify") and isinstance(value, str | int):
        return [value]
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
        return int(seconds) if seconds.is_integer() else seconds
    if isinstance(value, ZoneInfo):
        return value.key
    return msgspec.json.decode(msgspec.json.encode(value))
