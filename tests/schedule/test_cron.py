import json
from pathlib import Path

import pytest

from jobroll_admin.errors import Invalid
from tests.schedule.helpers import assert_due, ms, schedule, upcoming

CASES = [
    json.loads(line)
    for line in Path(__file__).with_name("cron-cases.jsonl").read_text().splitlines()
]


@pytest.mark.parametrize("case", [c for c in CASES if "next" in c], ids=lambda c: c["cron"])
def test_quartz_expressions_are_due_when_quartz_says(case):
    plan = schedule(case["cron"], case["zone"])
    assert upcoming(plan, case["after"], 5) == [ms(text) for text in case["next"]]


@pytest.mark.parametrize("cron", [c["cron"] for c in CASES if "invalid" in c])
def test_what_quartz_refuses_is_refused(cron):
    with pytest.raises(Invalid):
        schedule(cron)


@pytest.mark.parametrize(
    ("cron", "same"),
    [
        ("0 9 * * 0", "0 0 9 ? * SUN"),
        ("0 9 * * 7", "0 0 9 ? * 1"),
        ("0 9 * * 1", "0 0 9 ? * 2"),
        ("0 9 * * 5-7", "0 0 9 ? * FRI-SUN"),
        ("0 9 * * 0-7", "0 0 9 * * ?"),
        ("0 9 * * sat-sun", "0 0 9 ? * 7,1"),
        ("0 9 * * mon-fri/2", "0 0 9 ? * MON,WED,FRI"),
        ("0 9 * * 5L", "0 0 9 ? * 6L"),
        ("0 9 * * 7#2", "0 0 9 ? * SUN#2"),
        ("*/60 */24 * * *", "0 0 0 * * ?"),
        ("@hourly", "0 0 * * * ?"),
        (" @Daily\r\n", "0 0 0 * * ?"),
        ("@weekly", "0 0 0 ? * SUN"),
        ("@monthly", "0 0 0 1 * ?"),
        ("@yearly", "0 0 0 1 1 ?"),
        ("0 0 9 * * *", "0 0 9 * * ?"),
        ("0 0 9 15 * *", "0 0 9 15 * ?"),
        ("0 0 9 * * MON#2", "0 0 9 ? * 2#2"),
        ("0 0 9 ? * MON-FRI/2", "0 0 9 ? * MON-FRI"),
        ("0 0 9 ? January/3 Monday", "0 0 9 ? 1 2"),
        ("5/0 */0 9 * * ?", "5 * 9 * * ?"),
        ("0\u30000 9 \uff0a \uff0a \uff1f", "0 0 9 * * ?"),
    ],
)
def test_other_spellings_mean_the_same(cron, same):
    assert upcoming(schedule(cron), "2027-01-01", 70) == upcoming(schedule(same), "2027-01-01", 70)


def test_unix_fires_when_either_restricted_day_field_matches():
    assert_due(schedule("0 0 13 * FRI"), "2027-01-02", "2027-01-08", "2027-01-13", "2027-01-15")


def test_unix_needs_both_day_fields_when_one_starts_with_a_star():
    assert_due(schedule("0 0 */2 * FRI"), "2027-01-02", "2027-01-15", "2027-01-29", "2027-02-05")


def test_a_list_of_days_may_hold_last_and_nearest_workdays():
    assert_due(
        schedule("0 0 0 1W,15,L * ?"), "2027-04-30", "2027-05-03", "2027-05-15", "2027-05-31"
    )


def test_the_rarest_day_is_found_across_a_century():
    assert_due(schedule("0 0 0 ? 2 SUN#5"), "2088-03-01", "2128-02-29")


@pytest.mark.parametrize(
    ("cron", "cause"),
    [
        ("", "expected 5 fields"),
        ("0 0 0 * * ? 2030 1", "got 8"),
        ("@reboot", "use one of @hourly"),
        ("CRON_TZ=UTC */20 * * * *", 'give the zone as "timezone"'),
        ("TZ=Asia/Tokyo @daily", 'give the zone as "timezone"'),
        ("0 9 * * * Europe/Berlin", 'give the zone as "timezone"'),
        ("@every 1h", 'give "every" in seconds'),
        ("@daily backup.sh", "nothing may follow @daily"),
        ("0 24 * * *", 'hour must be 0-23; got "24"'),
        ("*/90 * * * *", 'give "every"'),
        ("*/0 * * * *", "must be 1-60"),
        ("0, 30 * * * *", "no spaces"),
        ("0 0 12 * ?", "Add the missing field"),
        ("0 0 9 * * 1-5", "1 is Monday in Spring and Sunday in Quartz"),
        ("0 0 9 ? * 0", r"1-7 \(1 is SUN\)"),
        ("0 0 9 1 * MON", r"write \? for one"),
        ("0 0 9 ? * 2L,6L", "single weekday"),
        ("0," * 600 + "0 * * * *", "at most 1,000 characters"),
    ],
)
def test_a_refusal_names_the_cause(cron, cause):
    with pytest.raises(Invalid, match=cause):
        schedule(cron)
