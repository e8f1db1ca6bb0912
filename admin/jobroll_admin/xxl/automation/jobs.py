"""/jobinfo and /jobcode."""

from collections.abc import Mapping
from typing import Any

from flask import request

from jobroll_admin.access.principal import Principal
from jobroll_admin.errors import Invalid
from jobroll_admin.services.jobs.queries import get_job
from jobroll_admin.services.jobs.scripts import get_script
from jobroll_admin.services.jobs.search import Found, search_jobs
from jobroll_admin.services.runs.triggers import trigger
from jobroll_admin.web import context
from jobroll_admin.xxl import editing
from jobroll_admin.xxl.automation.calls import (
    Filter,
    One,
    Paging,
    Reply,
    app_filter,
    app_numbered,
    call,
    caller,
    fields,
    one_id,
    page,
    reply,
    time_of,
)
from jobroll_admin.xxl.jobinfo import JobInfo, info_of, parse_fields, split_list


class Search(Paging):
    job_group: int = 0
    trigger_status: int = -1
    job_desc: Filter = ""
    name: Filter = ""
    executor_handler: Filter = ""
    author: Filter = ""


class Trigger(One):
    executor_param: str = ""
    address_list: str = ""


class Source(One):
    glue_source: str
    glue_remark: str = ""


@call("/jobinfo/add", "/jobinfo/insert")
def add() -> Reply:
    who, info = caller(), fields(JobInfo)
    app = app_numbered(who, info.job_group)
    return reply(str(editing.add_job(context(), who, app.name, info)))


@call("/jobinfo/update")
def update() -> Reply:
    who, info = caller(), fields(JobInfo)
    app = None if info.job_group is None else app_numbered(who, info.job_group).name
    editing.update_job(context(), who, one_id(), app, info, children=True)
    return reply()


@call("/jobinfo/remove", "/jobinfo/delete")
def remove() -> Reply:
    editing.remove_job(context(), caller(), one_id())
    return reply()


@call("/jobinfo/start")
def start() -> Reply:
    editing.start_job(context(), caller(), one_id())
    return reply()


@call("/jobinfo/stop")
def stop() -> Reply:
    editing.stop_job(context(), caller(), one_id())
    return reply()


@call("/jobinfo/trigger")
def trigger_once() -> Reply:
    return trigger_job(caller(), request.values)


@call("/jobcode/save")
def save_source() -> Reply:
    who, given = caller(), fields(Source)
    editing.save_source(context(), who, given.id, given.glue_source, given.glue_remark)
    return reply()


@call("/jobinfo/pageList")
def list_jobs() -> Reply:
    ctx, who, search = context(), caller(), fields(Search)
    app, app_ids = app_filter(who, search.job_group)
    found, total = search_jobs(
        ctx,
        who,
        app=app,
        scheduled={0: False, 1: True}.get(search.trigger_status),
        name=search.job_desc or search.name,
        handler=search.executor_handler,
        owner=search.author,
        offset=search.offset,
        limit=search.size,
    )
    return page([_row(who, each, app_ids) for each in found], total)


def trigger_job(who: Principal, given: Mapping[str, Any]) -> Reply:
    wanted = parse_fields(Trigger, given)
    address = _one_address(who, wanted.id, split_list(wanted.address_list))
    # As in XXL-JOB, a trigger never uses the job's own param, even if it gives none.
    trigger(context(), who, wanted.id, params=wanted.executor_param, address=address)
    return reply()


def _one_address(who: Principal, job_id: int, listed: list[str]) -> str | None:
    """A trigger goes to one of the app's addresses, or is routed among them all."""
    if not listed:
        return None
    spec = get_job(context(), who, job_id).spec
    members = context().mirror.current().of(spec.app).in_order
    own = {member.address.rstrip("/") for member in members if member.takes_work}
    wanted = {address.rstrip("/") for address in listed}
    if not wanted <= own:
        raise Invalid(f"addressList may name only executors of {spec.app} that take work.")
    if len(wanted) > 1 and wanted == own:
        return None
    if len(wanted) > 1 and spec.route == "broadcast":
        raise Invalid("addressList for a broadcast must name one executor, or all of them.")
    return listed[0]


def _row(who: Principal, found: Found, app_ids: Mapping[str, int]) -> Reply:
    job, children, version, last_due, is_scheduled = found
    info = info_of(job, version.language if version else None)
    if version and who.is_admin:
        _, info.glue_source, info.glue_remark = get_script(context(), who, job.id, version.id)
    return info.model_dump(by_alias=True) | {
        "id": job.id,
        "name": job.spec.name,
        "jobGroup": app_ids.get(job.spec.app),
        "childJobId": ",".join(map(str, children)),
        "addTime": time_of(job.created_at),
        "updateTime": time_of(job.updated_at),
        "glueUpdatetime": time_of(version.created_at if version else job.created_at),
        "triggerStatus": int(is_scheduled),
        "triggerLastTime": last_due,
        "triggerNextTime": job.next_at or 0,
    }
