"""The geometry of bar charts. Lengths are percentages, so the SVG fits any width."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Generic, TypeVar

from jobroll_admin.model.records import FAILURES, Run, State
from jobroll_admin.times import MINUTE

T = TypeVar("T")

# One failure among a million successes must still be seen.
THINNEST = 2.0
# Lengths of time are round in seconds, minutes and hours, not in powers of ten.
ROUND_DURATIONS = (10, 20, 50, 100, 200, 500, 1000, 2000, 4000, 10_000, 20_000, 30_000, 60_000)


@dataclass(frozen=True)
class Bar(Generic[T]):
    subject: T
    pieces: list[tuple[State, float, float]]
    """Each has the state whose colour it takes, its distance from the top, and its height."""


@dataclass(frozen=True)
class Chart(Generic[T]):
    top: int
    bars: list[Bar[T]]


def hourly_chart(hours: Mapping[int, Counter[State]]) -> Chart[tuple[int, Counter[State]]]:
    top = _round_up(max(counts.total() for counts in hours.values()))
    return Chart(top, [_bar(hour, _simplified(hour[1]), top) for hour in hours.items()])


def duration_chart(some: Sequence[Run]) -> Chart[Run]:
    """`some` are newest first. Those that never started, or have not ended, are left out."""
    timed = [(run, took) for run in reversed(some) if (took := time_taken(run)) is not None]
    longest = max((took for _, took in timed), default=0)
    top = next((step for step in ROUND_DURATIONS if step >= longest), 0)
    top = top or _round_up(longest / MINUTE, least=2) * MINUTE
    return Chart(top, [_bar(run, {run.state: max(took, 1)}, top) for run, took in timed])


def time_taken(run: Run) -> int | None:
    return run.finished_at - run.started_at if run.finished_at and run.started_at else None


def _simplified(counts: Counter[State]) -> dict[State, int]:
    failed = sum(counts[state] for state in FAILURES)
    others = counts.total() - failed - counts["succeeded"]
    return {"failed": failed, "skipped": others, "succeeded": counts["succeeded"]}


def _bar(subject: T, amounts: Mapping[State, int], top: int) -> Bar[T]:
    pieces, floor = [], 100.0
    for state, amount in amounts.items():
        if amount:
            height = min(max(100 * amount / top, THINNEST), floor)
            floor -= height
            pieces.append((state, round(floor, 2), round(height, 2)))
    return Bar(subject, pieces)


def _round_up(value: float, least: int = 10) -> int:
    """To a number whose half is round too."""
    steps = (lead * 10**power for power in count() for lead in (1, 2, 4, 6, 8))
    return int(next(step for step in steps if step >= max(value, least)))
