"""Results, retries, timeouts, kills, and sends whose fate is in doubt."""

import pytest
from sqlalchemy import select

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.db.tables.runs import run_counts
from jobroll_admin.errors import Conflict
from jobroll_admin.runs.logs import load_log
from jobroll_admin.services.apps import set_app_token
from jobroll_admin.services.jobs.editor import delete_jobs
from jobroll_admin.services.runs import actions, backfills, redo
from jobroll_admin.services.runs.queries import result_of
from jobroll_executor.wire import LOG_HEAD, LogChunk, Report, Result
from tests.support.world import APP, World, address, millis


def test_the_first_result_wins_and_may_overtake_the_acknowledgement(world):
    world.join()
    world.trigger(world.job())
    [run] = world.step(answer=None)
    world.report(Report([Result(run.id, "succeeded", "first"), Result(run.id, "failed", "second")]))
    world.deliver("accepted", run)
    world.finish(run, outcome="failed")
    assert (world.run(run).state, world.run(run).text) == ("succeeded", "first")


def test_retries_back_off_and_then_the_job_is_failing_until_it_succeeds(world):
    world.join()
    job = world.job(retries=2, retry_delay=10, retry_backoff=3)
    world.finish(world.start(job, params="p"), outcome="failed")
    for delay, outcome in ((10, "timed_out"), (30, "failed")):
        assert (world.step(delay - 0.1), world.get_job(job).failing_run) == ([], None)
        world.finish(*world.step(0.1), outcome=outcome)
    assert world.step(1000) == []
    assert [(r.attempt, r.fire.params) for r in world.runs(job)] == [(1, "p"), (2, "p"), (3, "p")]
    assert world.get_job(job).failing_run == world.runs(job)[-1].id
    world.finish(world.start(job))
    assert world.get_job(job).failing_run is None


def test_a_handler_steers_its_retries(world):
    world.join()
    job = world.job(retries=5)
    world.finish(world.start(job), outcome="failed", retry_after=500)
    assert world.step(499) == []
    world.finish(*world.step(1), outcome="failed", retry=False)
    assert world.states(job) == ["failed", "failed"]


def test_a_monthly_job_retried_in_the_next_month_keeps_its_own_date(ctx):
    world = World(ctx, "2030-01-31T23:58:59Z")
    world.join()
    world.job(cron="0 59 23 L * ?", retries=1, retry_delay=3600)
    world.finish(*world.step(1), outcome="failed")
    world.step(3600)
    assert world.sender.requests[-1].assignment().scheduled_at == millis("2030-01-31T23:59Z")


def test_a_timeout_of_zero_never_times_out(world):
    world.join()
    run = world.start(world.job(timeout=0))
    world.step(400 * 86400)
    assert (world.run(run).state, world.asked_to_stop) == ("running", [])


def test_the_admin_backs_up_a_timeout_and_the_run_keeps_its_slot_until_it_stops(world):
    world.join()
    job = world.job(timeout=60, retries=1)
    run = world.start(job)
    world.step(62)
    assert world.asked_to_stop == []
    world.step(1), world.step(2)
    assert (world.asked_to_stop, world.states(job)) == ([run, run], ["running"])
    world.deliver("stopped", world.run(run))
    assert world.states(job) == ["timed_out", "queued"]
    assert world.run(run).text == "Timed out after 60 s."


def test_a_killed_run_is_not_retried_even_if_it_is_reported_failed_or_lost(world):
    world.join()
    job = world.job(retries=3, overlap="allow")
    reported, vanished = world.start(job), world.start(job)
    for run in (reported, vanished):
        assert actions.kill(world.ctx, SYSTEM, run).stopping == "killed"
    world.finish(reported, outcome="failed")
    world.lose(vanished)
    assert world.states(job) == ["killed", "lost"]


def test_killing_a_waiting_run_ends_it_and_a_finished_one_changes_nothing(world):
    world.join()
    job = world.job()
    done, waiting = world.start(job), world.start(job)
    assert actions.kill(world.ctx, SYSTEM, waiting).state == "killed"
    world.finish(done)
    before = world.run(done)
    assert actions.kill(world.ctx, SYSTEM, done) == before == world.run(done)
    assert world.step(5) == world.asked_to_stop == []


def test_two_jobs_on_one_handler_keep_their_own_params_results_and_kills(world):
    world.join(boot="a")
    a, b = (world.start(world.job(name, params=name)) for name in "ab")
    actions.kill(world.ctx, SYSTEM, a)
    world.step()
    world.finish(b, message="b's")
    assert [each.assignment().params for each in world.sender.requests[:2]] == ["a", "b"]
    assert (world.asked_to_stop, world.run(a).state, world.run(b).text) == ([a], "running", "b's")


def test_a_late_success_replaces_lost_and_cancels_the_retry(world):
    world.join()
    job = world.job(retries=1)
    run = world.start(job)
    world.lose(run)
    world.finish(run)
    assert (world.step(60), world.states(job)) == ([], ["succeeded", "skipped"])
    with world.ctx.db.read() as conn:
        counts = dict(conn.execute(select(run_counts.c.state, run_counts.c.count)).all())
    assert counts == {"lost": 0, "succeeded": 1, "skipped": 1}


def test_a_late_failure_replaces_lost_and_starts_no_second_retry(world):
    world.join()
    job = world.job(retries=3)
    run = world.start(job)
    world.lose(run)
    world.finish(run, outcome="failed")
    assert world.states(job) == ["failed", "queued"]


def test_a_run_in_doubt_is_never_sent_again_to_an_xxl_job_executor(world):
    world.join(1, 2)
    world.trigger(world.job())
    [run] = world.step(answer=None)
    assert world.step(10) == world.step(10) == []
    assert (world.run(run).state, world.run(run).unconfirmed) == ("running", True)


def test_a_run_in_doubt_is_resent_to_the_same_worker_until_it_answers(world):
    world.join(1, 2, boot="a")
    world.trigger(world.job())
    [run] = world.step(answer="unanswered")
    [again] = world.step(1, answer="not_sent")
    assert (again.address, again.claim, world.run(run).state) == (run.address, run.claim, "running")
    assert len(world.step(1)) == 1
    assert world.step(10) == []


def test_an_answer_about_an_earlier_routing_is_ignored(world):
    world.join(1, 2, boot="a")
    world.trigger(world.job())
    [first] = world.step(answer="declined")
    world.step(answer=None)
    world.deliver("not_sent", first)
    world.finish(first, outcome="returned", claim=first.claim)
    assert world.run(first).state == "sending"


def test_a_rerun_repeats_the_time_params_and_shard(world):
    world.join()
    world.trigger(world.job(shards=2), params="p", scheduled_at=1000)
    _, second = world.step()
    with pytest.raises(Conflict, match="has not ended"):
        redo.rerun(world.ctx, SYSTEM, second.id)
    world.finish(second, outcome="failed")
    for attempt in (2, 3):
        redo.rerun(world.ctx, SYSTEM, second.id)
        [run] = world.step(5)
        assert (run.attempt, run.shard, run.fire.params, run.scheduled_at) == (
            attempt,
            1,
            "p",
            1000,
        )
        world.finish(run)


def test_a_repeated_idempotency_key_returns_the_same_runs(world):
    job, other = world.job(shards=2), world.job("other")
    first = world.trigger(job, idempotency_key="k")
    assert world.trigger(job, idempotency_key="k") == first
    world.trigger(job, idempotency_key="K"), world.trigger(other, idempotency_key="k")
    assert len(world.runs()) == 5


def test_a_backfill_counts_first_then_runs_past_due_times_in_order_and_can_be_repeated(world):
    world.join()
    job = world.job(cron="0 0 * * *", overlap="skip")
    days = [millis(f"2030-03-0{day}T00:00Z") for day in (2, 3, 4)]
    span = days[0], millis("2031-01-01T00:00Z")
    assert backfills.backfill(world.ctx, SYSTEM, job, *span, dry_run=True).count == 3
    assert world.runs() == []
    for _ in range(2):
        backfills.backfill(world.ctx, SYSTEM, job, *span)
    while sent := world.step():
        world.finish(*sent)
    assert [(r.scheduled_at, r.state) for r in world.runs()] == [(d, "succeeded") for d in days * 2]


def test_an_apps_own_token_reaches_only_its_own_runs(world):
    world.join(), world.join(app="other")
    ours, theirs = world.start(world.job()), world.start(world.job(app="other"))
    set_app_token(world.ctx, SYSTEM, APP, "own")
    world.report(Report([Result(ours, "failed"), Result(theirs, "failed")]), token="own")
    assert world.states() == ["failed", "running"]


def test_log_chunks_may_repeat_and_are_followed_by_offset(world):
    world.join()
    run = world.start(world.job())
    for chunks in ([(0, "ab"), (2, "c\0")], [(2, "c\0"), (LOG_HEAD, "old")], [(LOG_HEAD, "end")]):
        world.report(Report(logs=[LogChunk(run, *chunk) for chunk in chunks]))
    with world.ctx.db.read() as conn:
        whole, rest = load_log(conn, run), load_log(conn, run, 1)
    assert (whole.head, whole.tail, whole.offset, rest.head) == ("abc\ufffd", "end", 4, "bc\ufffd")


def test_a_result_meant_for_a_database_since_replaced_is_dropped(world):
    world.join(boot="a")
    run = world.run(world.start(world.job()))
    world.finish(run, outcome="failed", claim=run.created_at - 1)
    world.finish(run, claim=run.claim)
    assert world.states() == ["succeeded"]


def test_a_shard_cannot_be_rerun_while_a_rerun_of_its_whole_broadcast_waits(world):
    job = world.job(route="broadcast", grace=0)
    whole = world.start(job)
    actions.kill(world.ctx, SYSTEM, whole)
    world.join(1, 2)
    redo.rerun(world.ctx, SYSTEM, whole)
    shards = world.step()
    world.finish(*shards)
    world.leave(1), world.leave(2)
    assert len(redo.rerun(world.ctx, SYSTEM, whole)) == 2
    with pytest.raises(Conflict, match="has not ended"):
        redo.rerun(world.ctx, SYSTEM, shards[1].id)


def test_a_run_that_comes_back_unsent_after_its_job_was_deleted_is_skipped(world):
    world.join()
    job = world.job()
    world.trigger(job)
    [run] = world.step(answer=None)
    delete_jobs(world.ctx, SYSTEM, [job])
    world.deliver("not_sent", run)
    assert (world.step(), world.run(run).state) == ([], "skipped")


def test_a_scheduled_run_that_comes_back_after_a_pause_is_skipped_and_a_trigger_is_not(world):
    world.join(boot="a")
    job = world.job(every=10, overlap="allow")
    world.trigger(job)
    claimed = world.step(10, answer=None)
    world.patch(job, enabled=False)
    world.deliver("declined", *claimed)
    world.step()
    assert world.states(job) == ["running", "skipped"]


def test_a_rerun_goes_to_a_live_executor_if_the_chosen_one_has_gone(world):
    world.join(1)
    run = world.start(world.job(), address=address(1))
    world.finish(run, outcome="failed")
    world.leave(1), world.join(2), world.rerun(run)
    assert [run.address for run in world.step()] == [address(2)]


def test_a_log_meant_for_a_database_since_replaced_is_dropped(world):
    world.join(boot="a")
    run = world.run(world.start(world.job()))
    world.report(Report(logs=[LogChunk(run.id, 0, "another run's", run.created_at - 1)]))
    with world.ctx.db.read() as conn:
        assert load_log(conn, run.id).head == ""


@pytest.mark.parametrize(("value", "kept"), [('{"a": [1]}', True), ('{"a": [1', False)])
def test_a_result_is_kept_if_it_is_whole_json(world, value, kept):
    world.join(boot="a")
    run = world.start(world.job())
    world.finish(run, value=value)
    assert result_of(world.ctx, world.run(run)) == (value if kept else None)
