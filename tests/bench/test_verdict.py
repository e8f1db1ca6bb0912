"""The benchmark's judge must notice each way in which a step can fail."""

import pytest

from bench.steps import Expected, Step, judge, next_rate
from bench.stubs import Arrival

JOBS = {job: Expected(job % 5) for job in range(100)}
WINDOW = range(1002, 1017)


def arrivals(late=0.2):
    """Every job's runs from before the window until after it."""
    due = [(job, second) for second in range(995, 1020) for job in JOBS if job % 5 == second % 5]
    return [Arrival(job, job * 10_000 + second, at=second + late) for job, second in due]


def test_a_step_holds_when_every_run_comes_once_and_on_time():
    verdict = judge(arrivals(), JOBS, WINDOW, set())
    assert verdict.holds
    assert len(verdict.lateness) == 300
    assert verdict.p99 == pytest.approx(0.2)


def test_late_runs_fail_a_step():
    verdict = judge(arrivals(late=1.5), JOBS, WINDOW, set())
    assert (verdict.holds, verdict.missing, verdict.p99) == (False, 0, 1.5)


def test_one_missing_run_fails_a_step():
    verdict = judge([run for run in arrivals() if run.log_id != 51_010], JOBS, WINDOW, set())
    assert (verdict.holds, verdict.missing) == (False, 1)


def test_one_doubled_run_fails_a_step():
    verdict = judge([*arrivals(), Arrival(5, 1, at=1010.3)], JOBS, WINDOW, set())
    assert (verdict.holds, verdict.doubled) == (False, 1)


def test_an_unstored_result_fails_a_step_only_if_it_was_due_in_the_window():
    assert not judge(arrivals(), JOBS, WINDOW, {51_010}).holds
    assert judge(arrivals(), JOBS, WINDOW, {31_018}).holds


def test_a_fire_of_several_runs_needs_them_all():
    assert judge(arrivals(), JOBS | {5: Expected(0, runs=2)}, WINDOW, set()).missing == 3


@pytest.mark.parametrize(("late", "rate"), [(0.125, 2000), (0.5, 1500), (0.99, 1100), (1.5, None)])
def test_the_rate_rises_by_less_as_lateness_nears_the_limit(late, rate):
    step = Step(1000, judge(arrivals(late), JOBS, WINDOW, set()), 0, 0)
    assert next_rate([step], ()) == rate
