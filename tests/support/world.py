"""The services on a real database, with time, sending and executors in the test's hands."""

from contextlib import contextmanager
from datetime import datetime

from harness.admin import ACCESS_TOKEN
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.delivery.clients import Delivery, StartRequest, StopRequest
from jobroll_admin.delivery.health import Availability
from jobroll_admin.delivery.recorder import record_deliveries
from jobroll_admin.dispatch.dispatcher import Dispatcher
from jobroll_admin.dispatch.fair_queue import FairQueue
from jobroll_admin.maintenance.pruner import find_expired
from jobroll_admin.model.reasons import because
from jobroll_admin.model.spec import parse_pool, parse_spec
from jobroll_admin.registry.heartbeats import make_beat, store_beats
from jobroll_admin.registry.members import Details
from jobroll_admin.runs import state_machine
from jobroll_admin.runs.results import Submission, store_reports
from jobroll_admin.runs.totals import Lateness
from jobroll_admin.services.jobs.editor import create_jobs, patch_job
from jobroll_admin.services.jobs.pools import put_pool
from jobroll_admin.services.jobs.queries import get_job
from jobroll_admin.services.runs import backfills, redo, triggers
from jobroll_admin.services.runs.listing import list_runs
from jobroll_admin.services.runs.queries import get_run
from jobroll_admin.times import to_millis
from jobroll_executor.wire import Report, Result

APP = "billing"


def millis(text):
    return to_millis(datetime.fromisoformat(text))


def address(number):
    return f"http://127.0.0.1:{9000 + number}/"


class FakeSender:
    """Requests pile up here instead of being sent."""

    def __init__(self, db):
        self.db = db
        self.requests = []
        self.lateness = Lateness()
        self.health = Availability()
        self.window = 100_000

    def availability(self):
        return self.health

    def room_in_window(self, member):
        return self.window

    def wait_for_room(self):
        pass

    def send(self, requests, claimed_at):
        self.requests += requests
        self.lateness.observe((each.run for each in requests), self.db.now())


class World:
    def __init__(self, ctx, start="2030-03-04T05:00:00.500Z"):
        self.ctx = ctx
        self.sender = FakeSender(ctx.db)
        self.dispatcher = self.new_dispatcher()
        self.time = millis(start)
        ctx.db.clock.now = lambda: self.time

    def new_dispatcher(self):
        """As another node has, or this one after a restart."""
        ctx = self.ctx
        return Dispatcher(ctx.runs, ctx.mirror, ctx.tokens, FairQueue(ctx.mirror, self.sender))

    @contextmanager
    def inline_dispatch(self):
        """As in the web process, triggers and results send what they can by themselves."""
        self.ctx.fair_queue = FairQueue(self.ctx.mirror, self.sender)
        try:
            yield
        finally:
            self.ctx.fair_queue = None

    def beat(self, number=1, app=APP, kind="alive", runs=None, **details):
        runs = (runs or []) if details.get("boot") else None
        store_beats(
            self.ctx.db, [make_beat(kind, (app, address(number)), Details(**details), runs)]
        )

    def join(self, *numbers, **details):
        for number in numbers or [1]:
            self.beat(number, **details)

    def leave(self, number=1, **details):
        self.beat(number, kind="removal", **details)

    def job(self, name="job", **fields):
        spec = parse_spec({"app": APP, "name": name, "handler": "work"} | fields)
        return create_jobs(self.ctx, SYSTEM, [spec])[0]

    def get_job(self, job_id):
        return get_job(self.ctx, SYSTEM, job_id)

    def trigger(self, job_id, idempotency_key=None, **options):
        wanted = [triggers.Trigger(**options)]
        return triggers.trigger_many(
            self.ctx, SYSTEM, job_id, wanted, idempotency_key=idempotency_key
        )[0]

    def enqueue(self, job_id, count, **options):
        wanted = [triggers.Trigger(**options)] * count
        return [ids[0] for ids in triggers.trigger_many(self.ctx, SYSTEM, job_id, wanted)]

    def pool(self, name="pool", **limits):
        put_pool(self.ctx, SYSTEM, parse_pool({"app": APP, "name": name} | limits))
        return name

    def backfill(self, job_id, start, end=None, **options):
        return backfills.backfill(self.ctx, SYSTEM, job_id, start, end or start, **options).runs

    def rerun(self, run, **options):
        return redo.rerun(self.ctx, SYSTEM, getattr(run, "id", run), **options)

    def patch(self, job_id, **fields):
        return patch_job(self.ctx, SYSTEM, job_id, fields)

    def drain(self):
        """Let every run that can start succeed. Returns them in the order that they were sent."""
        done = []
        while sent := self.step():
            self.finish(*sent)
            done += sent
        return done

    def start(self, job_id, **options):
        """Trigger a job, and return its one run once an executor has it."""
        [run_id] = self.trigger(job_id, **options)
        self.step()
        return run_id

    def step(self, seconds=0, answer="accepted"):
        """Let time pass and the dispatcher catch up. Returns the runs that it sent."""
        self.time += round(seconds * 1000)
        requests = self.sender.requests
        before = len(requests)
        while True:
            count = len(requests)
            self.dispatcher._overdue_at = 0
            if self.dispatcher.run_once() > 0 and len(requests) == count:
                break
        sent = [each.run for each in requests[before:] if isinstance(each, StartRequest)]
        if answer:
            self.deliver(answer, *sent)
        return sent

    def deliver(self, answer, *runs):
        has_reason = answer not in ("accepted", "stopped")
        why = because("hung_up", address="there") if has_reason else None
        record_deliveries(self.ctx.runs, [Delivery(answer, run, why) for run in runs])

    @property
    def asked_to_stop(self):
        return [each.run.id for each in self.sender.requests if isinstance(each, StopRequest)]

    def finish(self, *runs, outcome="succeeded", **fields):
        results = [Result(getattr(run, "id", run), outcome, **fields) for run in runs]
        self.report(Report(results))

    def lose(self, run):
        run = self.run(run)

        def end(work):
            work.lock([run.job_id])
            why = because("executor_vanished", address=run.address)
            state_machine.lose(work, work.get_runs([run.id])[run.id], why)

        self.ctx.runs.transact(end)

    def prune(self):
        for deletion in find_expired(self.ctx):
            self.ctx.db.write(deletion)

    def report(self, report, token=ACCESS_TOKEN):
        refill = self.ctx.fair_queue and self.ctx.fair_queue.refill
        store_reports(self.ctx.runs, [Submission(self.ctx.tokens.scope(token), report)], refill)

    def run(self, run_id):
        return get_run(self.ctx, SYSTEM, getattr(run_id, "id", run_id))

    def runs(self, job_id=None):
        """Oldest first."""
        return list_runs(self.ctx, SYSTEM, job_id=job_id, limit=20_000).items[::-1]

    def states(self, job_id=None):
        return [run.state for run in self.runs(job_id)]
