from collections import Counter

import pytest

from jobroll_admin.delivery.health import Availability
from jobroll_admin.errors import Invalid
from jobroll_admin.model.reasons import because
from tests.support.world import address


def route(world, job, times=1):
    for _ in range(times):
        world.trigger(job)
    return [int(run.address[-2]) for run in world.step()]


@pytest.fixture
def three(world):
    world.join(1, 2, 3)
    return lambda **fields: world.job(overlap="allow", **fields)


@pytest.mark.parametrize("name", ["round", "lfu", "lru"])
def test_the_even_routes_take_turns_and_give_a_newcomer_its_share(world, three, name):
    job = three(route=name)
    assert Counter(route(world, job, 9)) == {1: 3, 2: 3, 3: 3}
    world.join(4)
    assert Counter(route(world, job, 8)) == {1: 2, 2: 2, 3: 2, 4: 2}


@pytest.mark.parametrize(
    ("name", "best", "next_best"), [("first", 1, 2), ("failover", 1, 2), ("last", 3, 2)]
)
def test_the_ordered_routes_move_on_when_their_choice_is_down(world, three, name, best, next_best):
    job = three(route=name)
    assert route(world, job, 2) == [best, best]
    world.sender.health = Availability(down={address(best): because("hung_up", address="there")})
    assert route(world, job) == [next_best]


def test_random_reaches_everyone(world, three):
    assert set(route(world, three(route="random"), 60)) == {1, 2, 3}


def test_hash_moves_only_the_jobs_of_an_executor_that_left(world, three):
    jobs = [three(name=f"job-{number}", route="hash") for number in range(12)]
    before = [route(world, job, 2) for job in jobs]
    world.leave(before[0][0])
    for job, (was, again) in zip(jobs, before, strict=True):
        assert was == again
        assert (route(world, job) == [was]) == (was != before[0][0])


def test_busyover_passes_over_executors_that_have_the_job_and_waits_if_all_do(world, three):
    job = three(route="busyover")
    world.sender.health = Availability(
        busy_with=frozenset({(address(1), job), (address(2), job + 1)})
    )
    assert route(world, job) == [2]
    world.sender.health = Availability(busy_with=frozenset((address(n), job) for n in (1, 2, 3)))
    assert route(world, job) == []
    world.sender.health = Availability()
    assert len(world.step(600)) == 1


def test_a_broadcast_is_fixed_when_it_fires_and_a_leavers_shard_is_still_done(world, three):
    job = three(route="broadcast")
    assert len(world.trigger(job)) == 3
    world.leave(2)
    world.join(4)
    sent = world.step()
    assert [(run.shard, run.shard_total) for run in sent] == [(0, 3), (1, 3), (2, 3)]
    assert (sent[0].address, sent[2].address) == (address(1), address(3))


def test_a_broadcast_with_nobody_waits_to_be_split(world):
    job = world.job(route="broadcast")
    world.start(job)
    world.join(1, 2)
    assert [(run.address, run.shard_total) for run in world.step()] == [
        (address(1), 2),
        (address(2), 2),
    ]


def test_fixed_shards_spread_over_whoever_is_there(world, three):
    assert Counter(route(world, three(shards=6, route="first"))) == {1: 2, 2: 2, 3: 2}


def test_work_goes_only_where_the_handler_is_and_a_typo_lists_the_real_ones(world):
    world.join(1, boot="a", handlers=("mail", "report"))
    world.join(2, boot="b", handlers=("work",))
    assert route(world, world.job(overlap="allow"), 3) == [2, 2, 2]
    run = world.start(world.job("typo", handler="wrok"))
    assert world.run(run).text.endswith("the handler wrok; they have mail, report, work.")


def test_no_run_is_claimed_for_an_executor_after_its_removal(world, three):
    job = three()
    route(world, job, 3)
    world.leave(2)
    assert 2 not in route(world, job, 6)


def test_a_trigger_may_name_one_of_the_apps_addresses_and_goes_nowhere_else(world, three):
    job = three()
    [run] = world.trigger(job, address=address(2).rstrip("/"))
    world.leave(2)
    assert world.step() == []
    world.join(2)
    assert [(r.id, r.address) for r in world.step()] == [(run, address(2))]
    with pytest.raises(Invalid, match="address must be one of"):
        world.trigger(job, address=address(9))


def test_a_run_that_was_turned_away_tries_another_executor(world, three):
    world.trigger(three(route="first"))
    world.step(answer="declined")
    assert [run.address for run in world.step()] == [address(2)]
