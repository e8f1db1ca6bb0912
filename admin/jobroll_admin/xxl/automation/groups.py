"""/jobgroup. A group is an app."""

from typing import Literal

from pydantic import AliasChoices, Field

from jobroll_admin.access.principal import Principal
from jobroll_admin.errors import Conflict, Invalid
from jobroll_admin.registry.mirror import Membership
from jobroll_admin.services.apps import App, delete_app, list_apps, save_app
from jobroll_admin.web import context
from jobroll_admin.xxl.automation.calls import (
    Filter,
    Paging,
    Reply,
    app_numbered,
    call,
    caller,
    fields,
    one_id,
    page,
    reply,
)
from jobroll_admin.xxl.jobinfo import Fields, split_list


class Group(Fields):
    appname: str
    title: str = Field("", validation_alias=AliasChoices("title", "name"))
    address_type: Literal["0", "1"] = "0"
    address_list: str = ""

    def addresses(self) -> list[str]:
        manual = self.address_type == "1"
        addresses = sorted(split_list(self.address_list)) if manual else []
        if manual and not addresses:
            raise Invalid("addressList is required when addressType is 1.")
        return addresses


class Search(Paging):
    appname: Filter = ""
    title: Filter = Field("", validation_alias=AliasChoices("title", "name"))


@call("/jobgroup/save", "/jobgroup/insert")
def add_group() -> Reply:
    who, group = caller(), fields(Group)
    who.require_admin()
    # An app that only appeared with a heartbeat is set up now. Any other must not be overwritten.
    for app in list_apps(context(), who):
        if app.name == group.appname.strip() and (app.title or app.addresses):
            if app.addresses != group.addresses():
                raise Conflict(f"The app {app.name} exists, with other addresses. Use update.")
            return reply()
    return _save(who, group)


@call("/jobgroup/update")
def update_group() -> Reply:
    who, group = caller(), fields(Group)
    if (name := app_numbered(who, one_id()).name) != group.appname.strip():
        raise Invalid(f"appname must stay {name}: an app cannot be renamed.")
    return _save(who, group)


@call("/jobgroup/remove", "/jobgroup/delete")
def remove_group() -> Reply:
    who = caller()
    delete_app(context(), who, app_numbered(who, one_id()).name)
    return reply()


@call("/jobgroup/loadById")
def load_group() -> Reply:
    return reply(_row(app_numbered(caller(), one_id()), context().mirror.current()))


@call("/jobgroup/pageList")
def list_groups() -> Reply:
    who, search = caller(), fields(Search)
    found = [
        app
        for app in list_apps(context(), who)
        if search.appname.casefold() in app.name.casefold()
        and search.title.casefold() in (app.title or app.name).casefold()
    ]
    membership = context().mirror.current()
    rows = [_row(app, membership) for app in found[search.offset :][: search.size]]
    return page(rows, len(found))


def _save(who: Principal, group: Group) -> Reply:
    save_app(context(), who, group.appname, title=group.title, addresses=group.addresses())
    return reply()


def _row(app: App, membership: Membership) -> Reply:
    addresses = [member.address for member in membership.of(app.name).in_order if member.takes_work]
    return {
        "id": app.id,
        "appname": app.name,
        "title": app.title or app.name,
        "name": app.title or app.name,
        "addressType": int(bool(app.addresses)),
        "addressList": ",".join(addresses) or None,
        "registryList": addresses or None,
        "updateTime": None,
    }
