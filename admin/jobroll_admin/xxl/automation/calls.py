"""What the calls share: fields in, and replies out in every generation's spelling.

As in XXL-JOB, every answer is HTTP 200, with any refusal in its code.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

from flask import Blueprint, request
from pydantic import AfterValidator, AliasChoices, Field

from jobroll_admin.access.principal import Principal
from jobroll_admin.delivery.xxl_replies import SUCCESS
from jobroll_admin.errors import Invalid, NotFound
from jobroll_admin.model.zones import find_zone
from jobroll_admin.services.accounts.sessions import principal_for_session
from jobroll_admin.services.apps import App, list_apps
from jobroll_admin.text import NAME_LIMIT, storable
from jobroll_admin.times import to_datetime
from jobroll_admin.validation import Id
from jobroll_admin.web import context
from jobroll_admin.xxl.jobinfo import Fields, M, parse_fields

Reply = dict[str, Any]
View = TypeVar("View", bound=Callable[..., Any])
Filter = Annotated[str, AfterValidator(lambda text: storable(text.strip(), NAME_LIMIT))]

OLD_COOKIE, COOKIE = "XXL_JOB_LOGIN_IDENTITY", "xxl_job_login_token"
TIME_FORMAT = "%Y-%m-%d %H:%M:%S"
PAGE_LIMIT = 10_000

blueprint = Blueprint("xxl", __name__)


class One(Fields):
    id: Id = Field(validation_alias=AliasChoices("id", "ids[]", "ids"))


class Paging(Fields):
    offset: int = Field(0, ge=0, le=10**9, validation_alias=AliasChoices("offset", "start"))
    limit: int = Field(10, ge=0, le=10**9, validation_alias=AliasChoices("pagesize", "length"))

    @property
    def size(self) -> int:
        return min(self.limit, PAGE_LIMIT)


def call(*paths: str) -> Callable[[View], View]:
    def register(view: View) -> View:
        for path in paths:
            blueprint.add_url_rule(path, view_func=view, methods=["GET", "POST"])
        return view

    return register


def caller() -> Principal:
    """Never the console's own session: these calls have no CSRF token."""
    cookie = request.cookies.get(COOKIE) or request.cookies.get(OLD_COOKIE)
    return principal_for_session(context(), cookie, "xxl")


def fields(kind: type[M]) -> M:
    return parse_fields(kind, request.values)


def one_id() -> int:
    if len(request.values.getlist("ids[]")) > 1:
        raise Invalid("ids[] must be given exactly once.")
    return fields(One).id


def app_numbered(who: Principal, app_id: int | None) -> App:
    if app_id is None:
        raise Invalid("jobGroup is required.")
    for app in list_apps(context(), who):
        if app.id == app_id:
            return app
    raise NotFound(f"There is no app (jobGroup) {app_id}.")


def app_filter(who: Principal, job_group: int) -> tuple[str | None, dict[str, int]]:
    """The app that a list is limited to, if any, and the id of each app that `who` may see."""
    app_ids = {app.name: app.id for app in list_apps(context(), who)}
    if job_group <= 0:
        return None, app_ids
    # No app has an empty name, so an unknown group matches nothing.
    return next((name for name, id in app_ids.items() if id == job_group), ""), app_ids


def reply(payload: object = None, code: int = SUCCESS, message: str | None = None) -> Reply:
    success = code == SUCCESS
    return {"code": code, "msg": message, "success": success, "content": payload, "data": payload}


def page(rows: Sequence[Reply], total: int) -> Reply:
    # People ask for one huge page to get everything, which is fine until it would be cut.
    asked = fields(Paging)
    if asked.limit > PAGE_LIMIT and total > asked.offset + PAGE_LIMIT:
        raise Invalid(f"A page holds at most {PAGE_LIMIT:,} rows, and more than that match.")
    if _pages_the_old_way():
        return {"recordsTotal": total, "recordsFiltered": total, "data": rows}
    found = {"data": rows, "total": total, "offset": asked.offset, "pagesize": asked.size}
    return reply() | {"data": found}


def time_of(millis: int | None) -> str | None:
    if millis is None:
        return None
    moment = to_datetime(millis)
    if _pages_the_old_way():
        return moment.isoformat(timespec="milliseconds")
    return moment.astimezone(find_zone(context().settings.timezone)).strftime(TIME_FORMAT)


def _pages_the_old_way() -> bool:
    """Old and new XXL-JOB shape a page differently. The caller's parameter names show which."""
    given = set(request.values)
    if given & {"offset", "pagesize"}:
        return False
    return bool(given & {"start", "length"}) or COOKIE not in request.cookies
