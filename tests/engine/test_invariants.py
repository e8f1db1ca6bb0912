"""Random histories of one small fleet, with the promises checked after every step."""

import random
from collections import Counter, defaultdict
from contextlib import suppress

import pytest
from sqlalchemy import select

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.engine import backlog
from jobroll_admin.errors import Conflict, Invalid
from jobroll_admin.model.records import ACTIVE, OPEN
from jobroll_admin.services.jobs.editor import patch_job
from jobroll_admin.services.runs import actions

EVERY = 10
STEPS = 80
EDITS = {
    "shards": [1, 2, 3],
    "route": ["round", "hash", "lfu", "busyover", "broadcast"],
    "misfire": ["once", "skip", "all"],
    "grace": [5, 60],
    "timeout": [0, 5],
    "retries": [0, 2],
    "retry_delay": [0, 30],
    "jitter": [0, 25],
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
        self.jobs = [self.root, self.side, self.child]
        self.runs = []

    def act(self):
        moves = [self.tick] * 5 + [self.finish] * 4 + [self.deliver] * 2 + [self.edit] * 3
        moves += [self.trigger, self.backfill, self.kill, self.rerun, self.churn, self.lose]
        moves += [self.trigger_express] * 2
        with suppress(Conflict, Invalid):
            self.random.choice(moves)()
        self.runs = self.world.runs()

    def some(self, *states):
        found = [run for run in self.runs if not states or run.state in states]
        return self.random.sample(found, min(len(found), 3))

    def tick(self):
        news = self.random.choice(["taken", "taken", None, "unsent", "unknown", "refused"])
        self.world.step(self.random.choice([0, 1, 4, 11, 90]), news)

    def finish(self):
        outcome = self.random.choice(["succeeded", "succeeded", "failed"])
        self.world.finish(*self.some(*ACTIVE, "lost"), outcome=outcome)

    def deliver(self):
        kind = self.random.choice(["taken", "unsent", "declined", "deferred", "stopped"])
        self.world.deliver(kind, *self.some(*ACTIVE))

    def edit(self):
        job = self.random.choice(self.jobs)
        free = {"enabled": [True, False], "overlap": ["queue", "skip", "replace", "allow"]}
        edits = EDITS if job == self.root else EDITS | free
        fields = {n: self.random.choice(edits[n]) for n in self.random.sample(sorted(edits), 3)}
        patch_job(self.world.ctx, SYSTEM, job, fields)

    def trigger(self):
        at = self.random.choice([None, self.first_due])
        self.world.trigger(self.random.choice(self.jobs), scheduled_at=at)

    def trigger_express(self):
        with self.world.express():
            self.trigger()

    def backfill(self):
        now = self.world.time
        actions.backfill(self.world.ctx, SYSTEM, self.random.choice(self.jobs), now - 40_000, now)

    def kill(self):
        for run in self.some(*OPEN)[:1]:
            actions.kill(self.world.ctx, SYSTEM, run.id)

    def rerun(self):
        for run in self.some():
            actions.rerun(self.world.ctx, SYSTEM, run.id)

    def lose(self):
        for run in self.some(*ACTIVE)[:1]:
            self.world.lose(run)

    def churn(self):
        number = self.random.randint(1, 3)
        self.world.leave(number)
        if self.random.random() < 0.6:
            self.world.join(number, boot=f"at{self.world.time}" if number == 1 else None)

    def check(self):
        queued = Counter(run.job_id for run in self.runs if run.state == "queued")
        retrying = Counter(
            run.job_id for run in self.runs if (run.state, run.triggered_by) == ("queued", "retry")
        )
        busy = {run.job_id for run in self.runs if run.state in ACTIVE}
        with self.world.ctx.db.read() as conn:
            for job in conn.execute(select(jobs)):
                assert (job.queued, job.retrying) == (queued[job.id], retrying[job.id])
                assert not job.queued or job.wake_at or job.id in busy, "nothing will wake it"
        assert all(run.message for run in self.runs if run.state in ("skipped", "missed"))
        assert all(run.deadline for run in self.runs if run.stopping)
        # A run that is being replaced on someone else's executor is displaced by the next itself.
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
        world.join(2, 3)
        for job in self.jobs:
            patch_job(world.ctx, SYSTEM, job, {"enabled": False})
        for _ in range(200):
            world.step(31)
            self.runs = world.runs()
            if not any(run.state in OPEN for run in self.runs):
                return
            world.finish(*(run for run in self.runs if run.state in ACTIVE))
        pytest.fail(f"Still open: {[run for run in self.runs if run.state in OPEN]}")

    def due_times_on_record(self):
        return sorted(
            run.scheduled_at + n * EVERY * 1000
            for run in self.runs
            if run.job_id == self.root and run.triggered_by in ("schedule", "catch-up")
            if run.shard == 0
            for n in range(run.count)
        )

    def whole_successes(self, job):
        shards = defaultdict(set)
        won = [run for run in self.runs if (run.job_id, run.state) == (job, "succeeded")]
        for run in won:
            shards[run.root_key].add(run.shard)
        return {run.root_key for run in won if len(shards[run.root_key]) >= run.shard_total}


def times_of(keys):
    return Counter(key.partition(".")[0] for key in keys)


@pytest.mark.parametrize("seed", range(2))
def test_the_promises_hold_through_a_random_history(world, seed, caplog, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(backlog, "FRONT", 3)
    world.join(1, boot="first"), world.join(2)
    history = History(world, seed)
    for _ in range(STEPS):
        history.act()
        history.check()
    due = list(range(history.first_due, world.time + 1, EVERY * 1000))
    history.settle()
    assert "cannot be dispatched" not in caplog.text
    assert history.due_times_on_record() == due
    of_root, of_side = map(history.whole_successes, (history.root, history.side))
    fired = {run.root_key for run in history.runs if run.triggered_by == "parents"}
    assert fired >= of_root & of_side
    # A parent that is fired again for a time may meet the other's earlier success, once.
    for time, count in times_of(fired).items():
        ours, theirs = times_of(of_root)[time], times_of(of_side)[time]
        assert min(ours, theirs) > 0
        assert count < ours + theirs
