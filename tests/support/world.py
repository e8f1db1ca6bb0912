"""The services on a real database, with time, sending and executors in the test's hands."""

from contextlib import contextmanager
from datetime import datetime
from functools import partial

from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.dispatch.dispatcher import Dispatcher
from jobroll_admin.dispatch.routing import Obstacles
from jobroll_admin.engine.express import start_at_once
from jobroll_admin.engine.parcels import Parcel, Recall, news_of
from jobroll_admin.model.spec import parse_spec
from jobroll_admin.registry.heartbeats import make_beat, store_beats
from jobroll_admin.registry.members import Details
from jobroll_admin.runs import state_machine as transitions
from jobroll_admin.runs.deliveries import record_deliveries
from jobroll_admin.runs.results import Submission, store_reports
from jobroll_admin.runs.unit_of_work import in_ledger
from jobroll_admin.services.jobs.editor import create_jobs
from jobroll_admin.services.jobs.queries import get_job
from jobroll_admin.services.runs import actions
from jobroll_admin.services.runs.queries import get_run, list_runs
from jobroll_admin.times import to_millis
from jobroll_executor.wire import Report, Result
from tests.support.admin import ACCESS_TOKEN

APP = "billing"


def millis(text):
    return to_millis(datetime.fromisoformat(text))


def address(number):
    return f"http://127.0.0.1:{9000 + number}/"


class World:
    """It is also the dispatcher's Post: mail piles up here instead of being sent."""

    recoveries = 0

    def __init__(self, ctx, start="2030-03-04T05:00:00.500Z"):
        self.ctx = ctx
        self.mail = []
        self.blocked = Obstacles()
        self.dispatcher = Dispatcher(ctx, self)
        self.time = millis(start)
        ctx.db.clock.now = lambda: self.time

    def obstacles(self):
        return self.blocked

    def wait_for_room(self):
        pass

    def send(self, mail, made_at):
        self.mail += mail

    @contextmanager
    def express(self):
        """Triggers are made as in the web process, which sends what it can by itself."""
        plain, self.ctx.express = self.ctx.express, partial(start_at_once, self)
        try:
            yield
        finally:
            self.ctx.express = plain

    def beat(self, number=1, app=APP, kind="alive", runs=None, **details):
        runs = (runs or []) if details.get("boot") else None
        store_beats(self.ctx, [make_beat(kind, (app, address(number)), Details(**details), runs)])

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

    def trigger(self, job_id, **options):
        return actions.trigger(self.ctx, SYSTEM, job_id, **options)

    def start(self, job_id, **options):
        """Trigger a job, and return its one run once an executor has it."""
        [run_id] = self.trigger(job_id, **options)
        self.step()
        return run_id

    def step(self, seconds=0, news="taken"):
        """Let time pass and the dispatcher catch up. Returns the runs that it sent."""
        self.time += round(seconds * 1000)
        before = len(self.mail)
        while True:
            count = len(self.mail)
            self.dispatcher._overdue_at = 0
            if self.dispatcher.run_once() > 0 and len(self.mail) == count:
                break
        sent = [each.run for each in self.mail[before:] if isinstance(each, Parcel)]
        if news:
            self.deliver(news, *sent)
        return sent

    def deliver(self, kind, *runs):
        record_deliveries(self.ctx, [news_of(run, kind, "because") for run in runs])

    @property
    def recalled(self):
        return [each.run.id for each in self.mail if isinstance(each, Recall)]

    def finish(self, *runs, outcome="succeeded", **fields):
        results = [Result(getattr(run, "id", run), outcome, **fields) for run in runs]
        self.report(Report(results))

    def lose(self, run):
        run = self.run(run)

        def end(ledger):
            ledger.lock([run.job_id])
            transitions.end(ledger, ledger.get([run.id])[run.id], "lost", "Gone.")

        in_ledger(self.ctx, end)

    def report(self, report, token=ACCESS_TOKEN):
        store_reports(self.ctx, [Submission(self.ctx.tokens.scope(token), report)])

    def run(self, run_id):
        return get_run(self.ctx, SYSTEM, getattr(run_id, "id", run_id))

    def runs(self, job_id=None):
        """Oldest first."""
        return list_runs(self.ctx, SYSTEM, job_id=job_id, limit=20_000).items[::-1]

    def states(self, job_id=None):
        return [run.state for run in self.runs(job_id)]
