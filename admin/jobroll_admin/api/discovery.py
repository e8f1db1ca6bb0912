"""Reading the registry, which executors' tokens may do too."""

from collections.abc import Callable

from jobroll_admin.api.fields import Text, Wait
from jobroll_admin.api.routing import Routes, hold_reply, presented_token
from jobroll_admin.registry.feed import Wanted
from jobroll_admin.services.accounts.tokens import registry_access
from jobroll_admin.web import context, intake
from jobroll_executor.replies import Delta, Listing

Sees = Callable[[str], bool]


def reader() -> Sees:
    return registry_access(context(), presented_token())


routes = Routes("Registry", authenticate=reader)


@routes.get("/registry")
def get_registry(sees: Sees, *, app: Text | None = None) -> Listing:
    """List the addresses that take work, by app."""
    return intake().feed.listing(_wanted(sees, app))


@routes.get("/registry/delta")
def get_registry_delta(sees: Sees, *, since: int, wait: Wait = 0, app: Text | None = None) -> Delta:
    """List what has changed since a revision. 410 means: fetch the whole registry again."""
    delta, poll = intake().feed.delta(since, _wanted(sees, app), wait)
    if poll:
        hold_reply(poll)
    return delta


def _wanted(sees: Sees, app: str | None) -> Wanted:
    return lambda name: app in (None, name) and sees(name)
