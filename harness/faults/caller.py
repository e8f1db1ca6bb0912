"""A program that keeps enqueueing tasks and redoing steps of a pipeline while the faults go on."""

import itertools
import threading
from contextlib import suppress

from sqlalchemy import func, select

from harness.admin import ACCESS_TOKEN
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.services.runs.redo import rerun
from jobroll_executor import JobrollError
from jobroll_executor.calls.rest import Rest
from jobroll_executor.credentials import AdminAccess
from jobroll_executor.replies import Fired

PAUSE_SECONDS = 0.1
CALLS_AT_ONCE = 2
REDO_EVERY = 20


class Caller:
    """It calls for as long as its `with` lasts. The cluster learns which calls were stored."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._tasks = cluster.add_limited_jobs("ours") + cluster.add_limited_jobs("theirs")
        self._map = cluster.add_map()
        self._rest = Rest(AdminAccess(tuple(node.url for node in cluster.nodes), ACCESS_TOKEN))
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_calling)
        self.acknowledged = 0

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        self._rest.close()

    def _keep_calling(self):
        for number, task in enumerate(itertools.cycle(self._tasks), 1):
            with suppress(JobrollError):
                self._enqueue(task, f"call {number}")
                if number % REDO_EVERY == 0:
                    self._redo()
            if self._stopping.wait(PAUSE_SECONDS):
                return

    def _enqueue(self, task, idempotency_key):
        calls = [{"params": "0.05"}] * CALLS_AT_ONCE
        body = {"app": task.app, "job": {"name": task.name}, "calls": calls}
        headers = {"Idempotency-Key": idempotency_key}
        fired = self._rest.post("/tasks/enqueue", Fired, body, repeatable=True, headers=headers)
        self._cluster.accepted.update(fired.runs)
        self.acknowledged += len(fired.runs)

    def _redo(self):
        ctx = self._cluster.ctx
        done = runs.c.job_id == self._map, runs.c.state == "succeeded"
        with ctx.db.read() as conn:
            newest = conn.scalar(select(func.max(runs.c.id)).where(*done))
        if newest:
            rerun(ctx, SYSTEM, newest, downstream=True)
