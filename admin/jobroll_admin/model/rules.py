"""The part of a job's definition that the engine acts on, parsed once for each version."""

from collections.abc import Mapping
from datetime import date, datetime
from functools import lru_cache
from sys import intern
from typing import Any, Literal
from zlib import crc32

from msgspec import Struct, json
from sqlalchemy import Connection, select

from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.model.schedule import Schedule, build_schedule

Route = Literal[
    "round", "first", "last", "random", "hash", "lfu", "lru", "failover", "busyover", "broadcast"
]
Overlap = Literal["queue", "skip", "replace", "allow"]
Misfire = Literal["once", "skip", "all"]

CACHE_SIZE = 200_000
DEFINITIONS = select(
    jobs.c.id, jobs.c.spec, jobs.c.version, jobs.c.script_id, jobs.c.deleted
).where(among(jobs.c.id, name="ids"))


class Rules(Struct, gc=False):
    """A tenth the size of a JobSpec, where these fields are described."""

    app: str
    name: str
    handler: str
    enabled: bool
    cron: str | None
    every: int | None
    at: datetime | None
    timezone: str
    starts_at: datetime | None
    ends_at: datetime | None
    exclude_dates: tuple[date, ...]
    jitter: int
    params: str
    route: Route
    shards: int
    overlap: Overlap
    misfire: Misfire
    grace: int
    timeout: int
    retries: int
    retry_delay: float
    retry_backoff: float
    after: tuple[int, ...]
    after_any: tuple[int, ...]
    notify: tuple[str, ...]
    version: int = 0
    script_id: int | None = None
    deleted: int = 0
    parsed_schedule: Any = None

    def __post_init__(self) -> None:
        # Thousands of jobs share a few of these, and they would be half of the cache.
        self.app, self.handler, self.timezone = map(intern, (self.app, self.handler, self.timezone))
        self.cron = self.cron and intern(self.cron)

    @property
    def schedule(self) -> Schedule | None:
        """Built on first use, which spares the web process all that it never plans."""
        if self.parsed_schedule is None and (self.cron or self.every or self.at):
            self.parsed_schedule = _shared_schedule(
                cron=self.cron,
                every=self.every,
                at=self.at,
                timezone=self.timezone,
                starts_at=self.starts_at,
                ends_at=self.ends_at,
                exclude_dates=self.exclude_dates,
            )
        schedule: Schedule | None = self.parsed_schedule
        return schedule

    @property
    def delay(self) -> int:
        """This job's own part of `jitter`, in milliseconds: always the same."""
        if not self.jitter:
            return 0
        return crc32(f"{self.app}/{self.name}".encode()) % (self.jitter * 1000)

    @property
    def needs(self) -> str | None:
        """The handler that an executor must have, or None if the job is a script."""
        return None if self.script_id else self.handler

    @property
    def is_split(self) -> bool:
        return self.shards > 1 or self.route == "broadcast"


_shared_schedule = lru_cache(maxsize=1024)(build_schedule)
parse_rules = json.Decoder(Rules).decode


class RulesCache:
    def __init__(self) -> None:
        self._known: dict[int, Rules] = {}

    def load(self, conn: Connection, versions: Mapping[int, int]) -> dict[int, Rules]:
        """The rules of jobs that are locked at these versions."""
        if len(self._known) > CACHE_SIZE:
            self._known = {}
        known = self._known
        found = {
            id: rules
            for id, version in versions.items()
            if (rules := known.get(id)) and rules.version == version
        }
        if missing := versions.keys() - found.keys():
            for id, spec, *columns in conn.execute(DEFINITIONS, {"ids": missing}):
                rules = parse_rules(spec)
                rules.version, rules.script_id, rules.deleted = columns
                found[id] = known[id] = rules
        return found
