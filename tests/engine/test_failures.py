"""When a job counts as failing, and what its alert channels are told."""

import pytest
from sqlalchemy import select

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.db.tables.runs import incidents
from jobroll_admin.errors import Conflict
from jobroll_admin.services.runs import actions
from tests.support.world import address

DAY = 86400


@pytest.fixture(autouse=True)
def _executor(world):
    world.join(boot="a")


def failing(world, job):
    return world.get_job(job).failing_run


def alerts(world):
    with world.ctx.db.read() as conn:
        return conn.scalars(select(incidents.c.state).order_by(incidents.c.id)).all()


def test_a_job_fails_until_every_failed_shard_is_mended(world):
    job = world.job(shards=3, notify=["ops"])
    world.trigger(job)
    good, one, other = world.step()
    world.finish(good), world.finish(one, other, outcome="failed")
    world.rerun(other), world.drain()
    assert failing(world, job) == one.id
    world.rerun(one), world.drain()
    assert (failing(world, job), alerts(world)) == (None, ["failed", "succeeded"])


def test_mending_an_older_night_leaves_the_newer_failing_until_a_later_one_succeeds(world):
    job, nights = world.job(every=DAY, grace=DAY), []
    for _ in range(2):
        nights += world.step(DAY)
        world.finish(nights[-1], outcome="failed")
    world.rerun(nights[0]), world.trigger(job), world.drain()
    assert failing(world, job) == nights[1].id
    world.finish(*world.step(DAY))
    assert failing(world, job) is None


def test_one_bad_day_of_a_backfill_counts_until_that_day_is_redone(world):
    job = world.job(every=DAY)
    world.backfill(job, world.time - 3 * DAY * 1000, world.time)
    [bad] = world.step()
    world.finish(bad, outcome="failed"), world.drain()
    assert failing(world, job) == bad.id
    world.backfill(job, bad.scheduled_at), world.drain()
    assert failing(world, job) is None


def test_a_failure_can_be_dismissed(world):
    job = world.job(notify=["ops"])
    runs = [world.start(job, scheduled_at=at) for at in (1000, 2000)]
    for run in runs:
        world.step(), world.finish(run, outcome="failed")
    actions.dismiss(world.ctx, SYSTEM, runs[1])
    assert failing(world, job) == runs[0]
    actions.dismiss(world.ctx, SYSTEM, runs[0])
    assert (failing(world, job), alerts(world)) == (None, ["failed", "failed", "dismissed"])


def test_a_handler_that_outlives_its_timeout_makes_its_job_fail_and_can_be_given_up(world):
    job = world.job(timeout=2, notify=["ops"])
    stuck, next_one = world.start(job), world.start(job)
    with pytest.raises(Conflict, match="Kill it first"):
        actions.abandon(world.ctx, SYSTEM, stuck)
    world.step(5), world.step(60)
    assert (failing(world, job), alerts(world)) == (stuck, ["running"])
    assert actions.abandon(world.ctx, SYSTEM, stuck).state == "lost"
    assert [run.id for run in world.step()] == [next_one]
    assert alerts(world) == ["running"]


def test_a_run_keeps_the_policy_that_it_started_with(world):
    job = world.job()
    run = world.start(job)
    world.patch(job, timeout=5, retries=2)
    world.step(60)
    world.finish(run, outcome="failed", message="Its own.")
    assert [(r.state, r.text) for r in world.runs(job)] == [("failed", "Its own.")]
    assert world.asked_to_stop == []


def test_a_retry_that_fails_after_a_late_success_is_no_failure(world):
    job = world.job(retries=2, retry_delay=0, notify=["ops"])
    run = world.start(job)
    world.lose(run)
    [retry] = world.step()
    world.finish(run), world.finish(retry, outcome="failed")
    assert (world.step(60), failing(world, job), alerts(world)) == ([], None, [])


def test_a_lost_run_and_its_late_failure_are_one_incident(world):
    job = world.job(notify=["ops"])
    run = world.start(job)
    world.lose(run)
    world.finish(run, outcome="failed", retry=False)
    assert (failing(world, job), alerts(world)) == (run, ["lost"])


def test_retry_lost_spends_none_of_the_retries(world):
    job = world.job(retry_lost=1, retries=1, retry_delay=10)
    world.lose(world.start(job))
    world.lose(*world.step())
    assert world.step(9) == []
    world.lose(*world.step(1))
    assert (world.step(60), world.states(job)) == ([], ["lost"] * 3)


def stranded(world, job):
    """A trigger for an executor that has been away for longer than the job's grace."""
    world.join(2)
    [run] = world.trigger(job, address=address(2))
    world.leave(2)
    world.step(), world.step(61)
    return run


def test_a_run_with_no_executor_alerts_once_however_many_later_fires_succeed(world):
    job = world.job(every=100, notify=["ops"])
    run = stranded(world, job)
    for _ in range(3):
        world.finish(*world.step(100))
    assert (failing(world, job), alerts(world)) == (run, ["queued"])
    actions.kill(world.ctx, SYSTEM, run)
    assert failing(world, job) is None


def test_a_wait_for_an_executor_stops_counting_when_the_retry_that_followed_is_killed(world):
    job = world.job(retries=1, retry_delay=1000)
    run = stranded(world, job)
    world.join(2)
    world.step(), world.finish(run, outcome="failed")
    actions.kill(world.ctx, SYSTEM, world.runs(job)[-1].id)
    assert failing(world, job) is None


def test_a_run_that_still_has_no_executor_cannot_be_dismissed(world):
    run = stranded(world, world.job())
    with pytest.raises(Conflict, match="Start one, or kill it"):
        actions.dismiss(world.ctx, SYSTEM, run)
