"""What each row of xxl_job_info becomes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import blake2b

from jobroll_admin.errors import Invalid
from jobroll_admin.model.channel_urls import split_emails
from jobroll_admin.model.limits import MOST_RETRIES
from jobroll_admin.model.spec import MOST_CHANNELS, JobSpec, parse_spec
from jobroll_admin.services.jobs.scripts import Script, clean_script
from jobroll_admin.times import to_datetime
from jobroll_admin.xxl.jobinfo import MISFIRES, OVERLAPS, JobInfo, parse_fields, split_ids
from jobroll_admin.xxl.migration.groups import Group
from jobroll_admin.xxl.migration.source import Row

CRON_FIELDS = 7
# These columns change whenever a job fires, so they do not count as an edit.
MOVING = ("trigger_last_time", "trigger_next_time", "update_time")


@dataclass
class NewJob:
    id: int
    spec: JobSpec
    scripts: list[Script]
    """Oldest first."""
    children: list[int]
    to_resume: bool
    origin: str
    digest: str
    notes: list[str] = field(default_factory=list)

    @property
    def subject(self) -> str:
        return f"job {self.id} {self.spec.app}/{self.spec.name}"


def origin_of(row: Row) -> str:
    return str(row.get("add_time"))


def digest_of(row: Row) -> str:
    values = [str(value) for column, value in row.items() if column not in MOVING]
    return blake2b(repr(values).encode(), digest_size=16).hexdigest()


def convert_job(row: Row, groups: Mapping[int, Group], history: list[Row], zone: str) -> NewJob:
    if (group := groups.get(row["job_group"])) is None:
        raise Invalid(f"Its executor group, {row['job_group']}, is missing.")
    info = parse_fields(JobInfo, _as_xxl_reads(row))
    fields, notes = info.spec_fields(), []
    if len(parts := (fields["cron"] or "").split()) > CRON_FIELDS:
        fields["cron"] = " ".join(parts[:CRON_FIELDS])
        notes.append("What follows the year in its cron is dropped.")
    if fields["retries"] > MOST_RETRIES:
        fields["retries"] = MOST_RETRIES
        notes.append(f"It is retried at most {MOST_RETRIES} times.")
    emails, rejected = split_emails(info.alarm_email)
    if dropped := rejected + emails[MOST_CHANNELS:]:
        notes.append(f"No alarm goes to {', '.join(dropped)}.")
    children, rejected = split_ids(info.child_job_id)
    notes += [f"Its child {piece} is not a job id, and is dropped." for piece in rejected]
    running = info.trigger_status == 1
    if running and fields["every"] and row.get("trigger_next_time"):
        # A fixed rate goes on from where it is, in whole seconds.
        fields["starts_at"] = to_datetime(row["trigger_next_time"] // 1000 * 1000)
    fields |= {"app": group.app, "timezone": zone, "enabled": False}
    spec = parse_spec(fields | {"notify": emails[:MOST_CHANNELS]})
    scripts = _scripts(info, history) if info.is_script else []
    return NewJob(
        row["id"], spec, scripts, children, running, origin_of(row), digest_of(row), notes
    )


def _as_xxl_reads(row: Row) -> Row:
    """XXL-JOB uses these defaults for a strategy that it does not know."""
    block, misfire = row["executor_block_strategy"], row.get("misfire_strategy")
    description = row.get("job_desc") or row.get("name") or ""
    return row | {
        "jobDesc": description if description.strip() else f"job {row['id']}",
        "executor_block_strategy": block if block in OVERLAPS else "SERIAL_EXECUTION",
        "misfire_strategy": misfire if misfire in MISFIRES else "DO_NOTHING",
    }


def _scripts(info: JobInfo, history: list[Row]) -> list[Script]:
    current = info.script()
    earlier = []
    for row in history:
        remark = f"{row['glue_remark']} ({row['add_time'] or 'undated'})"
        # An old version that could not be stored today is no reason to leave the job behind.
        with suppress(Invalid):
            earlier.append(clean_script(row["glue_type"], row["glue_source"] or "", remark))
    # Its history usually ends with the current version.
    if earlier and earlier[-1][:2] == current[:2]:
        earlier.pop()
    return [*earlier, current]
