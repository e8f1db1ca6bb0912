"""A job as people define it, checked the same way for every edge."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal, Self

from msgspec import json
from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from jobroll_admin.errors import Invalid
from jobroll_admin.model.cron import CRON_LIMIT
from jobroll_admin.model.limits import RANGES, check_combination, parse_rate
from jobroll_admin.model.schedule import Schedule, build_schedule
from jobroll_admin.model.zones import find_zone
from jobroll_admin.phrases import _
from jobroll_admin.text import NAME_LIMIT, UNSTORABLE, clean_name
from jobroll_admin.validation import Id, explain

PARAMS_LIMIT = 65_536
MOST_PARENTS = 100
MOST_CHANNELS = 20
SCHEDULE_KINDS = ("cron", "every", "at", "fixed_delay")
SCHEDULE_FIELDS = (*SCHEDULE_KINDS, "timezone", "starts_at", "ends_at", "exclude_dates")
PARENT_FIELDS = ("after", "after_any", "map_over")

Route = Literal[
    "round", "first", "last", "random", "hash", "lfu", "lru", "failover", "busyover", "broadcast"
]
Overlap = Literal["queue", "skip", "replace", "allow"]
Misfire = Literal["once", "skip", "all"]

FullName = tuple[str, str]
"""An app, and a job's name in it."""


def clean_params(params: str) -> str:
    if len(params) > PARAMS_LIMIT:
        raise Invalid(
            _(
                "%(field)s must be at most %(limit)s characters; got %(n)s.",
                field="params",
                limit=PARAMS_LIMIT,
                n=len(params),
            )
        )
    return require_storable(params, "params")


def params_text(value: Any) -> Any:
    """A JSON object or list stands for its text."""
    if not isinstance(value, dict | list):
        return value
    try:
        return json.encode(value).decode()
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"params cannot be written as JSON: {error}.") from None


def convert_parents(value: Any, convert: Callable[[Any], Any]) -> Any:
    """The value of one of the PARENT_FIELDS, with each parent in it converted."""
    if isinstance(value, list):
        return [convert(parent) for parent in value]
    return convert(value) if isinstance(value, int | str) else value


def require_storable(text: str, field: str) -> str:
    if UNSTORABLE.search(text):
        raise Invalid(_("%(field)s must not contain NUL or half of a surrogate pair.", field=field))
    return text


def _name(value: str, info: ValidationInfo) -> str:
    return clean_name(value, info.field_name or "It")


def _text(value: str, info: ValidationInfo) -> str:
    return require_storable(value.strip(), info.field_name or "It")


def _any_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise Invalid(f"must be a number; got {str(value).lower()}.")
    return value


def _in_utc(moment: datetime) -> datetime:
    if not 1970 < moment.year < 9999:
        raise Invalid(_("the year must be from 1971 to 9998; got %(year)s.", year=moment.year))
    return moment.astimezone(UTC)


def _in_range(field: str) -> Any:
    lowest, highest = RANGES[field]
    return Field(ge=lowest, le=highest)


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


Name = Annotated[str, Field(min_length=1), AfterValidator(_name)]
Text = Annotated[str, AfterValidator(_text)]
Moment = Annotated[AwareDatetime, AfterValidator(_in_utc)]
NUMBER = BeforeValidator(_no_boolean)
Parent = Annotated[Id, Field(strict=True)] | Annotated[Text, Field(max_length=2 * NAME_LIMIT + 1)]
Parents = Annotated[list[Parent], Field(max_length=MOST_PARENTS), AfterValidator(_distinct)]
Params = Annotated[
    str,
    BeforeValidator(params_text, json_schema_input_type=str | dict[str, Any] | list[Any]),
    AfterValidator(clean_params),
]
Priority = Annotated[int, _in_range("priority"), NUMBER]
Concurrency = Annotated[int, _in_range("concurrency"), NUMBER]
RateText = Annotated[str, AfterValidator(lambda text: str(parse_rate(text)))]
Zone = Annotated[str, Field(max_length=NAME_LIMIT), AfterValidator(lambda z: find_zone(z).key)]


class JobSpec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    app: Name
    """The group of executors that runs it. An unknown app is created."""
    name: Name
    """Unique in its app."""
    handler: Name
    description: Annotated[Text, Field(max_length=2000)] = ""
    enabled: bool = True
    task: bool = False
    """Code calls it. Its app's access token may do so, calls leave no audit entry, and each failed
    call counts until it is mended or dismissed."""

    cron: Annotated[Text, Field(max_length=CRON_LIMIT)] | None = None
    """Five fields are Unix cron; six or seven are Quartz."""
    every: Annotated[int, _in_range("every"), NUMBER] | None = None
    """Seconds between due times, counted from `starts_at` or else from the Unix epoch."""
    at: Moment | None = None
    """One due time."""
    fixed_delay: Annotated[int, _in_range("fixed_delay"), NUMBER] | None = None
    """Seconds from the end of one scheduled fire to the next due time."""
    timezone: Zone | None = None
    """An IANA name. A job with parents and no schedule has its root's unless it names one. Any
    other is given the admin's setting."""
    starts_at: Moment | None = None
    ends_at: Moment | None = None
    exclude_dates: Annotated[list[date], Field(max_length=5000), AfterValidator(_distinct)] = []
    """Days, in the job's zone, on which nothing is due."""
    jitter: Annotated[int, _in_range("jitter"), NUMBER] = 0
    """Start up to this many seconds after each due time, by the same amount every time."""

    params: Params = ""
    route: Annotated[Route, BeforeValidator(_any_case)] = "round"
    shards: Annotated[int, _in_range("shards"), NUMBER] = 1
    priority: Priority = 0
    """When work waits for a slot or a limit, that of a higher priority starts first."""
    concurrency: Concurrency | None = None
    """The most runs at once, across all executors and nodes."""
    rate: RateText | None = None
    """The most starts in any such period: `100/s`, `600/m` or `1000/h`."""
    pool: Name | None = None
    """A pool of the app, whose limits it shares with other jobs."""
    overlap: Annotated[Overlap, BeforeValidator(_any_case)] = "queue"
    """What a fire does when an earlier run of the same shard has not ended."""
    misfire: Annotated[Misfire, BeforeValidator(_any_case)] = "once"
    """How many of the fires that are more than `grace` late still run."""
    grace: Annotated[int, _in_range("grace"), NUMBER] = 60
    timeout: Annotated[int, _in_range("timeout"), NUMBER] = 0
    """0 is none."""
    retries: Annotated[int, _in_range("retries"), NUMBER] = 0
    retry_delay: Annotated[float, _in_range("retry_delay"), NUMBER] = 1
    """Seconds before the first retry."""
    retry_backoff: Annotated[float, _in_range("retry_backoff"), NUMBER] = 1
    """What each further retry multiplies the delay by."""
    retry_lost: Annotated[int, _in_range("retry_lost"), NUMBER] = 0
    """How often a lost run is tried again without spending `retries`."""

    after: Parents = []
    """Fire when all of these have succeeded: ids, names in this app, or `app/name`."""
    after_any: Parents = []
    """Fire once, when the first of these has succeeded."""
    map_over: Parent | None = None
    """Fire after this job, with a shard for each item of the list that it returned."""

    owner: Annotated[Text, Field(max_length=NAME_LIMIT)] = ""
    """Who to ask about this job."""
    notify: Annotated[list[Name], Field(max_length=MOST_CHANNELS), AfterValidator(_distinct)] = []
    """Names of alert channels."""
    expect_success_within: Annotated[int, _in_range("expect_success_within"), NUMBER] | None = None
    """Seconds without a success before an alert."""
    expect_start_within: Annotated[int, _in_range("expect_start_within"), NUMBER] | None = None
    """Seconds that a run may wait past its due time before an alert."""
    retention_days: Annotated[int, _in_range("retention_days"), NUMBER] | None = None
    """How long its runs are kept. If absent, the admin's setting applies."""
    keep_logs: bool = False
    """Copy the logs of successful runs from an XXL-JOB executor, as those of failed ones are."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_combination(self)
        self.schedule()
        return self

    def schedule(self) -> Schedule | None:
        fields = {name: getattr(self, name) for name in SCHEDULE_FIELDS}
        fields["timezone"] = self.timezone or "UTC"
        return build_schedule(**fields)

    @property
    def parents(self) -> list[int | str]:
        return [self.map_over] if self.map_over else self.after or self.after_any

    @property
    def has_schedule(self) -> bool:
        """A `fixed_delay` counts, though it has no due times for `schedule` to give."""
        return any(getattr(self, kind) for kind in SCHEDULE_KINDS)

    @property
    def inherits_zone(self) -> bool:
        """Whether it may do without a time zone of its own."""
        return bool(self.parents) and not self.has_schedule

    @property
    def parents_field(self) -> str:
        return "map_over" if self.map_over else "after" if self.after else "after_any"

    @property
    def full_name(self) -> FullName:
        return self.app, self.name

    def with_parents(self, parents: Iterable[int | str]) -> Self:
        """The same job, with its parents referred to in another way."""
        if not self.parents:
            return self
        given = _distinct(parents)
        return self.model_copy(update={self.parents_field: given[0] if self.map_over else given})


class PoolSpec(BaseModel):
    """Limits that several jobs of an app share."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True
    )

    app: Name
    name: Name
    concurrency: Concurrency | None = None
    """The most runs of its jobs at once."""
    rate: RateText | None = None
    """The most starts of its jobs in any such period."""


def parse_pool(fields: Mapping[str, Any]) -> PoolSpec:
    try:
        return PoolSpec.model_validate(fields)
    except ValidationError as error:
        name, cause = repr(str(fields.get("name"))[:80]), explain(error, PoolSpec.model_fields)
        raise Invalid(_("Pool %(name)s: %(cause)s", name=name, cause=cause)) from None


def parse_spec(fields: Mapping[str, Any]) -> JobSpec:
    """A field that is null takes its default."""
    known = JobSpec.model_fields
    given = {name: v for name, v in fields.items() if v is not None or name not in known}
    try:
        return JobSpec.model_validate(given)
    except ValidationError as error:
        raise Invalid(explain(error, known)) from None


def patch_spec(spec: JobSpec, fields: Mapping[str, Any], default_zone: str = "") -> JobSpec:
    """Naming one kind of schedule replaces the other, as naming one kind of parents does.

    A job that becomes a child gives up the `default_zone`, which nobody chose for it.
    """
    kept = spec.model_dump()
    for rivals in (SCHEDULE_KINDS, PARENT_FIELDS):
        if any(fields.get(name) for name in rivals):
            kept |= dict.fromkeys(rivals)
    new = parse_spec({**kept, **fields})
    became_child = new.inherits_zone and not spec.inherits_zone
    if became_child and "timezone" not in fields and new.timezone == default_zone:
        return new.model_copy(update={"timezone": None})
    return new


def differences(old: JobSpec, new: JobSpec) -> dict[str, tuple[Any, Any]]:
    """Each changed field with its old and new value, as JSON would have them."""
    was, now = old.model_dump(mode="json"), new.model_dump(mode="json")
    return {name: (was[name], value) for name, value in now.items() if value != was[name]}
