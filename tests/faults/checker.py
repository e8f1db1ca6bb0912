"""Holds the database against the due times, and against what executors really did."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from jobroll_admin.model.records import OPEN, RETRIED, Run
from tests.faults.journal import Entry, message_of


class Plan(NamedTuple):
    """What a job owes. One with a parent owes a fire for each of the parent's successes."""

    due: range
    overlap: str
    shards: int
    parent: int | None


@dataclass
class History:
    plans: dict[int, Plan]
    runs: dict[int, Run]
    journal: list[Entry]
    ever_lost: set[int]
    """Includes the runs whose late result has replaced `lost`."""


@dataclass
class Verdict:
    violations: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """By kind: fires, twice, overlap, result or open."""
    fires: int = 0
    executed: int = 0
    lost_in_sending: int = 0
    """The first permitted exception: `lost`, and no executor ever started it."""
    overlapped_lost: int = 0
    """The second: a `lost` run was still running when its retry or the next fire started."""
    lost_with_executor: int = 0
    """Its executor was killed, so `lost` is the truth."""
    lost_and_found: int = 0

    def summary(self):
        found = (f"{kind} ({len(all_)}): {all_[:5]}" for kind, all_ in self.violations.items())
        return "\n".join(found)


def check(history):
    verdict = Verdict()
    for rule in _one_fire_each, _none_twice, _no_overlap, _results_stored, _all_ended, _count_lost:
        rule(history, verdict)
    return verdict


def _one_fire_each(history, verdict):
    by_job = defaultdict(list)
    for run in history.runs.values():
        by_job[run.job_id].append(run)
    for job, plan in history.plans.items():
        owed = Counter(plan.due)
        owed.update({r.scheduled_at for r in by_job[plan.parent] if r.state == "succeeded"})
        firsts = [r for r in by_job[job] if r.attempt == 1 and r.triggered_by != "trigger"]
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


def _none_twice(history, verdict):
    starts = Counter(entry.run for entry in history.journal if entry.kind == "start")
    verdict.executed = len(starts)
    attempts = {(r.job_id, r.fire_key, r.shard, r.attempt): r for r in history.runs.values()}
    for id, count in starts.items():
        if count > 1:
            verdict.violations["twice"].append(f"run {id} was started {count} times")
        run = history.runs.get(id)
        if run is None or run.state in ("skipped", "missed"):
            verdict.violations["fires"].append(f"run {id} was executed, but its record is {run}")
        elif run.triggered_by == "retry":
            before = attempts[run.job_id, run.fire_key, run.shard, run.attempt - 1]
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
            if not (true and run.message.endswith(message_of(end.executor, run.id))):
                verdict.violations["result"].append(f"{run} is stored, but {end} happened")
        elif end and (run.id in acked or end.executor in stopped):
            verdict.violations["result"].append(f"{end} was delivered, but {run} is stored")


def _all_ended(history, verdict):
    for run in history.runs.values():
        if run.state in OPEN or not (run.finished_at and run.message):
            verdict.violations["open"].append(f"{run} has not ended with a reason")


def _count_lost(history, verdict):
    started = {entry.run for entry in history.journal if entry.kind == "start"}
    lost = {run.id for run in history.runs.values() if run.state == "lost"}
    verdict.lost_in_sending = len(lost - started)
    verdict.lost_with_executor = len(lost & started)
    verdict.lost_and_found = len(history.ever_lost - lost)
