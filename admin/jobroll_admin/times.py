"""Times as they are stored: milliseconds, since the epoch."""

from datetime import UTC, datetime, timedelta

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)


def to_millis(moment: datetime) -> int:
    return (moment - EPOCH) // MILLISECOND


def to_datetime(millis: int) -> datetime:
    return EPOCH + millis * MILLISECOND


def time_text(millis: int) -> str:
    return f"{to_datetime(millis):%Y-%m-%d %H:%M:%S} UTC"


def to_moment(millis: int | None) -> datetime | None:
    return None if millis is None else to_datetime(millis)
