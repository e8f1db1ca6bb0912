from datetime import date, datetime

import pytest

from jobroll_admin.errors import Invalid
from jobroll_admin.model.spec import parse_spec
from jobroll_admin.model.zones import find_zone
from tests.schedule.helpers import FOR_EVER, assert_due, moment, ms, schedule, upcoming


def test_a_job_may_have_no_schedule():
    assert schedule() is None


def test_every_counts_from_the_epoch_or_from_the_start():
    assert_due(schedule(every=90), "1970-01-02", "1970-01-02T00:01:30", "1970-01-02T00:03")
    anchored = schedule(every=90, starts_at=moment("2027-01-01T00:00:07"))
    assert_due(anchored, "2020-01-01", "2027-01-01T00:00:07", "2027-01-01T00:01:37")


def test_at_is_due_once():
    plan = schedule(at=moment("2027-05-01T10:00:00.250+08:00"))
    assert upcoming(plan, "2027-01-01", 5) == [ms("2027-05-01T02:00:00.250")]
    assert plan.tally(0, FOR_EVER, 5) == (1, [ms("2027-05-01T02:00:00.250")])


def test_both_ends_are_inclusive():
    plan = schedule("@daily", starts_at=moment("2027-01-05"), ends_at=moment("2027-01-06"))
    assert upcoming(plan, "2027-01-01", 5) == [ms("2027-01-05"), ms("2027-01-06")]


def test_excluded_dates_are_in_the_zone_of_the_job():
    dates = [date(2027, 1, 3), date.max, date(2027, 1, 2), date.min, date(2027, 1, 2)]
    plan = schedule("0 0,23 * * *", "Asia/Shanghai", exclude_dates=dates)
    assert_due(plan, "2027-01-01", "2027-01-01T23:00+08:00", "2027-01-04T00:00+08:00")


@pytest.mark.parametrize("cron", ["* * * * * ?", "0 0 1 1 *"])
def test_the_ends_of_time_do_not_overflow(cron):
    plan = schedule(cron, "Pacific/Kiritimati")
    assert plan.next_after(-FOR_EVER) >= 0
    assert plan.next_after(ms("9998-12-31T23:59:59")) in (None, ms("9999-01-01"))
    assert plan.next_after(FOR_EVER) is None


def test_ten_years_of_seconds_are_tallied_without_visiting_them():
    start, end = ms("2020-01-01"), ms("2030-01-01")
    tally = schedule("* * * * * ?", "Europe/Berlin").tally(start, end, 2)
    assert tally == ((end - start) // 1000 + 1, [end - 1000, end])


@pytest.mark.parametrize(
    ("one", "other", "meet"),
    [
        (schedule("0 2 * * *"), schedule("0 10 * * *", "Asia/Shanghai"), True),
        (schedule("0 2 * * *"), schedule("0 3 * * *"), False),
        (schedule("0 8 * * *"), schedule("0 9 * * *", "Europe/London"), True),
        (schedule("0 0 29 2 *"), schedule("0 0 * * MON"), True),
        (schedule("0 0 * * MON"), schedule("0 0 * * TUE"), False),
        (schedule("0/2 * * * * ?"), schedule("1/2 * * * * ?"), False),
        (schedule(every=7), schedule("@daily"), True),
        (schedule(every=60), schedule(every=120, starts_at=moment("2027-01-01T00:00:30")), False),
        (schedule(every=1), schedule("0 0 30 2 *"), False),
        (schedule(every=1), schedule(at=moment("2020-01-01")), False),
    ],
)
def test_schedules_meet_only_if_they_share_a_due_time(one, other, meet):
    now = ms("2027-01-01")
    assert one.can_meet(other, now) is other.can_meet(one, now) is meet


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"cron": "@daily", "every": 5}, "got cron and every"),
        ({"every": 0}, "every must be greater than or equal to 1"),
        ({"at": datetime.fromisoformat("2027-01-01")}, "at must have timezone"),
        ({"starts_at": moment("2027-02-01"), "ends_at": moment("2027-01-01")}, "not be before"),
        ({"after": ["/" * 100_000]}, "at most 511"),
        ({"timezone": "Europe/Berln"}, 'did you mean "Europe/Berlin"'),
        ({"timezone": "shanghai"}, 'did you mean "Asia/Shanghai"'),
        ({"timezone": "GMT+8"}, "use one like"),
        ({"timezone": "../etc/passwd"}, "not an IANA name"),
    ],
)
def test_a_refusal_names_the_cause(given, cause):
    with pytest.raises(Invalid, match=cause):
        parse_spec({"app": "billing", "name": "job", "handler": "work"} | given)


@pytest.mark.parametrize("typed", ["America/New_York", " america/NEW_YORK\n", "America/New York"])
def test_a_zone_is_found_as_people_type_it(typed):
    assert find_zone(typed).key == "America/New_York"
