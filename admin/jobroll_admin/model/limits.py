"""The ranges of a job's numbers, and the fields that cannot go together.

They are apart from `JobSpec` because `jobroll check` applies them on installs that lack pydantic.
"""

import re
from typing import Any, NamedTuple

from jobroll_admin.errors import Invalid
from jobroll_admin.phrases import _

MOST_RETRIES = 100
YEAR_SECONDS = 366 * 86400

RANGES = {
    "every": (1, 10 * YEAR_SECONDS),
    "fixed_delay": (1, 10 * YEAR_SECONDS),
    "concurrency": (1, 1_000_000),
    "expect_start_within": (1, YEAR_SECONDS),
    "jitter": (0, YEAR_SECONDS),
    "shards": (1, 1000),
    "priority": (-100, 100),
    "grace": (0, YEAR_SECONDS),
    "timeout": (0, YEAR_SECONDS),
    "retries": (0, MOST_RETRIES),
    "retry_delay": (0, YEAR_SECONDS),
    "retry_backoff": (1, 100),
    "retry_lost": (0, MOST_RETRIES),
    "expect_success_within": (1, 10 * YEAR_SECONDS),
    "retention_days": (1, 36500),
}


PERIODS_MS = {"s": 1000, "m": 60_000, "h": 3_600_000}
RATE = re.compile(r"([0-9]{1,9}) */ *(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?)")


class Rate(NamedTuple):
    starts: int
    unit: str

    def __str__(self) -> str:
        return f"{self.starts}/{self.unit}"

    @property
    def period_ms(self) -> int:
        return PERIODS_MS[self.unit]


def parse_rate(text: str) -> Rate:
    if not (found := RATE.fullmatch(text.strip().lower())) or not int(found[1]):
        raise Invalid(
            _(
                "%(field)s must be a number of starts and a period, like 100/s, 600/m or 1000/h;"
                " got %(value)s.",
                field="rate",
                value=text[:40],
            )
        )
    return Rate(int(found[1]), found[2][0])


def check_combination(job: Any) -> None:
    """`job` has the fields as attributes, each of them valid by itself."""
    if job.after and job.after_any:
        raise Invalid("Give after or after_any, not both.")
    if job.map_over:
        _check_map(job)
    if job.route == "broadcast" and job.shards > 1:
        raise Invalid(
            _(
                "%(field)s cannot go with the broadcast route: it makes one per executor.",
                field="shards",
            )
        )
    if job.starts_at and job.ends_at and job.ends_at < job.starts_at:
        raise Invalid(
            _(
                "%(field)s must not be before %(other_field)s.",
                field="ends_at",
                other_field="starts_at",
            )
        )


def _check_map(job: Any) -> None:
    """A map's one parent says when it runs and how many shards it has."""
    others = {
        name: getattr(job, name)
        for name in ("after", "after_any", "cron", "every", "at", "fixed_delay")
    }
    others |= {
        "shards": job.shards > 1,
        "route": job.route == "broadcast",
        "overlap": job.overlap == "replace",
    }
    if other := next((name for name, is_given in others.items() if is_given), None):
        raise Invalid(
            _(
                "%(field)s cannot go with this %(other_field)s: the job runs after the one that it"
                " maps over, with a shard for each item.",
                field="map_over",
                other_field=other,
            )
        )
