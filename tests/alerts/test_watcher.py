from sqlalchemy import select

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.db.tables.alerts import alerts
from jobroll_admin.services.jobs.editor import patch_job
from jobroll_admin.services.runs.actions import set_held


def test_a_job_is_overdue_once_and_recovers_only_by_succeeding(alerting):
    job = alerting.job("backup", notify=["ops"], expect_success_within=600)
    assert alerting.look() == alerting.look(500) == []
    alerting.succeed(job)
    assert alerting.look(600) == []
    assert alerting.look(1) == ["[Jobroll] billing/backup has not succeeded in time"]

    patch_job(alerting.ctx, SYSTEM, job, {"description": "An edit mends nothing."})
    assert alerting.look(1) == alerting.look(86400) == []
    alerting.succeed(job)
    assert alerting.look() == ["[Jobroll] billing/backup is no longer overdue"]
    assert alerting.look(1) == []


def test_a_paused_job_is_not_overdue_and_has_its_whole_period_when_resumed(alerting):
    job = alerting.job(notify=["ops"], expect_success_within=600, enabled=False)
    assert alerting.look() == alerting.look(86400) == []
    patch_job(alerting.ctx, SYSTEM, job, {"enabled": True})
    assert alerting.look() == alerting.look(600) == []
    assert len(alerting.look(1)) == 1
    patch_job(alerting.ctx, SYSTEM, job, {"enabled": False})
    assert alerting.look(1) == []


def test_a_backlog_alerts_once_when_a_due_call_has_waited_too_long(alerting):
    task = alerting.job("mail", task=True, notify=["ops"], expect_start_within=60)
    set_held(alerting.ctx, SYSTEM, task, True)
    alerting.trigger(task, delay=3_600_000)
    assert alerting.look() == alerting.look(3660) == []
    assert alerting.look(1) == ["[Jobroll] billing/mail has a backlog"]
    assert alerting.look(600) == []

    set_held(alerting.ctx, SYSTEM, task, False)
    assert len(alerting.step()) == 1
    assert alerting.look() == ["[Jobroll] billing/mail has worked off its backlog"]
    assert alerting.look(600) == []


def test_an_app_without_executors_is_told_once_to_each_channel_that_its_jobs_name(alerting):
    alerting.channel("finance")
    alerting.job("one", notify=["ops"])
    alerting.job("two", notify=["ops"])
    alerting.job("paused", notify=["finance"], enabled=False)
    assert alerting.look() == []
    alerting.leave()
    assert alerting.look() == alerting.look(89) == []
    assert alerting.look(1) == ["[Jobroll] billing has no executors"]
    assert alerting.recipients == ["ops@example.com"]

    alerting.job("new", notify=["finance"])
    alerting.look(600)
    assert alerting.recipients == ["finance@example.com"]
    alerting.join(2)
    assert alerting.look() == ["[Jobroll] billing has executors again"] * 2
    assert alerting.look(600) == []


def test_a_rolling_restart_is_not_told(alerting):
    alerting.job(notify=["ops"])
    for number in (1, 2, 3):
        alerting.leave(number)
        assert alerting.look() == alerting.look(60) == []
        alerting.join(number + 1)
        assert alerting.look() == []


def test_nothing_is_raised_during_the_registrys_grace(alerting):
    alerting.job(notify=["ops"], expect_success_within=60)
    alerting.leave()
    alerting.look()
    assert alerting.look(3600, after_outage=True) == alerting.look(89) == []
    assert alerting.look(1) == ["[Jobroll] 2 in trouble: billing has no executors"]


def test_quiet_trouble_is_forgotten_but_not_what_is_still_undelivered(alerting):
    alerting.fail(alerting.job(notify=["ops", "missing"]))
    alerting.look()
    alerting.look(86400)
    with alerting.ctx.db.read() as conn:
        assert conn.scalars(select(alerts.c.channel)).all() == ["missing"]
