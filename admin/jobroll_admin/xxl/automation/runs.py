"""/joblog. A job log is a run."""

from collections.abc import Mapping
from datetime import datetime

from pydantic import Field

from jobroll_admin.delivery.xxl_replies import FAILURE, SUCCESS, TIMEOUT
from jobroll_admin.errors import Conflict, Invalid
from jobroll_admin.model.records import FAILURES, OPEN, Run, State
from jobroll_admin.model.zones import find_zone
from jobroll_admin.services.jobs.queries import Job, get_jobs
from jobroll_admin.services.runs.actions import kill
from jobroll_admin.services.runs.listing import list_runs
from jobroll_admin.text import LARGEST_INTEGER
from jobroll_admin.times import to_millis
from jobroll_admin.validation import Id
from jobroll_admin.web import context, log_reader
from jobroll_admin.xxl.automation.calls import (
    TIME_FORMAT,
    Filter,
    Paging,
    Reply,
    app_filter,
    call,
    caller,
    fields,
    one_id,
    page,
    reply,
    time_of,
)
from jobroll_admin.xxl.jobinfo import Fields

STATUSES: dict[int, tuple[State, ...]] = {
    1: ("succeeded",),
    2: (*FAILURES, "killed", "skipped"),
    3: OPEN,
}
RESULT_CODES: dict[State, int] = {"succeeded": SUCCESS, "timed_out": TIMEOUT}
# Counting the whole history would take as long as it is, so a total looks only this far ahead.
COUNT_AHEAD = 1000
DEEPEST = 20_000


class Search(Paging):
    job_group: int = 0
    job_id: int = Field(0, le=LARGEST_INTEGER)
    log_status: int = 0
    filter_time: Filter = ""


class Lines(Fields):
    log_id: Id
    from_line_num: int = 1


@call("/joblog/pageList")
def list_logs() -> Reply:
    ctx, who, search = context(), caller(), fields(Search)
    if search.offset > DEEPEST:
        raise Invalid(f"A page may start at most {DEEPEST:,} rows in. Narrow it with filterTime.")
    app, app_ids = app_filter(who, search.job_group)
    since, until = _period(search.filter_time)
    found = list_runs(
        ctx,
        who,
        job_id=search.job_id if search.job_id > 0 else None,
        app=app,
        states=STATUSES.get(search.log_status, ()),
        since=since,
        until=until,
        limit=search.offset + search.size + COUNT_AHEAD,
    ).items
    shown = found[search.offset :][: search.size]
    jobs = get_jobs(ctx, who, {run.job_id for run in shown})
    return page([_row(run, jobs.get(run.job_id), app_ids) for run in shown], len(found))


@call("/joblog/logDetailCat")
def read_lines() -> Reply:
    who, wanted = caller(), fields(Lines)
    log = log_reader().read(who, wanted.log_id)
    if log.problem and not log.head:
        return reply(code=FAILURE, message=str(log.problem))
    # A line is read only once, so neither half a line nor the changing tail is shown yet.
    *lines, rest = (log.head + log.tail if log.done else log.head).split("\n")
    if rest and log.done:
        lines.append(rest)
    first = max(wanted.from_line_num, 1)
    ended = log.done and first > len(lines)
    return reply(
        {
            "fromLineNum": first,
            "toLineNum": len(lines),
            "logContent": "".join(f"{line}\n" for line in lines[first - 1 :]),
            "end": ended,
            "isEnd": ended,
        }
    )


@call("/joblog/logKill")
def kill_run() -> Reply:
    run = kill(context(), caller(), one_id())
    if run.state not in (*OPEN, "killed"):
        raise Conflict(f"Run {run.id} has already ended.")
    return reply()


def _period(text: str) -> tuple[int | None, int | None]:
    if not text:
        return None, None
    zone = find_zone(context().settings.timezone)
    try:
        since, until = (
            to_millis(datetime.strptime(part.strip(), TIME_FORMAT).replace(tzinfo=zone))
            for part in text.split(" - ")
        )
    except ValueError:
        raise Invalid(
            "filterTime must look like 2030-05-01 00:00:00 - 2030-05-01 23:59:59."
        ) from None
    return since, until + 1000


def _row(run: Run, job: Job | None, app_ids: Mapping[str, int]) -> Reply:
    ended, sent = run.state not in OPEN, run.started_at is not None
    return {
        "id": run.id,
        "jobGroup": app_ids.get(run.app),
        "jobId": run.job_id,
        "executorAddress": run.address if sent else None,
        "executorHandler": job and job.spec.handler,
        "executorParam": run.fire.params,
        "executorShardingParam": f"{run.shard}/{run.shard_total}" if run.shard_total > 1 else None,
        "executorFailRetryCount": max(job.spec.retries - run.attempt + 1, 0) if job else 0,
        "triggerTime": time_of(run.started_at or run.due_at),
        "triggerCode": SUCCESS if sent else FAILURE if ended else 0,
        "triggerMsg": f"Cause: {run.triggered_by}." if sent else run.text,
        "handleTime": time_of(run.finished_at) if sent else None,
        "handleCode": RESULT_CODES.get(run.state, FAILURE) if sent and ended else 0,
        "handleMsg": run.text if sent else None,
        "alarmStatus": 0,
    }
