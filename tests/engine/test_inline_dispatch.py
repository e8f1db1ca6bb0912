"""A trigger that the web process starts by itself."""

import pytest

from jobroll_admin.db.tables.runs import slot_counts
from jobroll_admin.delivery.health import Availability
from jobroll_admin.model.reasons import because
from jobroll_admin.registry.mirror import Membership
from jobroll_executor.wire import Report, Result
from tests.support.world import address


def trigger(world, job, **options):
    with world.inline_dispatch():
        return world.trigger(job, **options)


def test_an_idle_job_is_sent_with_no_help_from_the_dispatcher(world):
    world.join(1, 2)
    job, wakes = world.job(every=60, overlap="allow"), []
    world.ctx.runs.wake_dispatcher = lambda: wakes.append(1)
    ids = trigger(world, job, params="x") + trigger(world, job, params="y")
    assert [(p.assignment().id, p.assignment().params) for p in world.sender.requests] == [
        (ids[0], "x"),
        (ids[1], "y"),
    ]
    assert {p.member.address for p in world.sender.requests} == {address(1), address(2)}
    assert (world.states(job), wakes) == (["sending", "sending"], [])
    world.deliver("accepted", *world.runs(job))
    assert [run.triggered_by for run in world.step(60)] == ["schedule"]


def test_a_repeated_key_sends_nothing_more(world):
    world.join()
    job = world.job(overlap="allow")
    assert trigger(world, job, idempotency_key="k") == trigger(world, job, idempotency_key="k")
    assert len(world.sender.requests) == 1


@pytest.mark.parametrize(
    ("overlap", "second"), [("queue", "queued"), ("skip", "skipped"), ("replace", "queued")]
)
def test_it_obeys_the_overlap_rule(world, overlap, second):
    world.join()
    job = world.job(overlap=overlap)
    trigger(world, job), trigger(world, job)
    assert (world.states(job), len(world.sender.requests)) == (["sending", second], 1)


def test_it_never_passes_a_run_that_is_waiting(world):
    world.join()
    job = world.job(overlap="allow")
    ids = world.trigger(job) + trigger(world, job)
    assert world.sender.requests == []
    assert [run.id for run in world.step()] == ids


@pytest.mark.parametrize("fields", [{"route": "lru"}, {"route": "lfu"}])
def test_routes_by_usage_are_left_to_the_dispatcher(world, fields):
    world.join(1, 2)
    ids = trigger(world, world.job(**fields))
    assert world.sender.requests == []
    assert [run.id for run in world.step()] == ids


def test_an_executor_that_only_the_web_process_cannot_reach_is_tried_by_the_dispatcher(world):
    world.join()
    world.sender.health = Availability(down={address(1): because("hung_up", address="there")})
    ids = trigger(world, world.job())
    assert world.sender.requests == []
    world.sender.health = Availability()
    assert [run.id for run in world.step()] == ids


def test_a_broadcast_is_not_sent_whole_to_an_executor_that_joins_mid_trigger(world, monkeypatch):
    world.join(1, 2)
    job, mirror = world.job(route="broadcast"), world.ctx.mirror
    with monkeypatch.context() as patch:
        views = iter([Membership(), mirror.current()])
        patch.setattr(mirror, "current", lambda conn: next(views))
        trigger(world, job)
    assert [(run.shard, run.shard_total) for run in world.runs(job)] == [(0, 2), (1, 2)]


def test_a_result_refills_its_slot_in_the_order_of_the_line(world):
    world.join(boot="boot", slots=1)
    flood, other = world.job("flood", overlap="allow"), world.job("other", overlap="allow")
    world.enqueue(flood, 20), world.enqueue(other, 20)
    world.step()
    with world.inline_dispatch():
        for _ in range(4):
            world.finish(world.sender.requests[-1].run)
    assert [each.run.job_id for each in world.sender.requests] == [flood, other] * 2 + [flood]


def test_a_result_is_stored_although_its_refill_fails(world, monkeypatch):
    world.join(boot="boot", slots=1)
    job = world.job()
    first, _ = world.start(job), world.start(job)
    with world.inline_dispatch():
        monkeypatch.setattr(world.ctx.fair_queue, "refill", lambda work: 1 / 0)
        world.finish(first)
    assert world.states(job) == ["succeeded", "queued"]


def test_a_refill_keeps_what_another_executor_asked_for(world):
    world.join(1, boot="a", slots=1), world.join(2, boot="b", slots=1)
    world.enqueue(world.job(overlap="allow", retry_lost=1), 50)
    first, second = world.step()
    with world.inline_dispatch():
        world.report(Report([Result(first.id, "succeeded")], ahead=3))
        world.lose(world.sender.requests[-1].run)
        world.report(Report([Result(second.id, "succeeded")]))
    with world.ctx.db.read() as conn:
        stored = {row.boot: (row.taken, row.ahead) for row in conn.execute(slot_counts.select())}
    assert stored == {first.boot: (4, 3), second.boot: (1, 0)}
