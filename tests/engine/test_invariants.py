"""Random histories of one small fleet, with the promises checked after every step.

Set HISTORIES to try more of them.
"""

import itertools
import os
import random
from collections import Counter, defaultdict
from contextlib import suppress

import pytest
from sqlalchemy import select, update

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.db.tables import runs as tables
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.errors import Conflict, Invalid
from jobroll_admin.model.records import ACTIVE, OPEN
from jobroll_admin.runs import maps, queue
from jobroll_admin.runs.fan_in import match_of
from jobroll_admin.services.jobs.editor import patch_job
from jobroll_admin.services.runs import actions
from tests.support.world import address

EVERY = 10
STEPS = 80
SEEDS = range(int(os.environ.get("HISTORIES", 2)))
EDITS = {
    "shards": [1, 2, 3],
    "route": ["round", "hash", "lfu", "busyover", "broadcast"],
    "misfire": ["once", "skip", "all"],
    "grace": [5, 60],
    "timeout": [0, 5],
    "retries": [0, 2],
    "retry_delay": [0, 30],
    "retry_lost": [0, 1],
    "priority": [0, 0, 5],
    "jitter": [0, 25],
    "concurrency": [None, None, 1, 2],
    "rate": [None, None, "5/m"],
    "pool": [None, "pool"],
    "timezone": ["UTC", "Asia/Tokyo"],
}


class History:
    """`root` is never paused, so its due times are known. The others are edited freely."""

    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        self.overlap = self.random.choice(["queue", "skip", "replace"])
        self.first_due = (world.time // (EVERY * 1000) + 1) * EVERY * 1000
        self.root = world.job("root", every=EVERY, overlap=self.overlap)
        self.side = world.job("side", every=2 * EVERY)
        self.child = world.job("child", after=[self.root, self.side])
        self.map = world.job("map", map_over=self.side, pool=world.pool(concurrency=2))
        self.total = world.job("total", after=[self.map])
        self.jobs = [self.root, self.side, self.child, self.map, self.total]
        self.runs = []
        # With no XXL-JOB executor, whose window is large, the slots run out.
        self.only_workers = seed % 3 == 0
        self.boots = itertools.count()
        self.join(1, 2)

    def act(self):
        moves = [self.tick] * 5 + [self.finish] * 4 + [self.deliver] * 2 + [self.edit] * 3
        moves += [self.trigger, self.backfill, self.kill, self.rerun, self.churn, self.lose]
        moves += [self.dismiss, self.hold, self.finish_and_refill, self.finish_and_refill]
        moves += [self.trigger_inline] * 2
        with suppress(Conflict, Invalid):
            self.random.choice(moves)()
        self.runs = self.world.runs()

    def some(self, *states):
        found = [run for run in self.runs if not states or run.state in states]
        return self.random.sample(found, min(len(found), 3))

    def tick(self):
        answer = self.random.choice(
            ["accepted", "accepted", None, "not_sent", "unanswered", "refused"]
        )
        sent = self.world.step(self.random.choice([0, 1, 4, 11, 90]), answer=None)
        self.check_no_wake_was_lost()
        if answer:
            self.world.deliver(answer, *sent)

    def finish(self):
        outcome = self.random.choice(["succeeded", "succeeded", "failed"])
        value = str([0] * self.random.choice([0, 1, 3]))
        self.world.finish(*self.some(*ACTIVE, "lost"), outcome=outcome, value=value)

    def finish_and_refill(self):
        with self.world.inline_dispatch():
            self.finish()

    def hold(self):
        job = self.random.choice(self.jobs)
        actions.set_held(self.world.ctx, SYSTEM, job, self.random.random() < 0.3)

    def deliver(self):
        kind = self.random.choice(["accepted", "not_sent", "declined", "stopped"])
        self.world.deliver(kind, *self.some(*ACTIVE))

    def edit(self):
        job = self.random.choice(self.jobs)
        free = {"enabled": [True, False], "overlap": ["queue", "skip", "replace", "allow"]}
        edits = EDITS if job == self.root else EDITS | free
        fields = {n: self.random.choice(edits[n]) for n in self.random.sample(sorted(edits), 3)}
        patch_job(self.world.ctx, SYSTEM, job, fields)

    def trigger(self):
        at = self.random.choice([None, self.first_due])
        target = self.random.choice([None, None, None, address(1), address(2)])
        choices = {"delay": [0, 7000], "priority": [-1, 9], "key": ["k"], "params": ["[1, 2, 3]"]}
        options = {name: self.random.choice([None, *some]) for name, some in choices.items()}
        job = self.random.choice(self.jobs)
        self.world.trigger(job, scheduled_at=at, address=target, **options)

    def trigger_inline(self):
        with self.world.inline_dispatch():
            self.trigger()

    def backfill(self):
        now = self.world.time
        job, only_failed = self.random.choice(self.jobs), self.random.random() < 0.3
        parallel = None if job == self.root else self.random.choice([None, 2])
        self.world.backfill(job, now - 40_000, now, parallel=parallel, only_failed=only_failed)

    def kill(self):
        for run in self.some(*OPEN)[:1]:
            actions.kill(self.world.ctx, SYSTEM, run.id)

    def rerun(self):
        for run in self.some():
            self.world.rerun(run, downstream=self.random.random() < 0.3)

    def dismiss(self):
        for run in self.some("failed")[:1]:
            actions.dismiss(self.world.ctx, SYSTEM, run.id)

    def lose(self):
        for run in self.some(*ACTIVE)[:1]:
            self.world.lose(run)

    def churn(self):
        number = self.random.randint(1, 3)
        self.world.leave(number)
        if self.random.random() < 0.6:
            self.join(number)

    def join(self, *numbers):
        for number in numbers:
            own = {"boot": f"boot{next(self.boots)}", "slots": 2}
            self.world.join(number, **(own if number == 1 or self.only_workers else {}))

    def check_no_wake_was_lost(self):
        """Once the dispatcher is idle, making it look at every job must start nothing more."""
        wake_all = update(jobs).values(wake_at=self.world.time)
        self.world.ctx.db.write(lambda conn: conn.execute(wake_all))
        assert self.world.step(answer=None) == []

    def check_derived_tables(self):
        waiting = [run for run in self.runs if run.state == "queued"]
        active = [run for run in self.runs if run.state in ACTIVE]
        with self.world.ctx.db.read() as conn:
            assert set(conn.scalars(select(tables.queue.c.id))) == {run.id for run in waiting}
            slots = conn.execute(select(tables.slot_counts))
            taken = Counter({row.boot: row.taken for row in slots})
            assert taken == Counter(run.boot for run in active if run.boot)
            failures = conn.execute(select(tables.failures)).all()
            for job in conn.execute(select(jobs)):
                assert job.queued == sum(run.job_id == job.id for run in waiting)
                failed = [row.run_id for row in failures if row.job_id == job.id]
                assert job.failing_run == max(failed, default=None)
                is_busy = any(run.job_id == job.id for run in active)
                will_wake = job.wake_at or job.ready_app or job.starved_at or is_busy
                assert will_wake or job.held or not job.queued

    def check(self):
        self.check_derived_tables()
        missed = [run for run in self.runs if run.state == "missed"]
        assert all(run.origin in ("schedule", "catch-up") for run in missed)
        assert all(run.text for run in self.runs if run.state in ("skipped", "missed"))
        assert all(run.deadline for run in self.runs if run.stopping)
        # On an XXL-JOB executor, the replacing run is sent while the old one is still stopping.
        copies = Counter(
            run.shard
            for run in self.runs
            if run.job_id == self.root and run.state in ACTIVE
            if not (self.overlap == "replace" and run.stopping and not run.boot)
        )
        assert max(copies.values(), default=0) <= 1

    def settle(self):
        """With the schedules paused and the executors willing, every run must end."""
        world = self.world
        self.join(1, 2, 3)
        for job in self.jobs:
            patch_job(world.ctx, SYSTEM, job, {"enabled": False, "rate": None})
            actions.set_held(world.ctx, SYSTEM, job, False)
        for _ in range(200):
            world.step(31)
            self.runs = world.runs()
            if not any(run.state in OPEN for run in self.runs):
                return
            world.finish(*(run for run in self.runs if run.state in ACTIVE), value="[0]")
        pytest.fail(f"Still open: {[run for run in self.runs if run.state in OPEN]}")

    def due_times_on_record(self):
        return sorted(
            run.scheduled_at + n * EVERY * 1000
            for run in self.runs
            if run.job_id == self.root and run.triggered_by in ("schedule", "catch-up")
            if run.shard == 0
            for n in range(run.count)
        )

    def fires_of(self, job):
        """By what parents are matched on, whether each of the job's fires succeeded, in order."""
        shards = defaultdict(set)
        for run in self.runs:
            if run.state == "succeeded":
                shards[run.fire_id].add(run.shard)
        found = defaultdict(dict)
        for run in (run for run in self.runs if run.job_id == job):
            succeeded = 0 < run.shard_total <= len(shards[run.fire_id]) or run.fire.item_count == 0
            fires = found[match_of(run.fire)]
            fires[run.fire_id] = fires.get(run.fire_id) or succeeded
        return {match: [fires[id] for id in sorted(fires)] for match, fires in found.items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_through_a_random_history(world, seed, caplog, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(queue, "SHORT", 1)
        monkeypatch.setattr(maps, "PART_ITEMS", 2)
    history = History(world, seed)
    for _ in range(STEPS):
        history.act()
        history.check()
    due = list(range(history.first_due, world.time + 1, EVERY * 1000))
    history.settle()
    assert "cannot be dispatched" not in caplog.text
    assert history.due_times_on_record() == due
    of_root, of_side = map(history.fires_of, (history.root, history.side))
    followers = [run for run in history.runs if run.triggered_by == "parents"]
    children = {run.fire_id: run.fire for run in followers if run.job_id == history.child}
    fired = Counter(map(match_of, children.values()))
    totals = {run.fire_id: run.fire for run in followers if run.job_id == history.total}
    whole_maps = sum(map(sum, history.fires_of(history.map).values()))
    assert len(totals) == len({fire.parent_fires for fire in totals.values()}) == whole_maps
    assert all(run.item for run in history.runs if run.job_id == history.map and run.started_at)
    for match in of_root.keys() & of_side.keys():
        assert fired[match] or not (of_root[match][-1] and of_side[match][-1])
    # A parent that is fired again for a time may meet the other's earlier success, once.
    for match, count in fired.items():
        ours, theirs = sum(of_root[match]), sum(of_side[match])
        assert min(ours, theirs) > 0
        assert count < ours + theirs
