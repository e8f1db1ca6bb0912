"""A stored job definition in the form that the engine reads: small, and quick to parse."""

from datetime import date, datetime
from functools import lru_cache
from sys import intern
from typing import TYPE_CHECKING, Any
from zlib import crc32

from msgspec import Struct, convert, defstruct, json

from jobroll_admin.model.schedule import Schedule, build_schedule, first_allowed
from jobroll_admin.model.spec import JobSpec

LONGEST_RETRY_DELAY_SECONDS = 7 * 86400

# A JobSpec takes ten times the memory, and checks again what was checked when it was saved. So the
# engine reads the same fields, with the same defaults, into a plain struct.
if TYPE_CHECKING:

    class _SpecFields(JobSpec, frozen=False): ...
else:
    _SpecFields = defstruct(
        "_SpecFields",
        [
            (name, Any, None if field.is_required() else field.default)
            for name, field in JobSpec.model_fields.items()
        ],
        gc=False,
    )


class Policy(Struct, frozen=True, omit_defaults=True):
    """The part of its job's definition that a run keeps from the moment it starts."""

    timeout: int = 0
    retries: int = 0
    retry_delay: float = 1
    retry_backoff: float = 1
    retry_lost: int = 0

    def delay_ms(self, retry: int, asked_seconds: float | None) -> int:
        """The wait before the first, second or a later retry, unless the handler asked for one."""
        seconds = asked_seconds
        if seconds is None:
            seconds = self.retry_delay * self.retry_backoff ** (retry - 1)
        return round(min(seconds, LONGEST_RETRY_DELAY_SECONDS) * 1000)


class Rules(_SpecFields):
    """The fields of JobSpec, as JSON has them, and a few columns of the job's row."""

    version: int = 0
    script_id: int | None = None
    deleted: int = 0
    left_code: bool | None = None
    stored_policy: str = ""
    """Its Policy, as a run stores it."""
    parsed_schedule: Any = None
    map_overlap: str = "allow"
    """A map's overlap rule is about whole fires, so it is kept here. Its items may all overlap."""

    def __post_init__(self) -> None:
        # Thousands of jobs share a few of these strings, which would be half of the cache.
        self.app, self.handler = intern(self.app), intern(self.handler)
        self.timezone = self.timezone and intern(self.timezone)
        self.cron = self.cron and intern(self.cron)
        if self.map_over:
            self.map_overlap, self.overlap = self.overlap, "allow"
        policy = convert(self, Policy, from_attributes=True)
        self.stored_policy = intern(json.encode(policy).decode())

    @property
    def due_times(self) -> Schedule | None:
        """Built on first use, so the web process pays nothing for jobs that it never plans."""
        if self.parsed_schedule is None and (self.cron or self.every or self.at):
            at = convert(self.at, datetime | None)
            self.parsed_schedule = _shared_schedule(
                cron=self.cron, every=self.every, at=at, **self._bounds()
            )
        schedule: Schedule | None = self.parsed_schedule
        return schedule

    def first_allowed(self, moment: int) -> int | None:
        return first_allowed(moment, **self._bounds())

    def _bounds(self) -> dict[str, Any]:
        return {
            "timezone": self.timezone,
            "starts_at": convert(self.starts_at, datetime | None),
            "ends_at": convert(self.ends_at, datetime | None),
            "exclude_dates": convert(self.exclude_dates, tuple[date, ...]),
        }

    @property
    def has_limits(self) -> bool:
        return bool(self.concurrency or self.rate or self.pool)

    @property
    def jitter_ms(self) -> int:
        """This job's own part of `jitter`, which is always the same."""
        if not self.jitter:
            return 0
        return crc32(f"{self.app}/{self.name}".encode()) % (self.jitter * 1000)

    @property
    def needs(self) -> str | None:
        """The handler that an executor must have, or None if the job is a script."""
        return None if self.script_id else self.handler

    @property
    def has_shards(self) -> bool:
        return self.shards > 1 or self.route == "broadcast" or bool(self.map_over)

    def may_meet_itself(self, shard_total: int) -> bool:
        """Whether a run may be routed to an executor that has another run of this job."""
        return self.overlap == "allow" or (shard_total > 1 and self.route != "broadcast")

    @property
    def parent_ids(self) -> list[int]:
        parents = [self.map_over] if self.map_over else self.after or self.after_any
        return [] if self.deleted else [int(id) for id in parents]


_shared_schedule = lru_cache(maxsize=1024)(build_schedule)
parse_rules = json.Decoder(Rules).decode
parse_policy = lru_cache(maxsize=1024)(json.Decoder(Policy).decode)
