"""Work that has to wait: it all runs, in a fair order, and costs nothing meanwhile."""

import re
from collections import Counter
from contextlib import contextmanager

import pytest
from sqlalchemy import event

from jobroll_admin.dispatch.admission import SCHEDULED_LIMIT
from jobroll_admin.errors import TooMany
from jobroll_admin.runs import queue, unit_of_work
from jobroll_admin.services.runs import backfills
from jobroll_executor.wire import Report, Result
from tests.support.world import address

HOUR = 3_600_000


def backlog(world, name, count, **fields):
    """A job with this many runs waiting, and nothing due for an hour."""
    job = world.job(name, every=3600, **{"overlap": "allow"} | fields)
    world.backfill(job, world.time - count * HOUR, world.time)
    return job


def serve(world, count):
    """Finish the oldest run each time, as a full worker does. Returns them in starting order."""
    started = world.step()
    for number in range(count):
        world.finish(started[number])
        started += world.step(0.01)
    return started[:count]


@contextmanager
def statements(world):
    seen = []

    def note(conn, cursor, statement, *_):
        seen.append(statement)

    event.listen(world.ctx.db.engine, "before_cursor_execute", note)
    yield seen
    event.remove(world.ctx.db.engine, "before_cursor_execute", note)


def test_accepted_work_outlasts_any_absence_of_executors_and_the_job_says_so(world):
    parent = world.job("parent", every=3600, retries=3, misfire="skip")
    child = world.job("child", app="other", after=[parent], misfire="skip")
    [first, *_] = world.trigger(parent) + world.backfill(parent, world.time - 20 * HOUR, world.time)
    world.step(), world.step(59)
    assert world.get_job(parent).failing_run is None
    world.step(11)
    assert world.get_job(parent).failing_run == first
    assert {run.text for run in world.runs()} == {"Waiting: the app billing has no executors."}
    world.join()
    world.drain(), world.step(1000)
    assert (world.states(parent), world.get_job(parent).failing_run) == (["succeeded"] * 21, None)
    assert (world.states(child), world.get_job(child).failing_run) == (
        ["queued"] * 21,
        world.runs(child)[0].id,
    )
    world.join(app="other")
    world.drain()
    assert (world.states(child), world.get_job(child).failing_run) == (["succeeded"] * 21, None)


def test_a_retry_waits_for_an_executor_too(world):
    world.join()
    job = world.job(every=3600, retries=1, misfire="skip")
    world.finish(*world.step(3600), outcome="failed")
    world.leave()
    world.step(1), world.step(1000)
    world.join()
    world.drain()
    assert world.states(job) == ["failed", "succeeded"]


def test_no_more_is_claimed_than_executors_have_slots(world):
    world.join(1, boot="a", slots=2), world.join(2, boot="b", slots=3)
    job = backlog(world, "job", 30)
    assert Counter(run.boot for run in world.step()) == {"a": 2, "b": 3}
    world.dispatcher = world.new_dispatcher()
    assert world.step(5) == []
    assert world.runs(job)[-1].text == "Waiting: every executor is full."


def test_equal_scheduled_jobs_take_turns_at_a_full_worker(world):
    world.join(boot="a", slots=2)
    jobs, running = [world.job(str(number), every=1) for number in range(20)], []
    for _ in range(40):
        world.finish(*running)
        running = world.step(0.5)
    assert {world.states(job).count("succeeded") for job in jobs} <= {3, 4}
    assert all(world.get_job(job).waiting_for for job in jobs)


def test_a_flood_of_one_job_does_not_delay_another(world):
    world.join(boot="a", slots=2)
    flood, other = backlog(world, "flood", 300), backlog(world, "other", 5)
    order = serve(world, 14)
    assert [run.job_id for run in order[:10]].count(other) == 5
    times = [run.scheduled_at for run in order if run.job_id == flood]
    assert times == sorted(times) == [run.scheduled_at for run in world.runs(flood)[:9]]


def test_a_higher_priority_starts_first_even_if_it_comes_later(world):
    world.join(boot="a", slots=1)
    low, usual = backlog(world, "low", 2, priority=-1), backlog(world, "usual", 3)
    [first] = world.step()
    high = backlog(world, "high", 2, priority=5)
    world.finish(first)
    assert [run.job_id for run in [first, *world.drain()]] == [
        usual, high, high, usual, usual, low, low
    ]  # fmt: skip


def test_a_trigger_that_is_sent_at_once_never_takes_a_waiting_jobs_slot(world):
    world.join(boot="a", slots=1)
    waiting = backlog(world, "waiting", 2)
    world.finish(*world.step())
    world.time += 1
    with world.inline_dispatch():
        [late] = world.trigger(world.job("late"))
    assert world.run(late).state == "queued"
    assert [run.job_id for run in world.step()] == [waiting]


def test_jobs_whose_executor_is_full_do_not_block_those_of_a_free_one(world):
    world.join(1, boot="a", slots=1, handlers=("slow",))
    world.join(2, boot="b", slots=1, handlers=("work",))
    for number in range(5):
        backlog(world, f"slow-{number}", 3, handler="slow")
    quick = backlog(world, "quick", 4)
    for _ in range(4):
        world.finish(*(run for run in world.step(0.1) if run.job_id == quick))
    assert world.states(quick) == ["succeeded"] * 4


def test_a_run_that_comes_back_keeps_its_place(world):
    world.join(boot="a", slots=1)
    backlog(world, "job", 20)
    [first] = world.step(answer="declined")
    assert [run.id for run in world.step()] == [first.id]


def test_only_runs_that_are_retried_if_lost_are_sent_ahead(world):
    world.join(boot="a", slots=2)
    for name, retry_lost, wanted in (("plain", 0, 2), ("retried", 1, 7)):
        backlog(world, name, 10, retry_lost=retry_lost)
        world.report(Report([Result(run.id, "succeeded") for run in world.step()], ahead=5))
        sent = world.step()
        assert len(sent) == wanted
        world.finish(*sent), world.drain()


def test_an_executor_that_names_no_slots_gets_a_window(world):
    world.join()
    world.sender.window = 4
    backlog(world, "job", 30)
    world.dispatcher.run_once()
    assert len(world.sender.requests) == 4


def test_nothing_is_written_while_runs_wait(world):
    world.join(boot="a", slots=2)
    for number in range(3):
        backlog(world, str(number), 50)
    world.step()
    with statements(world) as seen:
        for _ in range(5):
            world.step(20)
    assert [each for each in seen if re.match("INSERT|UPDATE|DELETE", each)] == []


@pytest.mark.parametrize("waiting", ["due", "retries"])
def test_starting_a_run_reads_only_a_few_of_those_that_wait(world, waiting, monkeypatch):
    world.join(boot="a", slots=400 if waiting == "retries" else 2)
    job = backlog(world, "job", 400, retries=1, retry_delay=3000)
    world.finish(*world.step(), outcome="failed")
    world.step()
    first = world.runs(job)[:4]
    loaded, fetch = [], unit_of_work.fetch_rows
    monkeypatch.setattr(
        unit_of_work, "fetch_rows", lambda *a, **k: (loaded.extend(r := fetch(*a, **k)), r)[1]
    )
    world.trigger(job)
    if waiting == "due":
        world.finish(*(run for run in first if run.state == "running"))
    assert world.step()
    assert len(loaded) < 40


def test_large_jobs_that_fall_due_together_go_in_bounded_transactions(world, monkeypatch):
    monkeypatch.setattr(unit_of_work, "NEW_RUNS_LIMIT", 100)
    world.join()
    for number in range(5):
        world.job(f"large-{number}", every=60, shards=100, params="x" * 60_000)
    small = world.job("small", every=60)
    batches, send = [], world.sender.send
    monkeypatch.setattr(world.sender, "send", lambda r, at: (batches.append(len(r)), send(r, at)))
    with statements(world) as seen:
        assert len(world.step(60)) == 501
    assert world.states(small) == ["running"]
    assert max(batches) <= 201
    assert sum(map(len, seen)) < 1_000_000


def test_a_backfill_too_large_for_one_transaction_is_refused_with_what_would_fit(world):
    job = world.job(every=1, shards=1000)
    with pytest.raises(TooMany, match=f"that is {backfills.BACKFILL_RUNS // 1000} due times"):
        world.backfill(job, world.time - 10_000_000, world.time)
    assert world.runs() == []


def test_scheduled_fires_behind_a_retry_with_no_executor_obey_misfire(world):
    world.join()
    job = world.job(every=10, grace=20, retries=1, misfire="skip")
    world.finish(*world.step(10), outcome="failed")
    world.leave()
    for _ in range(20):
        world.step(10)
    waiting = [run.triggered_by for run in world.runs(job) if run.state == "queued"]
    assert waiting == ["retry", "schedule", "schedule"]
    assert set(world.states(job)) == {"failed", "queued", "missed"}


def test_a_trigger_whose_executor_has_gone_does_not_lift_the_limit_on_scheduled_fires(world):
    world.join(1, boot="a", slots=1), world.join(2)
    job = world.job(every=10, overlap="allow")
    world.trigger(job, address=address(2))
    world.leave(2)
    for _ in range(20):
        world.step(10)
    assert world.get_job(job).queued == 1 + SCHEDULED_LIMIT


def test_triggers_for_an_executor_that_has_gone_do_not_block_one_for_another(world, monkeypatch):
    monkeypatch.setattr(queue, "LOOKAHEAD", 1)
    world.join(1, 2)
    job = world.job(overlap="allow")
    for _ in range(queue.SHORT + 1):
        world.trigger(job, address=address(2))
    world.leave(2), world.leave(1), world.join(1, boot="a", slots=1)
    world.step(1)
    [last] = world.trigger(job, address=address(1))
    assert [run.id for run in world.step(1)] == [last]
