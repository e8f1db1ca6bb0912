"""Alert channels."""

from datetime import datetime

from msgspec import Struct

from jobroll_admin.access.principal import Principal
from jobroll_admin.api.fields import Body, Cursor, Limit, Text, present, present_page
from jobroll_admin.api.routing import Routes
from jobroll_admin.db.paging import DEFAULT_LIMIT
from jobroll_admin.services.alerts import channels
from jobroll_admin.validation import Id
from jobroll_admin.web import context
from jobroll_executor.replies import Page

routes = Routes("Alert channels")


class ChannelPatch(Body):
    url: str
    """An Apprise URL, or an email address."""


class NewChannel(ChannelPatch):
    name: Text
    """What jobs put in `notify`."""


class Channel(Struct):
    """`url` is masked. `error` is why the last try failed, if it did."""

    id: int
    name: str
    url: str
    sent_at: datetime | None
    error: str | None
    retry_at: datetime | None


class Trial(Struct):
    delivered: bool
    problem: str | None


@routes.post("/channels", status=201)
def create_channel(who: Principal, body: NewChannel) -> Channel:
    """Create an alert channel."""
    return present(Channel, channels.create_channel(context(), who, body.name, body.url))


@routes.get("/channels")
def list_channels(
    who: Principal, *, cursor: Cursor | None = None, limit: Limit = DEFAULT_LIMIT
) -> Page[Channel]:
    """List alert channels."""
    return present_page(Channel, channels.list_channels(context(), who, cursor, limit))


@routes.get("/channels/stuck")
def list_stuck_alerts(who: Principal) -> Page[channels.Stuck]:
    """Count the alerts that wait for a failing or missing channel, in the apps you may see."""
    return Page(channels.list_stuck(context(), who), None)


@routes.delete("/channels/stuck")
def discard_alerts(who: Principal, *, channel: Text) -> None:
    """Discard the alerts that wait for the channel of this name."""
    channels.discard_alerts(context(), who, channel)


@routes.get("/channels/<channel_id>")
def get_channel(who: Principal, channel_id: Id) -> Channel:
    """Read an alert channel."""
    return present(Channel, channels.get_channel(context(), who, channel_id))


@routes.patch("/channels/<channel_id>")
def change_channel(who: Principal, channel_id: Id, body: ChannelPatch) -> Channel:
    """Replace an alert channel's URL."""
    return present(Channel, channels.set_channel_url(context(), who, channel_id, body.url))


@routes.delete("/channels/<channel_id>")
def delete_channel(who: Principal, channel_id: Id) -> None:
    """Delete an alert channel."""
    channels.delete_channel(context(), who, channel_id)


@routes.post("/channels/<channel_id>/test")
def try_channel(who: Principal, channel_id: Id) -> Trial:
    """Send a test message, and say what came of it."""
    problem = channels.try_channel(context(), who, channel_id)
    return Trial(not problem, problem)


@routes.post("/channels/test")
def try_url(who: Principal, body: NewChannel) -> Trial:
    """Send a test message to a URL, without saving it."""
    problem = channels.try_url(context(), who, body.name, body.url)
    return Trial(not problem, problem)
