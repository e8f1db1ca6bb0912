from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice

from cronsim import CronSim
from hypothesis import given, settings
from hypothesis import strategies as st

from jobroll_admin.errors import Invalid
from jobroll_executor.zones import load_zone
from tests.schedule.helpers import FOR_EVER, moment, ms, schedule, upcoming

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

HOUR = 3_600_000
CLOCK_CHANGES = [
    ("UTC", "2028-01-01"),
    ("America/New_York", "2027-03-14T07:00"),
    ("America/New_York", "2027-11-07T06:00"),
    ("Australia/Lord_Howe", "2027-10-02T15:30"),
    ("Australia/Lord_Howe", "2027-04-03T15:00"),
    ("America/Santiago", "2024-04-07T03:00"),
    ("America/Santiago", "2024-09-08T04:00"),
    ("Pacific/Apia", "2011-12-30T10:00"),
]


def field(low, high):
    value = st.integers(low, high)
    span = st.lists(value, min_size=2, max_size=2, unique=True).map(sorted)
    span = span.map(lambda ends: f"{ends[0]}-{ends[1]}")
    stepped = st.builds("{}/{}".format, st.just("*") | span, st.integers(1, high))
    items = st.lists(value.map(str) | span, min_size=1, max_size=3).map(",".join)
    return st.just("*") | stepped | items


def expression(*fields):
    return st.tuples(*fields).map(" ".join)


unix = expression(field(0, 59), field(0, 23), field(1, 28), field(1, 12), field(0, 7))
hours = st.sampled_from(["2", "1-3", "23-2", "0-22"]) | field(0, 23)
days = st.sampled_from(["* * ?", "? * SUN", "? * SAT", "L,1W * ?"])
quartz = expression(st.sampled_from(["0", "59", "10/25"]), field(0, 59), hours, days)


@st.composite
def near_a_clock_change(draw):
    """A schedule of any kind, and a range in which its zone changes its clocks."""
    zone, change = draw(st.sampled_from(CLOCK_CHANGES))
    nearby = st.integers(-2 * HOUR, 2 * HOUR) | st.integers(-30 * HOUR, 30 * HOUR)
    start, end = sorted(ms(change) + draw(nearby) for _ in range(2))
    kind = draw(st.fixed_dictionaries({"cron": quartz}) | st.just({"every": 97}))
    around = st.integers(-1, 1).map(lambda n: moment(change) + timedelta(days=n))
    excluded = [day.date() for day in draw(st.lists(around, max_size=2))]
    plan = schedule(
        timezone=zone, starts_at=draw(st.none() | around), exclude_dates=excluded, **kind
    )
    return plan, start, end


@seeded
@given(near_a_clock_change())
def test_the_next_time_moves_forward_and_skips_nothing(case):
    plan, start, _ = case
    due = plan.next_after(start)
    assert due > start
    assert plan.next_after((start + due) // 2) == plan.next_after(due - 1) == due
    assert plan.next_after(due) > due


@seeded
@given(near_a_clock_change(), st.integers(0, 120))
def test_tally_agrees_with_between(case, keep):
    plan, start, end = case
    times = list(plan.between(start, end))
    assert plan.tally(start, end, keep) == (len(times), times[-keep:] if keep else [])


@seeded
@given(st.sampled_from(CLOCK_CHANGES), st.sets(st.integers(0, 23), min_size=1, max_size=23))
def test_fixed_times_fall_where_zoneinfo_puts_their_first_reading(change, hours):
    zone, day = load_zone(change[0]), moment(change[1])
    plan = schedule(f"10,40 {','.join(map(str, hours))} * * *", zone.key)
    readings = [
        (day + timedelta(days=n)).replace(hour=hour, minute=minute, tzinfo=zone)
        for n in range(-4, 5)
        for hour in hours
        for minute in (10, 40)
    ]
    start, end = ms(change[1]) - 48 * HOUR, ms(change[1]) + 48 * HOUR
    expected = {int(reading.timestamp()) * 1000 for reading in readings}
    assert list(plan.between(start, end)) == sorted(t for t in expected if start <= t <= end)


@seeded
@given(unix, st.integers(1_600_000_000, 2_000_000_000))
def test_unix_expressions_agree_with_cronsim(cron, second):
    after = datetime.fromtimestamp(second, UTC)
    expected = [int(due.timestamp()) * 1000 for due in islice(CronSim(cron, after), 12)]
    assert upcoming(schedule(cron), after.isoformat(), 12) == expected


@seeded
@given(
    st.lists(st.text("0127*?/-,#LWMON", min_size=1, max_size=4), min_size=1, max_size=2), st.data()
)
def test_a_garbled_expression_works_or_is_refused(garbage, data):
    parts = data.draw(st.sampled_from(["0 0 * * *", "0 0 0 ? * MON *", "0 0 0 1 * ?"])).split()
    for text in garbage:
        parts[data.draw(st.integers(0, len(parts) - 1))] = text
    with suppress(Invalid):
        assert 0 < (schedule(" ".join(parts)).next_after(0) or 1) < FOR_EVER
