from sqlalchemy import select

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.db.tables.alerts import alerts
from jobroll_admin.services.jobs.editor import patch_job


def test_a_job_is_overdue_once_and_recovers_only_by_succeeding(desk):
    job = desk.job("backup", notify=["ops"], expect_success_within=600)
    assert desk.look() == desk.look(500) == []
    desk.succeed(job)
    assert desk.look(600) == []
    assert desk.look(1) == ["[Jobroll] billing/backup has not succeeded in time"]

    patch_job(desk.ctx, SYSTEM, job, {"description": "An edit mends nothing."})
    assert desk.look(1) == desk.look(86400) == []
    desk.succeed(job)
    assert desk.look() == ["[Jobroll] billing/backup is no longer overdue"]
    assert desk.look(1) == []


def test_a_paused_job_is_not_overdue_and_has_its_whole_period_when_resumed(desk):
    job = desk.job(notify=["ops"], expect_success_within=600, enabled=False)
    assert desk.look() == desk.look(86400) == []
    patch_job(desk.ctx, SYSTEM, job, {"enabled": True})
    assert desk.look() == desk.look(600) == []
    assert len(desk.look(1)) == 1
    patch_job(desk.ctx, SYSTEM, job, {"enabled": False})
    assert desk.look(1) == []


def test_an_app_without_executors_is_told_once_to_each_channel_that_its_jobs_name(desk):
    desk.channel("finance")
    desk.job("one", notify=["ops"])
    desk.job("two", notify=["ops"])
    desk.job("paused", notify=["finance"], enabled=False)
    assert desk.look() == []
    desk.leave()
    assert desk.look() == desk.look(89) == []
    assert desk.look(1) == ["[Jobroll] billing has no executors"]
    assert desk.recipients == ["ops@example.com"]

    desk.job("new", notify=["finance"])
    desk.look(600)
    assert desk.recipients == ["finance@example.com"]
    desk.join(2)
    assert desk.look() == ["[Jobroll] billing has executors again"] * 2
    assert desk.look(600) == []


def test_a_rolling_restart_is_not_told(desk):
    desk.job(notify=["ops"])
    for number in (1, 2, 3):
        desk.leave(number)
        assert desk.look() == desk.look(60) == []
        desk.join(number + 1)
        assert desk.look() == []


def test_nothing_is_raised_during_the_registrys_grace(desk):
    desk.job(notify=["ops"], expect_success_within=60)
    desk.leave()
    desk.look()
    assert desk.look(3600, after_outage=True) == desk.look(89) == []
    assert desk.look(1) == ["[Jobroll] 2 in trouble: billing has no executors"]


def test_quiet_trouble_is_forgotten_but_not_what_is_still_undelivered(desk):
    desk.fail(desk.job(notify=["ops", "missing"]))
    desk.look()
    desk.look(86400)
    with desk.ctx.db.read() as conn:
        assert conn.scalars(select(alerts.c.channel)).all() == ["missing"]
