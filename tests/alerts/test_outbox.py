import pytest

from jobroll_admin.access.principal import SYSTEM, Principal
from jobroll_admin.maintenance.rescuer import Rescuer
from jobroll_admin.model.spec import parse_spec
from jobroll_admin.services.alerts import channels
from jobroll_admin.services.alerts.collector import collect
from jobroll_admin.services.alerts.notifier import BURST, LEASE_MS, Notifier
from jobroll_admin.services.jobs.editor import create_jobs
from tests.support.world import address

only_sqlite = pytest.mark.parametrize("database", ["sqlite"])


def test_a_failure_and_its_recovery_are_each_told_once_to_each_channel(alerting):
    alerting.channel("finance")
    job = alerting.job("invoice", notify=["ops", "finance"], owner="Li Na")
    run = alerting.fail(job)

    first, second = alerting.tell()
    assert sorted(alerting.recipients) == ["finance@example.com", "ops@example.com"]
    assert first == second
    assert first.title == "[Jobroll] billing/invoice is failing"
    assert first.body == (
        f"Run {run} failed: KeyError: 'CHF' (owner: Li Na)\nhttp://127.0.0.1:8080/runs/{run}"
    )
    assert alerting.tell(1) == []

    alerting.succeed(job)
    alerting.succeed(job)
    assert [m.title for m in alerting.tell()] == ["[Jobroll] billing/invoice has recovered"] * 2
    assert alerting.tell(86400) == []


def test_a_failure_that_a_retry_mends_is_not_told(alerting):
    alerting.fail(alerting.job(notify=["ops"], retries=1))
    assert alerting.tell() == []
    alerting.finish(*alerting.step(2))
    assert alerting.tell() == []


def test_a_trigger_that_waits_past_its_grace_is_told(alerting):
    alerting.leave()
    run = alerting.start(alerting.job(notify=["ops"]))
    alerting.step(61)
    [message] = alerting.tell()
    assert message.body.startswith(f"Run {run} is late. Waiting: the app billing has no executors.")


def test_a_missed_run_is_told(alerting):
    alerting.leave()
    alerting.job(notify=["ops"], every=3600, misfire="skip")
    alerting.step(3600), alerting.step(61)
    [message] = alerting.tell()
    assert "was missed: It waited 60 s" in message.body


def test_a_run_that_timed_out_is_told(alerting):
    run = alerting.start(alerting.job(notify=["ops"], timeout=60))
    alerting.step(63)
    alerting.deliver("stopped", alerting.run(run))
    [message] = alerting.tell()
    assert message.body.startswith(f"Run {run} timed out: Timed out after 60 s.\n")


def test_a_lost_run_is_told_and_so_is_its_late_success(alerting):
    alerting.join(boot="first")
    run = alerting.start(alerting.job(notify=["ops"]))
    alerting.join(boot="second")
    Rescuer(alerting.ctx, sender=None).rescue(alerting.ctx.mirror.current(), ask=False)
    [message] = alerting.tell()
    assert message.body.startswith(f"Run {run} was lost: {address(1)} restarted")

    alerting.finish(run)
    assert [m.title for m in alerting.tell()] == ["[Jobroll] billing/job has recovered"]


def test_a_first_message_counts_failures_without_citing_an_earlier_one(alerting):
    job = alerting.job(notify=["ops"])
    alerting.fail(job), alerting.fail(job)
    [message] = alerting.tell()
    assert "It went wrong 2 times.\n" in message.body


def test_repeats_wait_and_are_counted(alerting):
    job = alerting.job(notify=["ops"])
    alerting.fail(job)
    assert len(alerting.tell()) == 1
    last = [alerting.fail(job) for _ in range(3)][-1]
    assert alerting.tell(299) == []
    [reminder] = alerting.tell(1)
    assert "It went wrong 3 times since the last message" in reminder.body
    assert reminder.body.endswith(f"/runs/{last}")


def test_what_fails_while_a_message_is_in_flight_is_told_in_the_next(alerting):
    job = alerting.job(notify=["ops"])
    alerting.fail(job)
    collect(alerting.ctx)
    alerting.notifier.run_once()
    later = alerting.fail(job)
    assert alerting.tell() == []
    [message] = alerting.tell(300)
    assert (
        message.body == f"Run {later} failed: KeyError: 'CHF'\nhttp://127.0.0.1:8080/runs/{later}"
    )


@only_sqlite
def test_a_thousand_jobs_failing_together_make_one_short_message(alerting):
    common = {"app": "billing", "handler": "work", "every": 3600, "notify": ["ops"]}
    create_jobs(alerting.ctx, SYSTEM, [parse_spec(common | {"name": f"j{n}"}) for n in range(1000)])
    alerting.finish(*alerting.step(3600), outcome="failed", message="数据库连接失败" * 100)

    [message] = alerting.tell()
    assert message.title.startswith("[Jobroll] 1,000 in trouble: ")
    assert len(f"{message.title}\r\n{message.body}".encode()) <= 2048
    assert f"And {1000 - message.body.count('/runs/')} more" in message.body
    assert alerting.tell(3600) == []


@only_sqlite
def test_jobs_failing_one_after_another_share_messages_after_the_first_few(alerting):
    sent = []
    for number in range(10):
        alerting.fail(alerting.job(f"job-{number}", notify=["ops"]))
        sent += alerting.tell(1)
    assert len(sent) == BURST
    [rest] = alerting.tell(60)
    assert rest.body.count("/runs/") == 10 - BURST


def test_a_failing_channel_is_retried_ever_more_slowly_with_the_latest_news(alerting):
    job = alerting.job(notify=["ops"])
    alerting.fail(job)
    alerting.error = "It is down."
    assert [second for second in range(1, 17) if alerting.tell(1)] == [1, 3, 7, 15]
    assert channels.list_channels(alerting.ctx, SYSTEM).items[0].error == "It is down."
    assert channels.list_stuck(alerting.ctx, SYSTEM) == [channels.Stuck("ops", "billing", 1, False)]

    alerting.succeed(job)
    alerting.error = None
    [message] = alerting.tell(15)
    assert message.title.endswith("has recovered")
    assert "KeyError" in message.body
    assert channels.list_channels(alerting.ctx, SYSTEM).items[0].error is None
    assert channels.list_stuck(alerting.ctx, SYSTEM) == []


def test_a_new_url_gets_what_was_waiting_at_once(alerting):
    alerting.fail(alerting.job(notify=["ops"]))
    alerting.error = "It is down."
    alerting.tell()
    alerting.error = None
    [channel] = channels.list_channels(alerting.ctx, SYSTEM).items
    channels.set_channel_url(alerting.ctx, SYSTEM, channel.id, "new@example.com")
    alerting.tell()
    assert alerting.recipients == ["new@example.com"]


def test_another_node_takes_over_a_message_only_when_its_sender_has_died(alerting):
    alerting.fail(alerting.job(notify=["ops"]))
    collect(alerting.ctx)
    doomed = Notifier(alerting.ctx)
    doomed.run_once()
    assert doomed.busy

    assert alerting.tell(LEASE_MS / 1000 - 1) == []
    assert len(alerting.tell(1)) == 1
    assert alerting.tell(3600) == []


def test_alerts_for_an_unknown_channel_are_shown_and_wait_for_it(alerting, caplog):
    alerting.fail(alerting.job(notify=["opps", "typo"]))
    assert alerting.tell() == []
    assert "No alert channel is named opps" in caplog.text
    assert channels.list_stuck(alerting.ctx, Principal("x", grants={"other": "editor"})) == []

    channels.discard_alerts(alerting.ctx, SYSTEM, "typo")
    assert channels.list_stuck(alerting.ctx, SYSTEM) == [channels.Stuck("opps", "billing", 1, True)]
    alerting.channel("opps")
    assert len(alerting.tell()) == 1
    assert channels.list_stuck(alerting.ctx, SYSTEM) == []
