from jobroll_admin.model.reasons import because
from jobroll_admin.registry.heartbeats import make_beat, store_beats
from jobroll_admin.registry.members import Details
from tests.support.world import World


def test_only_runs_that_surely_reached_nobody_go_back_after_a_commit_in_doubt(make_ctx):
    world = World(make_ctx())
    world.join(boot="a")
    store_beats(world.ctx.db, [make_beat("alive", ("pulling", "pull://b"), Details(boot="b"), [])])
    world.trigger(world.job("resent"))
    world.step(answer="unanswered")
    world.sender.requests.clear()
    [first_send] = world.trigger(world.job("pushed"))
    world.trigger(world.job("pulled", app="pulling"))
    assert len(world.step(1, answer=None)) == 3

    sender = world.ctx.start_sending(lambda: None).sender
    sender.return_unsent(world.sender.requests, because("database_failed"))
    sender.close()
    assert [run.id for run in world.runs() if run.state == "queued"] == [first_send]
