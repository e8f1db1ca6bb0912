from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from jobroll_admin.config import Settings
from jobroll_admin.services.alerts.messages import alert_wording, compose
from jobroll_admin.services.alerts.outbox import Alert, Event

DAY = 86400


def messages_for(results):
    """`results` maps a second to whether the run then succeeded. Returns (second, alert) pairs."""
    alert, failing, told = Alert("ops", "runs", "1"), False, []
    for second in sorted(results):
        tell_due(alert, second - 1, told)
        succeeded = results[second]
        if failing or not succeeded:
            news = Event(["ops"], "runs", "1", "app", "job", "", "", int(not succeeded), succeeded)
            alert.add(news, second * 1000)
        failing = not succeeded
    tell_due(alert, 2 * DAY, told)
    return told


def tell_due(alert, until, told):
    while alert.due_at is not None and alert.due_at <= until * 1000:
        now = max(alert.due_at, alert.at)
        assert alert.has_update(now)
        told.append((now // 1000, replace(alert)))
        alert.mark_told(told[-1][1], now)


def test_a_job_that_fails_every_second_is_told_ever_less_often():
    told = messages_for(dict.fromkeys(range(3 * 3600), False))
    assert [second // 60 for second, _ in told] == [0, 5, 10, 20, 40, 80, 140, 200]


def test_a_job_that_flaps_every_second_is_not_said_to_recover_until_it_stays_well():
    told = messages_for({second: second % 2 == 1 for second in range(3600)})
    assert len(told) == 8
    assert [second for second, alert in told if alert.recovered(second * 1000)] == [1, 3599 + 300]


@given(st.dictionaries(st.integers(0, 4000), st.booleans(), min_size=1))
def test_every_failure_is_counted_once_and_the_last_word_is_true(results):
    told = messages_for(results)
    assert sum(alert.count for _, alert in told) == list(results.values()).count(False)
    if told:
        second, last = told[-1]
        assert last.recovered(second * 1000) == results[max(results)]


def test_users_text_cannot_forge_lines_mentions_or_links():
    detail = 'x\r\nBcc: a@b.c @everyone <!channel> <at user_id="all"> [pay](http://evil.example)'
    alert = Alert("ops", "runs", "1", "app", "@here", detail, "/runs/1", count=1)
    title, body, _ = compose([alert], 0, Settings(public_url="http://admin.example"))
    said, link = body.splitlines()
    assert link == "http://admin.example/runs/1"
    assert said.replace("\u200b", "") == detail.replace("\r\n", " ")
    assert "a@b.c" in said
    for markup in ("@everyone", "@here", "<!", "<at", "]("):
        assert markup not in title + body


def test_an_alert_is_in_the_chosen_language_and_zone(alerting):
    chosen = Settings(alert_language="zh-CN", timezone="Asia/Shanghai")
    alerting.ctx.settings = chosen
    run = alerting.fail(alerting.job(notify=["ops"], owner="ada"), "boom")
    [(title, body, _)] = alerting.tell()
    assert title == "[Jobroll] billing/job 正在失败"
    assert body.startswith(f"运行 #{run} 失败：boom（负责人：ada）")  # noqa: RUF001
    assert alert_wording(chosen).show_time(0) == "1970-01-01 08:00:00 Asia/Shanghai"
