"""The ranges of a job's numbers, and the fields that cannot go together.

They are apart from `JobSpec` because `jobroll check` applies them on installs that lack pydantic.
"""

from typing import Any

from jobroll_admin.errors import Invalid
from jobroll_admin.phrases import _

MOST_RETRIES = 100
YEAR_SECONDS = 366 * 86400

RANGES = {
    "every": (1, 10 * YEAR_SECONDS),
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


def check_combination(job: Any) -> None:
    """`job` has the fields as attributes, each of them valid by itself."""
    if job.after and job.after_any:
        raise Invalid("Give after or after_any, not both.")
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
