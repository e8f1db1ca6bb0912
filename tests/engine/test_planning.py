from concurrent.futures import ThreadPoolExecutor

import pytest

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.dispatch import fair_queue
from jobroll_admin.errors import Invalid
from jobroll_admin.services.jobs.editor import delete_jobs, patch_job, set_enabled
from jobroll_admin.times import time_text
from tests.support.world import World, millis


def test_each_due_time_fires_once_at_its_time(world):
    world.join()
    job = world.job(cron="*/10 * * * * ?")
    assert world.step(9.4) == []
    [run] = world.step(0.1)
    assert (run.scheduled_at, run.triggered_by) == (millis("2030-03-04T05:00:10Z"), "schedule")
    assert world.step(1) == []
    world.finish(run, message="ok")
    assert [(r.state, r.text, r.attempt) for r in world.runs(job)] == [("succeeded", "ok", 1)]


def test_several_nodes_share_the_fires_and_double_none(make_ctx, database_url):
    worlds = [World(make_ctx(database_url=database_url)) for _ in range(3)]
    worlds[0].join()
    for number in range(30):
        worlds[0].job(f"job-{number}", every=1, overlap="allow")
    with ThreadPoolExecutor() as pool:
        for _ in range(5):
            list(pool.map(lambda world: world.step(1), worlds))
    sent = [
        (each.run.job_id, each.run.scheduled_at)
        for world in worlds
        for each in world.sender.requests
    ]
    assert len(sent) == len(set(sent)) == len(worlds[0].runs()) == 150


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2030-03-09T00:00Z", ["2030-03-09 14:30:00 UTC", "2030-03-10 13:30:00 UTC"]),
        ("2030-11-02T00:00Z", ["2030-11-02 13:30:00 UTC", "2030-11-03 14:30:00 UTC"]),
    ],
)
def test_half_past_nine_in_new_york_holds_across_both_clock_changes(ctx, start, expected):
    world = World(ctx, start)
    world.join()
    job = world.job(cron="30 9 * * *", timezone="america/new_york")
    for _ in expected:
        world.time = world.get_job(job).next_at
        world.finish(*world.step())
    assert [time_text(run.scheduled_at) for run in world.runs(job)] == expected


@pytest.mark.parametrize(("misfire", "caught_up"), [("skip", 0), ("once", 1), ("all", 100)])
def test_a_long_outage_is_one_record_with_a_count_and_the_newest_catch_up(
    world, misfire, caught_up
):
    world.join()
    job = world.job(every=3600, misfire=misfire)
    world.step(3600 * 500 + 1800)
    missed, *rest = world.runs(job)
    assert (missed.state, missed.count) == ("missed", 500 - caught_up)
    assert f"{500 - caught_up} due times from 2030-03-04 06:00:00 UTC" in missed.text
    newest = millis("2030-03-04T05:00Z") + 500 * 3_600_000
    assert [r.scheduled_at for r in rest] == [newest - n * 3_600_000 for n in range(caught_up)][
        ::-1
    ]
    assert [r.state for r in rest] == (["running"] + ["queued"] * 99)[:caught_up]


def test_a_fire_within_its_grace_is_only_late(world):
    world.join()
    job = world.job(every=3600, misfire="skip", grace=120)
    [run] = world.step(3600 + 100)
    assert (run.triggered_by, world.states(job)) == ("schedule", ["running"])


@pytest.mark.parametrize(
    ("misfire", "states"),
    [
        ("skip", ["missed", "missed", "missed"]),
        ("once", ["missed", "missed", "queued"]),
        ("all", ["queued", "queued", "queued"]),
    ],
)
def test_with_no_executor_a_fire_waits_out_its_grace_and_then_misfire_decides(
    world, misfire, states
):
    job = world.job(every=100, grace=30, misfire=misfire)
    for _ in range(3):
        world.step(100)
        assert world.runs(job)[-1].text == "Waiting: the app billing has no executors."
    world.step(31)
    assert world.states(job) == states
    world.join()
    assert len(world.step()) == ("queued" in states)
    assert world.get_job(job).starved_at is None


def test_a_long_queue_is_not_missed_for_a_short_gap_in_executors(world):
    world.join()
    job = world.job()
    first, second = world.start(job), world.start(job)
    world.step(3600)
    world.leave()
    world.finish(first)
    world.step(1)
    world.join(2)
    assert [run.id for run in world.step()] == [second]


def test_jitter_delays_every_fire_alike_and_leaves_its_scheduled_time(world):
    world.join()
    job = world.job(every=1000, jitter=600, overlap="allow")
    sent = [run for _ in range(60) for run in world.step(50)]
    assert {run.scheduled_at % 1_000_000 for run in sent} == {0}
    [delay] = {run.due_at - run.scheduled_at for run in world.runs(job)}
    assert 0 < delay < 600_000
    assert all(run.started_at >= run.due_at for run in sent)


@pytest.mark.parametrize(
    ("edit", "state"), [({"timezone": "Asia/Tokyo"}, "running"), ({"enabled": False}, "skipped")]
)
def test_an_edit_does_not_lose_a_due_time_that_is_waiting_out_its_jitter(world, edit, state):
    world.join()
    job = world.job(every=3600, jitter=600)
    world.step(3600)
    patch_job(world.ctx, SYSTEM, job, edit)
    assert world.step() == []
    world.step(600)
    assert world.states(job) == [state]


def test_the_calendar_bounds_the_due_times(world):
    world.join()
    bounds = {"starts_at": "2030-03-06T00:00Z", "ends_at": "2030-03-08T00:00Z"}
    job = world.job(cron="0 0 * * *", exclude_dates=["2030-03-07"], grace=86400, **bounds)
    for _ in range(6):
        world.finish(*world.step(86400))
    assert [time_text(run.scheduled_at)[:10] for run in world.runs(job)] == [
        "2030-03-06",
        "2030-03-08",
    ]
    assert world.get_job(job).next_at is None


def test_a_one_off_fires_once_even_if_its_time_has_just_passed(world):
    world.join()
    job = world.job(at="2030-03-04T04:59:59Z")
    world.finish(*world.step())
    for enabled in (False, True):
        set_enabled(world.ctx, SYSTEM, [job], enabled)
    world.step(100)
    assert world.states(job) == ["succeeded"]
    with pytest.raises(Invalid, match="after the job's last due time"):
        patch_job(world.ctx, SYSTEM, job, {"at": "2030-03-04T04:00Z"})


def test_resuming_never_catches_up(world):
    world.join()
    job = world.job(every=10, misfire="all")
    set_enabled(world.ctx, SYSTEM, [job], False)
    world.step(1000)
    set_enabled(world.ctx, SYSTEM, [job], True)
    assert (world.step(), world.runs(job)) == ([], [])
    assert len(world.step(10)) == 1


@pytest.mark.parametrize(
    ("change", "state", "why"),
    [
        (lambda ctx, job: set_enabled(ctx, SYSTEM, [job], False), "skipped", "paused"),
        (lambda ctx, job: delete_jobs(ctx, SYSTEM, [job]), "skipped", "deleted"),
        (lambda ctx, job: patch_job(ctx, SYSTEM, job, {"cron": "0 0 1 1 *"}), "running", ""),
    ],
)
def test_a_due_time_that_an_edit_overtakes_is_still_on_record(world, change, state, why):
    world.join()
    job = world.job(every=10)
    world.time += 10_000
    change(world.ctx, job)
    world.step(20)
    [run] = world.runs(job)
    assert run.state == state
    assert why in run.text


def test_a_clock_set_back_does_not_repeat_a_due_time(world):
    world.join()
    job = world.job(every=10, overlap="allow")
    world.step(10)
    world.time -= 300_000
    for enabled in (False, True):
        set_enabled(world.ctx, SYSTEM, [job], enabled)
    world.step(310)
    assert [run.scheduled_at % 60_000 for run in world.runs(job)] == [10_000, 20_000]


def test_a_job_that_cannot_be_dispatched_holds_up_no_other(world, monkeypatch, caplog):
    world.join()
    jobs = [world.job(f"job-{number}", every=10) for number in range(5)]
    plan = fair_queue.plan
    monkeypatch.setattr(
        fair_queue, "plan", lambda work, job: plan(work, job) if job.id != jobs[2] else 1 / 0
    )
    assert {run.job_id for run in world.step(10)} == set(jobs) - {jobs[2]}
    assert f"Job {jobs[2]} cannot be dispatched" in caplog.text
