from datetime import UTC, datetime
from itertools import islice

from jobroll_admin.model.schedule import build_schedule

FOR_EVER = 2**62


def schedule(cron=None, timezone="UTC", **fields):
    return build_schedule(cron=cron, timezone=timezone, **fields)


def moment(text):
    """A time in ISO 8601, in UTC unless it says otherwise."""
    parsed = datetime.fromisoformat(text)
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def ms(text):
    return round(moment(text).timestamp() * 1000)


def upcoming(plan, after, count):
    return list(islice(plan.between(ms(after) + 1, FOR_EVER), count))


def assert_due(plan, after, *expected):
    assert upcoming(plan, after, len(expected)) == [ms(text) for text in expected]
