from itertools import pairwise

import pytest

from tests.schedule.helpers import assert_due, schedule, upcoming

# In 2027 its clocks skip 02:00-03:00 on 14 March, and repeat 01:00-02:00 on 7 November.
NEW_YORK = "America/New_York"


def test_a_morning_job_keeps_its_local_time_across_both_changes():
    plan = schedule("30 9 * * *", NEW_YORK)
    assert_due(plan, "2027-03-13", "2027-03-13T09:30-05:00", "2027-03-14T09:30-04:00")
    assert_due(plan, "2027-11-06", "2027-11-06T09:30-04:00", "2027-11-07T09:30-05:00")


def test_a_skipped_time_fires_once_shifted_by_the_gap():
    plan = schedule("30 2 * * *", NEW_YORK)
    assert_due(plan, "2027-03-14", "2027-03-14T03:30-04:00", "2027-03-15T02:30-04:00")
    assert_due(plan, "2027-03-14T03:10-04:00", "2027-03-14T03:30-04:00")


def test_a_half_hour_gap_shifts_by_half_an_hour():
    plan = schedule("15 2 * * *", "Australia/Lord_Howe")
    assert_due(plan, "2027-10-02", "2027-10-03T02:45+11:00", "2027-10-04T02:15+11:00")


def test_a_shifted_time_that_lands_on_another_fires_once():
    plan = schedule("30 2,3 * * *", NEW_YORK)
    assert_due(plan, "2027-03-14", "2027-03-14T03:30-04:00", "2027-03-15T02:30-04:00")


def test_a_repeated_time_fires_only_the_first_time():
    plan = schedule("30 1 * * *", NEW_YORK)
    assert_due(plan, "2027-11-07", "2027-11-07T01:30-04:00", "2027-11-08T01:30-05:00")
    assert_due(plan, "2027-11-07T01:10-05:00", "2027-11-08T01:30-05:00")


@pytest.mark.parametrize("day", ["2027-03-14", "2027-11-07"])
@pytest.mark.parametrize(("cron", "minutes"), [("30 * * * *", 60), ("0 0/15 0-23 * * ?", 15)])
def test_an_hourly_schedule_stays_steady(day, cron, minutes):
    times = upcoming(schedule(cron, NEW_YORK), day, 60)
    assert {later - earlier for earlier, later in pairwise(times)} == {minutes * 60_000}


def test_an_hourly_schedule_sees_its_last_hour_repeated_at_midnight():
    plan = schedule("30 * * * SAT", "America/Santiago")
    assert_due(plan, "2024-04-06T23:45-03:00", "2024-04-06T23:30-04:00", "2024-04-13T00:30-04:00")
