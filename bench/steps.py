"""Raising the fire rate on one warm admin, and judging whether each step holds."""

import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from bench.admin import Admin
from bench.errors import BenchError
from bench.options import Options
from bench.output import say
from bench.processes import Usage
from bench.stubs import Arrival, Fleet
from bench.timing import percentile, sleep_until

PERIOD = 5
"""Every job is due once in this many seconds."""
FIRST_RATE, MAX_RATE, RATE_UNIT = 1000, 30_000, 100

_ON_TIME, _STORED_WITHIN = 1.0, 3.0
# Readings are taken this long before a whole second, in the lull ahead of its fires.
_LULL = 0.05


class Expected(NamedTuple):
    phase: int
    """The job is due in the epoch seconds that leave this remainder of PERIOD."""
    runs: int = 1


Load = Callable[[Admin, Fleet, range], Awaitable[dict[int, Expected]]]
"""Adds the jobs that take the rate from `range.start` to `range.stop`, and gives them by id."""


@dataclass
class Verdict:
    lateness: list[float]
    """In seconds, for every expected run. A missing one is infinitely late."""
    doubled: int
    unstored: int

    @property
    def p99(self) -> float:
        return percentile(self.lateness, 99)

    @property
    def missing(self) -> int:
        return self.lateness.count(math.inf)

    @property
    def holds(self) -> bool:
        return self.p99 <= _ON_TIME and not (self.missing or self.doubled or self.unstored)


def judge(
    arrivals: Iterable[Arrival], jobs: Mapping[int, Expected], window: range, unreported: set[int]
) -> Verdict:
    """Compare what arrived with what was due in the window's seconds.

    The wire does not carry the due time, so a run is put down to its job's latest one.
    """
    fires: defaultdict[tuple[int, int], list[Arrival]] = defaultdict(list)
    for arrival in arrivals:
        second = int(arrival.at)
        fires[arrival.job_id, second - (second - jobs[arrival.job_id].phase) % PERIOD].append(
            arrival
        )

    verdict = Verdict([], 0, 0)
    for job, (phase, runs) in jobs.items():
        for due in window[(phase - window.start) % PERIOD :: PERIOD]:
            came = fires[job, due]
            verdict.lateness += [arrival.at - due for arrival in came[:runs]]
            verdict.lateness += [math.inf] * (runs - len(came))
            verdict.doubled += len(came[runs:])
            verdict.unstored += sum(arrival.log_id in unreported for arrival in came)
    return verdict


@dataclass
class Step:
    rate: int
    verdict: Verdict
    cpu_us: float
    """The admin's, for each run."""
    pss_mb: float


async def climb(admin: Admin, load: Load, options: Options) -> list[Step]:
    """Take the steps in `options.rates`, or without any, go on until one does not hold."""
    fleet = await Fleet.start(admin)
    jobs: dict[int, Expected] = {}
    steps: list[Step] = []
    while rate := next_rate(steps, options.rates):
        try:
            jobs |= await load(admin, fleet, range(steps[-1].rate if steps else 0, rate))
            # XXL-JOB takes up a new job only after a period.
            settle = PERIOD + 1 if steps else max(options.warmup, PERIOD + 1)
            start = math.ceil(time.time()) + settle
            window = range(start, start + options.seconds)
            steps.append(await _take(admin, fleet, jobs, rate, window))
        except (BenchError, OSError) as error:
            if not steps:
                raise
            # An admin too busy to answer has reached its limit, and the earlier steps stand.
            say(f"  {rate:>6,}/s FAILS: {error}")
            break
    return steps


def held(steps: Iterable[Step]) -> int:
    return max((step.rate for step in steps if step.verdict.holds), default=0)


def next_rate(steps: list[Step], fixed: tuple[int, ...]) -> int | None:
    if fixed:
        return fixed[len(steps)] if len(steps) < len(fixed) else None
    if not steps:
        return FIRST_RATE
    last = steps[-1]
    if not last.verdict.holds or last.rate == MAX_RATE:
        return None
    # Each second's fires are due together, so lateness shows how much room is left. Use half.
    growth = min(max((1 + _ON_TIME / last.verdict.p99) / 2, 1.1), 2)
    return min(round(last.rate * growth / RATE_UNIT) * RATE_UNIT, MAX_RATE)


async def _take(
    admin: Admin, fleet: Fleet, jobs: Mapping[int, Expected], rate: int, window: range
) -> Step:
    usage = Usage(admin.pids)
    await sleep_until(window.start - _LULL)
    fleet.arrivals.clear()
    admin_cpu, own_cpu = -usage.cpu_seconds(), -time.process_time()
    say(f"  {rate:>6,}/s measuring")
    await sleep_until(window.stop - _LULL)
    admin_cpu, own_cpu = admin_cpu + usage.cpu_seconds(), own_cpu + time.process_time()
    await sleep_until(window.stop + _STORED_WITHIN - _LULL)
    verdict = judge(fleet.arrivals, jobs, window, await admin.unreported(fleet.app))

    microseconds_each = 1e6 / len(verdict.lateness)
    step = Step(rate, verdict, admin_cpu * microseconds_each, usage.pss_mb())
    say(
        f"  {rate:>6,}/s {'holds' if verdict.holds else 'FAILS'}: p99 {verdict.p99 * 1000:.0f} ms, "
        f"{verdict.missing} missing, {verdict.doubled} doubled, {verdict.unstored} not stored; "
        f"stubs {own_cpu * microseconds_each:.0f} us a run"
        + (f", admin {step.cpu_us:.0f} us and {step.pss_mb:.0f} MB" if admin.pids else "")
    )
    return step
