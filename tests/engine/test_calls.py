"""Triggers with delays, priorities, expiries and keys, and what operators do with a task."""

import pytest

from jobroll_admin.access.audit import list_entries
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.errors import Invalid, TooMany
from jobroll_admin.maintenance.expirer import expire_runs
from jobroll_admin.runs.queue import oldest_due_times
from jobroll_admin.services.runs import actions, failures, queries
from jobroll_admin.services.runs.triggers import Trigger, trigger_many
from tests.support.world import address

DAY = 86_400_000


@pytest.fixture
def task(world):
    world.join(boot="boot", slots=1)
    return world.job("task", task=True, overlap="allow")


def ids(runs):
    return [run.id for run in runs]


def test_a_delayed_call_waits_until_it_is_due_and_delays_no_other(world, task):
    [later] = world.trigger(task, delay=3 * DAY)
    world.enqueue(task, 20, run_at=world.time + 4 * DAY)
    with world.inline_dispatch():
        [now] = world.trigger(task)
    assert world.run(now).state == "sending"
    world.finish(now)
    run = world.run(later)
    assert (run.state, run.due_at, run.scheduled_at) == ("queued", *[world.time + 3 * DAY] * 2)
    assert world.get_job(task).waiting_for is None
    world.time += 3 * DAY - 1
    assert world.step() == []
    assert ids(world.step(0.001)) == [later]


def test_a_time_to_work_for_that_is_far_ahead_needs_a_delay(world, task):
    with pytest.raises(Invalid, match="does not delay"):
        world.trigger(task, scheduled_at=world.time + DAY)
    run = world.start(task, scheduled_at=world.time + DAY, delay=0)
    assert world.run(run).state == "running"


def test_calls_start_by_priority_within_a_job_and_across_jobs(world, task):
    other = world.job("other", overlap="allow", priority=3)
    low, plain = world.enqueue(task, 15, priority=-1), world.enqueue(task, 15)
    [first] = world.step()
    between = world.enqueue(other, 2)
    high, highest = world.enqueue(task, 15, priority=5), world.trigger(task, priority=9, delay=1)
    world.step(1)
    with world.ctx.db.read() as conn:
        assert oldest_due_times(conn, [task]) == {task: world.run(low[0]).due_at}
    world.finish(first)
    assert ids([first, *world.drain()]) == [plain[0], *highest, *high, *between, *plain[1:], *low]


def test_a_call_that_expires_is_missed_wherever_it_is_in_the_queue(world, task):
    [front], rest = world.trigger(task, expires=5000), world.enqueue(task, 30)
    [back] = world.trigger(task, expires=5000)
    world.time += 5000
    assert ids(world.step()) == rest[:1]
    assert [world.run(id).state for id in (front, back)] == ["missed", "queued"]
    expire_runs(world.ctx.runs)
    assert "expired" in world.run(back).text
    assert world.get_job(task).queued == 29


def test_a_key_returns_the_fire_that_has_not_started(world, task):
    first = world.trigger(task, key="a", params="first")
    wanted = [Trigger("second", key="a"), Trigger(key="b"), Trigger(key="b")]
    same, new, repeated = trigger_many(world.ctx, SYSTEM, task, wanted)
    assert (same, repeated) == (first, new)
    assert world.run(first[0]).fire.params == "first"
    world.step()
    again = world.trigger(task, key="a")
    assert again != first
    assert actions.cancel_key(world.ctx, SYSTEM, task, "a").count == 2
    world.step()
    assert (world.asked_to_stop, world.run(again[0]).state) == (first, "killed")
    assert ids(queries.runs_with_key(world.ctx, SYSTEM, task, "a", None, 9).items) == again + first


def test_a_list_is_stored_whole_or_not_at_all_and_once(world, task):
    world.ctx.settings = world.ctx.settings.model_copy(update={"waiting_limit": 3})
    with pytest.raises(Invalid, match="Trigger 2: Give delay or run_at"):
        trigger_many(world.ctx, SYSTEM, task, [Trigger(), Trigger(delay=1, run_at=1)])
    with pytest.raises(TooMany, match="At most 3 fires"):
        world.enqueue(task, 4)
    repeats = [
        trigger_many(world.ctx, SYSTEM, task, [Trigger()] * 3, idempotency_key="k") for _ in "ab"
    ]
    assert repeats[0] == repeats[1] == [[run.id] for run in world.runs(task)]


def test_a_held_job_keeps_its_calls_until_it_is_released_or_they_are_cancelled(world, task):
    actions.set_held(world.ctx, SYSTEM, task, True)
    with world.inline_dispatch():
        calls = world.enqueue(task, 20)
    assert world.step(3600) == []
    assert "held" in world.run(calls[0]).text
    assert world.get_job(task).failing_run is None
    actions.set_held(world.ctx, SYSTEM, task, False)
    assert ids(world.step()) == calls[:1]
    assert actions.cancel_waiting(world.ctx, SYSTEM, task).count == 19
    assert world.states(task) == ["running", *["killed"] * 19]


def test_a_failed_call_counts_until_it_is_mended_itself(world, task):
    failed = world.start(task)
    world.finish(failed, outcome="failed")
    world.finish(world.start(task))
    assert ids(failures.list_failures(world.ctx, SYSTEM).items) == [failed]
    world.rerun(failed)
    world.drain()
    assert world.get_job(task).failing_run is None
    assert "job.trigger" not in {
        each.action.kind for each in list_entries(world.ctx.db, SYSTEM).items
    }


@pytest.mark.parametrize(("is_task", "state"), [(True, "failed"), (False, "succeeded")])
def test_a_result_that_is_not_kept_fails_only_a_task(world, is_task, state):
    world.join(boot="boot")
    job = world.job(task=is_task, retries=3)
    run = world.start(job)
    world.finish(run, value_dropped=True)
    assert world.states(job) == [state]
    assert queries.result_of(world.ctx, world.run(run)) is None


def test_a_snooze_is_no_failure_and_spends_no_retry(world, task):
    world.patch(task, retries=1, retry_delay=0)
    run = world.start(task)
    for _ in range(3):
        world.finish(run, outcome="failed", retry_after=60, snoozed=True)
        assert world.step(59) == []
        [run] = world.step(1)
    assert world.get_job(task).failing_run is None
    world.finish(run, outcome="failed")
    world.finish(*world.step(), outcome="failed")
    assert world.states(task) == ["skipped"] * 3 + ["failed"] * 2


def test_a_call_is_not_left_behind_one_that_waits_for_a_full_executor(world, task):
    world.join(2, boot="other", slots=1)
    for _ in range(2):
        world.start(task, address=address(1))
    world.step()
    assert world.run(world.start(task)).address == address(2)


@pytest.mark.parametrize("retry_lost", [0, 1])
def test_a_snooze_that_comes_after_its_run_was_lost_is_tried_again_once(world, task, retry_lost):
    world.patch(task, retry_lost=retry_lost)
    run = world.start(task)
    world.lose(run)
    world.finish(run, outcome="failed", retry_after=60, snoozed=True)
    assert world.states(task) == ["skipped", "queued"]
    assert world.get_job(task).failing_run is None
