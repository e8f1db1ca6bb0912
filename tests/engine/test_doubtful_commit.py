from contextlib import closing
from functools import partial

from jobroll_admin.delivery.sender import Sender
from jobroll_admin.delivery.xxl_client import XxlCourier
from jobroll_admin.registry.heartbeats import make_beat, store_beats
from jobroll_admin.registry.members import Details
from tests.support.world import World


def test_only_runs_that_surely_reached_nobody_go_back_after_a_commit_in_doubt(make_ctx):
    world, returned = World(make_ctx()), []
    world.join(boot="a")
    store_beats(world.ctx, [make_beat("alive", ("pulling", "pull://b"), Details(boot="b"), [])])
    world.trigger(world.job("resent"))
    world.step(news="unknown")
    world.mail.clear()
    [first_send] = world.trigger(world.job("pushed"))
    world.trigger(world.job("pulled", app="pulling"))
    assert len(world.step(1, news=None)) == 3

    courier = partial(XxlCourier, world.ctx)
    with closing(Sender(world.ctx, courier, returned.extend, lambda: None)) as sender:
        sender.return_unsent(world.mail)
    assert [(news.kind, news.run_id) for news in returned] == [("unsent", first_send)]
