"""Holds the database against the due times, and against what executors really did."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from harness.faults.journal import Entry, message_of
from jobroll_admin.model.records import ACTIVE, OPEN, RETRIED, Run


class Plan(NamedTuple):
    """What a job owes. One with a parent owes a fire for each of the parent's successes."""

    due: range
    overlap: str
    shards: int
    parent: int | None
    priority: int
    limits: tuple["Limit", ...] = ()


class Limit(NamedTuple):
    """Of a job or a pool, which `name` tells apart."""

    name: str
    concurrency: int | None
    starts_a_second: int | None


class Write(NamedTuple):
    """One insert or update of a run's row."""

    run: int
    state: str
    claim: int


@dataclass
class History:
    plans: dict[int, Plan]
    runs: dict[int, Run]
    journal: list[Entry]
    writes: list[Write]
    ever_lost: set[int]
    """Includes the runs whose late result has replaced `lost`."""
    accepted: set[int]
    """The runs that triggers were answered with."""


@dataclass
class Verdict:
    violations: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By kind: fires, twice, overlap, result, open, accepted, order, writes, turns or limit."""
    fires: int = 0
    executed: int = 0
    lost_in_sending: int = 0
    """The first permitted exception: `lost`, and no executor ever started it."""
    overlapped_lost: int = 0
    """The second: a `lost` run was still running when its retry or the next fire started."""
    lost_with_executor: int = 0
    """Its executor was killed, so `lost` is the truth."""
    lost_and_found: int = 0
    most_passes: int = 0
    """The most turns that one job took while an idle job with no lower priority waited."""
    worst_pass: str = ""

    def summary(self):
        found = (f"{kind} ({len(all_)}): {all_[:5]}" for kind, all_ in self.violations.items())
        return "\n".join(found)


def check(history, *, passes_allowed=None):
    """Turns are judged only on request, since a frozen node may hold one job's lock for seconds."""
    verdict = Verdict()
    for rule in (
        *(_one_fire_each, _none_twice, _no_overlap, _results_stored, _all_ended, _count_lost),
        *(_accepted_work_runs, _earliest_starts_first, _waiting_is_free, _count_passes),
        *(_concurrency_holds, _rates_hold),
    ):
        rule(history, verdict)
    if passes_allowed is not None and verdict.most_passes > passes_allowed:
        verdict.violations["turns"].append(f"{verdict.worst_pass} {verdict.most_passes} times")
    return verdict


def _one_fire_each(history, verdict):
    by_job = defaultdict(list)
    for run in history.runs.values():
        by_job[run.job_id].append(run)
    for job, plan in history.plans.items():
        owed = Counter(plan.due)
        owed.update(_times_of_successful_fires(by_job[plan.parent]))
        asked_for = ("trigger", "rerun")
        firsts = [r for r in by_job[job] if r.attempt == 1 and r.triggered_by not in asked_for]
        for shard in range(plan.shards):
            # One record may stand for many due times, and for all of their shards.
            recorded = Counter(
                run.scheduled_at + number * plan.due.step
                for run in firsts
                if run.shard == shard or not run.shard_total
                for number in range(run.count)
            )
            for due in (owed - recorded) + (recorded - owed):
                what = f"job {job} shard {shard} has {recorded[due]} fires at {due}"
                verdict.violations["fires"].append(f"{what}, not {owed[due]}")
        verdict.fires += len(owed)


def _times_of_successful_fires(runs):
    shards = defaultdict(set)
    for run in runs:
        if run.state == "succeeded":
            shards[run.fire_id, run.scheduled_at, run.shard_total].add(run.shard)
    return [at for (_, at, total), done in shards.items() if len(done) == total]


def _none_twice(history, verdict):
    starts = Counter(entry.run for entry in history.journal if entry.kind == "start")
    verdict.executed = len(starts)
    attempts = {(r.fire_id, r.shard, r.attempt): r for r in history.runs.values()}
    for id, count in starts.items():
        if count > 1:
            verdict.violations["twice"].append(f"run {id} was started {count} times")
        run = history.runs.get(id)
        if run is None or run.state in ("skipped", "missed"):
            verdict.violations["fires"].append(f"run {id} was executed, but its record is {run}")
        elif run.triggered_by == "retry":
            before = attempts[run.fire_id, run.shard, run.attempt - 1]
            if before.state not in RETRIED and before.id not in history.ever_lost:
                verdict.violations["twice"].append(f"run {id} repeats the good run {before.id}")


def _no_overlap(history, verdict):
    slots = defaultdict(dict)
    for entry in history.journal:
        run = history.runs.get(entry.run)
        if entry.kind in ("died", "stopped"):
            for slot, running in slots.items():
                slots[slot] = {id: by for id, by in running.items() if by != entry.executor}
        elif run and entry.kind == "end":
            slots[run.job_id, run.shard].pop(run.id, None)
        elif run and entry.kind == "start" and history.plans[run.job_id].overlap != "allow":
            running = slots[run.job_id, run.shard]
            for other in running.keys() - {run.id}:
                # A node that wakes may send a run that was given up while it was frozen.
                if other in history.ever_lost or run.id in history.ever_lost:
                    verdict.overlapped_lost += 1
                else:
                    verdict.violations["overlap"].append(f"run {run.id} overlapped run {other}")
            running[run.id] = entry.executor


def _results_stored(history, verdict):
    acked = {entry.run for entry in history.journal if entry.kind == "acked"}
    stopped = {entry.executor for entry in history.journal if entry.kind == "stopped"}
    ends = {entry.run: entry for entry in history.journal if entry.kind == "end"}
    for run in history.runs.values():
        end = ends.get(run.id)
        if run.state in ("succeeded", "failed"):
            true = end and run.state == end.outcome
            if not (true and run.message.rstrip('"]').endswith(message_of(end.executor, run.id))):
                verdict.violations["result"].append(f"{run} is stored, but {end} happened")
        elif end and (run.id in acked or end.executor in stopped):
            verdict.violations["result"].append(f"{end} was delivered, but {run} is stored")


def _all_ended(history, verdict):
    for run in history.runs.values():
        if run.state in OPEN or not (run.finished_at and run.text):
            verdict.violations["open"].append(f"{run} has not ended with a reason")


def _count_lost(history, verdict):
    started = {entry.run for entry in history.journal if entry.kind == "start"}
    lost = {run.id for run in history.runs.values() if run.state == "lost"}
    verdict.lost_in_sending = len(lost - started)
    verdict.lost_with_executor = len(lost & started)
    verdict.lost_and_found = len(history.ever_lost - lost)


def _accepted_work_runs(history, verdict):
    for id in history.accepted - history.runs.keys():
        verdict.violations["accepted"].append(f"run {id} was accepted, and has no record")
    for run in history.runs.values():
        is_accepted = run.id in history.accepted or run.triggered_by == "retry"
        # A retry is skipped if the run before it turns out to have succeeded.
        may_skip = run.triggered_by == "retry" or history.plans[run.job_id].overlap == "skip"
        if is_accepted and (run.state == "missed" or (run.state == "skipped" and not may_skip)):
            verdict.violations["accepted"].append(f"{run} was accepted, and did not run")


def _earliest_starts_first(history, verdict):
    """Of a job's triggered runs, by the first claim of each. One transaction has one claim time."""
    latest, seen = {}, set()
    for write in history.writes:
        run = history.runs.get(write.run)
        if run and write.state == "sending" and run.id in history.accepted and run.id not in seen:
            seen.add(run.id)
            ahead, claim = latest.get((run.job_id, run.shard), (run, 0))
            if (ahead.due_at, ahead.id) <= (run.due_at, run.id):
                latest[run.job_id, run.shard] = run, write.claim
            elif claim != write.claim:
                verdict.violations["order"].append(f"run {ahead.id} started before run {run.id}")


def _waiting_is_free(history, verdict):
    """A waiting run may be split into shards, and may become a catch-up. Nothing else writes it."""
    states, rewrites = {}, Counter()
    for run, state, _ in history.writes:
        rewrites[run] += states.get(run) == state == "queued"
        states[run] = state
    for run, count in rewrites.items():
        if count > 2:
            verdict.violations["writes"].append(f"run {run} was written {count} times as it waited")


def _concurrency_holds(history, verdict):
    """By what executors did. A run that was called lost has given its place back."""
    running = defaultdict(set)
    for entry in history.journal:
        run = history.runs.get(entry.run)
        if not run or run.id in history.ever_lost or entry.kind not in ("start", "end"):
            continue
        for limit in history.plans[run.job_id].limits:
            _include(running[limit], run.id, entry.kind == "start")
            if limit.concurrency and len(running[limit]) > limit.concurrency:
                verdict.violations["limit"].append(f"{limit} had {running[limit]} at once")


def _rates_hold(history, verdict):
    """By the times of the claims, since a frozen executor starts at once all that it was sent."""
    starts = defaultdict(list)
    for run in history.runs.values():
        for limit in history.plans[run.job_id].limits:
            if limit.starts_a_second and run.started_at:
                starts[limit].append(run.started_at)
    for limit, times in starts.items():
        times.sort()
        for first, last in zip(times, times[limit.starts_a_second :], strict=False):
            if last - first < 1000:
                verdict.violations["limit"].append(f"{limit} was passed at {last}")


def _count_passes(history, verdict):
    """The writes of one transaction are in no useful order, so its claims count as one pass."""
    waiting, active = defaultdict(set), defaultdict(set)
    passes = defaultdict(lambda: defaultdict(set))
    for write in history.writes:
        if (run := history.runs.get(write.run)) is None:
            continue
        job, is_start = run.job_id, write.state == "sending" and run.id not in active[run.job_id]
        _include(waiting[job], run.id, write.state == "queued" and run.id in history.accepted)
        _include(active[job], run.id, write.state in ACTIVE)
        if not is_start:
            continue
        passes.pop(job, None)
        for other, runs in waiting.items():
            is_rival = runs and not active[other] and history.runs[next(iter(runs))].app == run.app
            if is_rival and history.plans[other].priority >= history.plans[job].priority:
                passes[other][job].add(write.claim)
                if len(passes[other][job]) > verdict.most_passes:
                    verdict.most_passes = len(passes[other][job])
                    verdict.worst_pass = f"job {job} of {run.app} passed job {other}"


def _include(ids, id, wanted):
    (ids.add if wanted else ids.discard)(id)
