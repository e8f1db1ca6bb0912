from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.services.runs import backfills
from tests.support.world import address


def test_queue_runs_one_at_a_time_across_executors_and_in_order(world):
    world.join(1, 2, 3)
    job = world.job()
    for number in range(130):
        world.trigger(job, params=str(number))
    order = []
    while sent := world.step(answer=None):
        [run] = sent
        order.append(run.fire.params)
        world.finish(run)
    assert order == [str(number) for number in range(130)]
    assert world.get_job(job).queued == 0


def test_one_hung_run_keeps_ten_scheduled_fires_and_skips_the_rest(world):
    world.join()
    job = world.job(every=1)
    for _ in range(14):
        world.step(1)
    assert world.states(job) == ["running"] + ["queued"] * 10 + ["skipped"] * 3
    assert world.runs(job)[-1].text == "10 scheduled fires were already waiting."


def test_scheduled_fires_are_counted_behind_a_long_backfill_too(world):
    world.join()
    job = world.job(every=1)
    backfills.backfill(world.ctx, SYSTEM, job, world.time - 300_000, world.time)
    for _ in range(12):
        world.step(1)
    assert world.states(job)[-13:] == ["queued"] * 11 + ["skipped"] * 2


def test_skip_holds_across_executors(world):
    world.join(1, 2, 3)
    job = world.job(overlap="skip")
    first, _, _ = (world.start(job) for _ in range(3))
    assert world.states(job) == ["running", "skipped", "skipped"]
    world.finish(first)
    assert world.run(world.start(job)).state == "running"


def test_allow_starts_a_whole_long_queue(world):
    job = world.job(every=1, overlap="allow")
    backfills.backfill(world.ctx, SYSTEM, job, world.time - 450_000, world.time)
    world.join()
    assert len(world.step()) == 450


def test_overlap_is_judged_for_each_shard(world):
    world.join(1, 2)
    job = world.job(shards=2)
    world.trigger(job)
    first = world.step()
    world.trigger(job)
    world.finish(first[1])
    assert [run.shard for run in world.step()] == [1]


def test_replace_waits_for_a_worker_to_confirm_the_stop(world):
    world.join(1, 2, boot="a")
    job = world.job(overlap="replace", retries=3)
    old, passed_over, new = (world.start(job) for _ in range(3))
    assert world.asked_to_stop == [old]
    assert world.states(job) == ["running", "skipped", "queued"]
    world.finish(old, outcome="killed")
    assert [run.id for run in world.step()] == [new]
    assert world.run(old).text == "Replaced by a newer fire."
    assert world.run(passed_over).text == "A newer fire replaced it before it started."


def test_replace_displaces_the_run_on_an_xxl_job_executor(world):
    world.join(1, 2, 3)
    job = world.job(overlap="replace")
    old, new = world.start(job), world.start(job)
    world.step(10)
    assert world.run(new).address == world.run(old).address
    assert ([run.id for run in world.sender.requests[-1].replaces], world.asked_to_stop) == (
        [old],
        [],
    )
    world.finish(old, outcome="failed")
    assert world.states(job) == ["killed", "running"]


def test_a_retry_keeps_its_place_even_at_the_back_of_a_long_queue(world):
    world.join()
    job = world.job(retries=1, retry_delay=30, every=86400)
    backfills.backfill(world.ctx, SYSTEM, job, world.time - 200 * 86_400_000, world.time)
    [first] = world.step()
    world.finish(first, outcome="failed")
    assert world.step(29) == []
    [retry] = world.step(1)
    assert (retry.attempt, retry.scheduled_at, retry.address) == (2, first.scheduled_at, address(1))


def test_a_run_that_its_replacement_failed_to_displace_is_asked_to_stop(world):
    world.join()
    job = world.job(overlap="replace")
    old = world.start(job)
    world.trigger(job)
    world.step(answer="refused")
    world.step(2)
    assert world.asked_to_stop == [old]


def test_replace_does_not_start_beside_the_retry_of_a_run_that_timed_out(world):
    world.join()
    job = world.job(overlap="replace", timeout=1, retries=1)
    old = world.start(job)
    world.step(5)
    world.start(job)
    world.deliver("stopped", world.run(old))
    world.step(1)
    assert world.states(job) == ["timed_out", "running", "killed"]


def test_many_retries_that_are_not_yet_due_do_not_hide_a_trigger(world):
    world.join()
    job = world.job(every=3600, overlap="allow", retries=1, retry_delay=3000)
    backfills.backfill(world.ctx, SYSTEM, job, world.time - 150 * 3_600_000, world.time)
    world.finish(*world.step(), outcome="failed")
    triggered = world.trigger(job)
    assert [run.id for run in world.step()] == triggered
    assert len(world.step(3000)) == 150


def test_with_no_executor_misfire_all_keeps_a_hundred_fires_of_any_number_of_shards(world):
    job = world.job(every=1, shards=2, misfire="all", grace=20)
    for _ in range(9):
        world.step(20)
    assert world.get_job(job).queued == 2 * 100


def test_scheduled_fires_are_counted_at_the_back_of_a_long_queue(world):
    world.join()
    job = world.job(every=10)
    backfills.backfill(world.ctx, SYSTEM, job, world.time - 1_500_000, world.time)
    for _ in range(13):
        world.step(10)
    scheduled = [run.state for run in world.runs(job) if run.triggered_by == "schedule"]
    assert scheduled == ["queued"] * 10 + ["skipped"] * 3
