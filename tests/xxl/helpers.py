"""Driving a real admin through its services, from the test's own process."""

import itertools

from harness.waiting import wait_for
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.model.spec import parse_spec
from jobroll_admin.services.jobs.editor import create_jobs
from jobroll_admin.services.runs import actions, triggers
from jobroll_admin.services.runs.log_reader import LogReader
from jobroll_admin.services.runs.queries import get_run
from jobroll_admin.xxl.live_logs import LiveLogs

_numbers = itertools.count()


class Jobs:
    def __init__(self, admin, app):
        self.ctx, self.app = admin.ctx, app
        self.logs = LogReader(self.ctx, LiveLogs(self.ctx).read)

    def create(self, handler="work", **fields):
        fields = {"app": self.app, "name": f"job-{next(_numbers)}", "handler": handler} | fields
        return create_jobs(self.ctx, SYSTEM, [parse_spec(fields)])[0]

    def trigger(self, job_id, params=None):
        return triggers.trigger(self.ctx, SYSTEM, job_id, params=params)

    def start(self, handler="work", params="", **fields):
        """Create a job and trigger it. Returns the run's id."""
        return self.trigger(self.create(handler, **fields), params)[0]

    def kill(self, run_id):
        actions.kill(self.ctx, SYSTEM, run_id)

    def run(self, run_id):
        return get_run(self.ctx, SYSTEM, run_id)

    def log(self, run_id, offset=0):
        return self.logs.read(SYSTEM, run_id, offset)

    def wait(self, run_id, condition):
        wait_for(lambda: condition(self.run(run_id)), f"run {run_id}")
        return self.run(run_id)

    def running(self, run_id):
        return self.wait(run_id, lambda run: run.state == "running")

    def ended(self, run_id):
        return self.wait(run_id, lambda run: run.finished_at)
