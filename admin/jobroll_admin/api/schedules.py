"""Trying out a schedule."""

from itertools import islice

from msgspec import Struct

from jobroll_admin.access.principal import Principal
from jobroll_admin.api.fields import Limit, Text, Time
from jobroll_admin.api.routing import Routes
from jobroll_admin.model.schedule import build_schedule
from jobroll_admin.model.zones import find_zone
from jobroll_admin.text import LARGEST_INTEGER
from jobroll_admin.times import to_datetime, to_millis
from jobroll_admin.web import context
from jobroll_executor.replies import Moment

routes = Routes("Schedules")


class Preview(Struct):
    next: list[Moment]


@routes.get("/schedule/preview")
def preview_schedule(
    _: Principal,
    *,
    cron: Text,
    timezone: Text | None = None,
    after: Time | None = None,
    count: Limit = 5,
) -> Preview:
    """List the next due times of a cron expression."""
    zone = find_zone(timezone or context().settings.timezone).key
    schedule = build_schedule(cron=cron, timezone=zone)
    assert schedule
    start = to_millis(after) if after else context().db.now()
    times = islice(schedule.between(start + 1, LARGEST_INTEGER), count)
    return Preview([to_datetime(due) for due in times])
