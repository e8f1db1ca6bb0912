"""A job as XXL-JOB spells it, in its forms, its replies and its database, and how ours matches."""

import re
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from jobroll_admin.errors import Invalid
from jobroll_admin.model.channel_urls import is_email
from jobroll_admin.model.spec import Misfire, Overlap, Route
from jobroll_admin.services.jobs.queries import Job
from jobroll_admin.services.jobs.scripts import HANDLER, LANGUAGES, Script, clean_script
from jobroll_admin.text import CONTROL, NAME_LIMIT
from jobroll_admin.validation import explain

T = TypeVar("T")
M = TypeVar("M", bound="Fields")
ScheduleType = Literal["NONE", "CRON", "FIX_RATE", "FIX_DELAY"]

ROUTES: dict[str, Route] = {
    "FIRST": "first",
    "LAST": "last",
    "ROUND": "round",
    "RANDOM": "random",
    "CONSISTENT_HASH": "hash",
    "LEAST_FREQUENTLY_USED": "lfu",
    "LEAST_RECENTLY_USED": "lru",
    "FAILOVER": "failover",
    "BUSYOVER": "busyover",
    "SHARDING_BROADCAST": "broadcast",
}
OVERLAPS: dict[str, Overlap] = {
    "SERIAL_EXECUTION": "queue",
    "DISCARD_LATER": "skip",
    "COVER_EARLY": "replace",
}
MISFIRES: dict[str, Misfire] = {"FIRE_ONCE_NOW": "once", "DO_NOTHING": "skip"}
# XXL-JOB has no FIX_DELAY. It is here so that its clients can read and edit such a job of ours.
SCHEDULES: dict[ScheduleType, str] = {
    "CRON": "cron",
    "FIX_RATE": "every",
    "FIX_DELAY": "fixed_delay",
}
BEAN = "BEAN"
# XXL-JOB looks for runs to retry this often.
RETRY_SECONDS = 10


class Fields(BaseModel):
    """Named in camel case on the wire and in snake case in the database. Strays are ignored."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


def parse_fields(kind: type[M], given: Mapping[str, Any]) -> M:
    """A form has no null, so an empty value counts as absent."""
    try:
        return kind.model_validate({k: v for k, v in given.items() if v not in (None, "")})
    except ValidationError as error:
        raise Invalid(explain(error)) from None


class JobInfo(Fields):
    job_group: int | None = None
    job_desc: str = Field(validation_alias=AliasChoices("jobDesc", "name"))
    author: str = ""
    alarm_email: str = ""
    schedule_type: ScheduleType | None = None
    schedule_conf: str = ""
    job_cron: str = ""
    """2.2.0 has only this for a schedule."""
    misfire_strategy: str = "DO_NOTHING"
    executor_route_strategy: str
    executor_block_strategy: str
    executor_handler: str = ""
    executor_param: str = ""
    executor_timeout: int = 0
    executor_fail_retry_count: int = 0
    glue_type: str = BEAN
    glue_source: str = ""
    glue_remark: str = ""
    child_job_id: str = Field("", validation_alias=AliasChoices("childJobId", "child_jobid"))
    trigger_status: int = 0

    @property
    def name(self) -> str:
        return CONTROL.sub(" ", self.job_desc).strip()

    @property
    def is_script(self) -> bool:
        return self.glue_type != BEAN

    def script(self) -> Script:
        """In XXL-JOB, a script job may be created first and given its source later."""
        return clean_script(self.glue_type, self.glue_source, self.glue_remark, may_be_blank=True)

    def spec_fields(self) -> dict[str, Any]:
        """The fields of our job that follow from these alone, with no look at the database."""
        if self.is_script and self.glue_type not in LANGUAGES:
            raise Invalid(f"glueType must be {BEAN} or one of {', '.join(LANGUAGES)}.")
        if not self.name:
            raise Invalid("jobDesc is required.")
        if not (self.is_script or self.executor_handler.strip()):
            raise Invalid("executorHandler is required.")
        return self._schedule() | {
            "name": self.name,
            "handler": self.executor_handler.strip() or HANDLER,
            "params": self.executor_param,
            "owner": self.author,
            "route": _ours(ROUTES, "executorRouteStrategy", self.executor_route_strategy),
            "overlap": _ours(OVERLAPS, "executorBlockStrategy", self.executor_block_strategy),
            "misfire": _ours(MISFIRES, "misfireStrategy", self.misfire_strategy),
            "timeout": max(self.executor_timeout, 0),
            "retries": max(self.executor_fail_retry_count, 0),
            "retry_delay": RETRY_SECONDS if self.executor_fail_retry_count > 0 else None,
        }

    def _schedule(self) -> dict[str, Any]:
        if self.schedule_type is None and not self.job_cron:
            raise Invalid("scheduleType is required.")
        conf = (self.schedule_conf if self.schedule_type else self.job_cron).strip()
        kind, cleared = self.schedule_type or "CRON", dict.fromkeys(SCHEDULES.values())
        if kind == "NONE":
            return cleared
        if not conf:
            raise Invalid("scheduleConf is required.")
        if kind != "CRON" and not re.fullmatch(r"\+?0*[1-9][0-9]*", conf):
            raise Invalid(f"scheduleConf must be whole seconds, 1 or more; got {conf!r:.50}.")
        return cleared | {SCHEDULES[kind]: conf}


def info_of(job: Job, language: str | None) -> JobInfo:
    """A value that XXL-JOB does not have is shown as the nearest one that it has."""
    spec = job.spec
    return JobInfo.model_construct(
        job_desc=spec.name,
        author=spec.owner,
        alarm_email=",".join(name for name in spec.notify if is_email(name)),
        schedule_type=next(
            (kind for kind, ours in SCHEDULES.items() if getattr(spec, ours)), "NONE"
        ),
        schedule_conf=str(spec.cron or spec.every or spec.fixed_delay or ""),
        job_cron=spec.cron or "",
        misfire_strategy=_theirs(MISFIRES, spec.misfire),
        executor_route_strategy=_theirs(ROUTES, spec.route),
        executor_block_strategy=_theirs(OVERLAPS, spec.overlap),
        executor_handler="" if language and spec.handler == HANDLER else spec.handler,
        executor_param=spec.params,
        executor_timeout=spec.timeout,
        executor_fail_retry_count=spec.retries,
        glue_type=language or BEAN,
    )


def split_list(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[^\s,;\uff0c]+", text)))


def split_ids(text: str) -> tuple[list[int], list[str]]:
    """The ids in a list, and the pieces that are none."""
    pieces = split_list(text)
    bad = [piece for piece in pieces if not re.fullmatch("[0-9]{1,18}", piece)]
    return list(dict.fromkeys(int(piece) for piece in pieces if piece not in bad)), bad


def with_id(name: str, job_id: int) -> str:
    """XXL-JOB lets the jobs of an app share a description, and our names are unique."""
    suffix = f" #{job_id}"
    return name[: NAME_LIMIT - len(suffix)] + suffix


def _ours(words: Mapping[str, T], field: str, word: str) -> T:
    try:
        return words[word.strip().upper()]
    except KeyError:
        raise Invalid(f"{field} must be one of {', '.join(words)}; got {word!r:.50}.") from None


def _theirs(words: Mapping[str, str], word: str) -> str:
    return next((theirs for theirs, ours in words.items() if ours == word), next(iter(words)))
