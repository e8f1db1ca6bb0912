"""Reading the registry, which executors' tokens may do too."""

from collections.abc import Callable
from typing import Annotated

from flask import request
from pydantic import Field

from jobroll_admin.api.fields import Text
from jobroll_admin.api.routing import Routes, bearer_token, hold_reply
from jobroll_admin.registry.feed import Wanted
from jobroll_admin.services.accounts.tokens import registry_access
from jobroll_admin.watch import LONGEST_WAIT_SECONDS
from jobroll_admin.web import context, intake
from jobroll_executor.replies import Delta, Listing
from jobroll_executor.wire import TOKEN_HEADER

Sees = Callable[[str], bool]
Wait = Annotated[
    float,
    Field(ge=0, description=f"Seconds to wait for a change; {LONGEST_WAIT_SECONDS} at most count."),
]


def reader() -> Sees:
    return registry_access(context(), request.headers.get(TOKEN_HEADER) or bearer_token())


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
