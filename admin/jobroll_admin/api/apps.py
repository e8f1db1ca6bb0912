"""Apps: their titles, hand-entered addresses and own tokens."""

from msgspec import Struct

from jobroll_admin.access.principal import Principal
from jobroll_admin.access.secrets import new_token
from jobroll_admin.api.fields import Body, Cursor, Limit, Text, show_page
from jobroll_admin.api.routing import Routes
from jobroll_admin.db.paging import DEFAULT_LIMIT, page_of
from jobroll_admin.services import apps
from jobroll_admin.services.apps import App
from jobroll_admin.web import context
from jobroll_executor.replies import Page

routes = Routes("Apps")


class AppSettings(Body):
    """What is left out stays as it is, and an empty value clears it."""

    title: Text | None = None
    addresses: list[Text] | None = None
    """If there are any, only they get work."""


class AppToken(Struct):
    token: str


@routes.get("/apps")
def list_apps(
    who: Principal, *, cursor: Cursor | None = None, limit: Limit = DEFAULT_LIMIT
) -> Page[App]:
    """List apps."""
    found = [app for app in apps.list_apps(context(), who) if cursor is None or app.id < cursor]
    found.sort(key=lambda app: -app.id)
    return show_page(page_of(found, limit, lambda app: app.id), list)


@routes.get("/apps/<path:app>")
def get_app(who: Principal, app: Text) -> App:
    """Read an app."""
    found = [each for each in apps.list_apps(context(), who) if each.name == app]
    who.require_on("viewer", app if found else None, f"app {app}")
    return found[0]


@routes.put("/apps/<path:app>")
def save_app(who: Principal, app: Text, body: AppSettings) -> App:
    """Create or change an app."""
    apps.save_app(context(), who, app, title=body.title, addresses=body.addresses)
    return get_app(who, app)


@routes.delete("/apps/<path:app>")
def delete_app(who: Principal, app: Text) -> None:
    """Delete an app that has no jobs and no executors."""
    apps.delete_app(context(), who, app)


@routes.post("/apps/<path:app>/token", status=201)
def create_app_token(who: Principal, app: Text) -> AppToken:
    """Give an app a new executor token of its own. No other works for it from then on."""
    token = new_token()
    apps.set_app_token(context(), who, app, token)
    return AppToken(token)


@routes.delete("/apps/<path:app>/token")
def delete_app_token(who: Principal, app: Text) -> None:
    """Put an app back on the shared executor token."""
    apps.set_app_token(context(), who, app, None)
