"""Two processes that each claim a run of one handler for a Go executor."""

import asyncio

import pytest

from jobroll_admin.delivery import go_executors as go


class GoTransport:
    """Asking whether it is Go comes after the first look for rivals, so they move on here."""

    def __init__(self, meanwhile):
        self.meanwhile = meanwhile

    async def post(self, member, path, message):
        if path == "/beat":
            return 200, go.SUCCESS
        self.meanwhile()
        return 200, go.BUSY


@pytest.fixture
def claims(world):
    world.join()
    world.trigger(world.job("earlier")), world.trigger(world.job("later"))
    world.step(answer=None)
    return world.sender.requests


def must_wait(world, request, meanwhile=lambda: None):
    return asyncio.run(go.GoExecutors(world.ctx.db, GoTransport(meanwhile)).would_confuse(request))


def test_the_later_claim_gives_way(world, claims):
    assert must_wait(world, claims[1])


@pytest.mark.parametrize(("fate", "waits"), [("declined", False), ("accepted", True)])
def test_the_earlier_claim_goes_only_if_the_later_was_not_sent(world, claims, fate, waits):
    earlier, later = claims
    assert must_wait(world, earlier, lambda: world.deliver(fate, later.run)) == waits
