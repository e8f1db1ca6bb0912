"""The metrics of the apps that a principal may see, in time that does not grow with the history."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, product
from typing import Any, NamedTuple

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from sqlalchemy import ColumnElement, Connection, func, select

from jobroll_admin.access.principal import SYSTEM, Principal
from jobroll_admin.context import Context
from jobroll_admin.db.planning import unindexed
from jobroll_admin.db.tables.alerts import metric_totals
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.registry import apps
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.model.records import ACTIVE, ENDED
from jobroll_admin.runs.totals import BUCKETS, SUM
from jobroll_admin.services.alerts.channels import list_stuck
from jobroll_admin.services.jobs.pools import list_pools
from jobroll_admin.services.jobs.queries import HAS_WAITING_RUNS
from jobroll_admin.services.nodes import list_nodes
from jobroll_admin.services.runs.task_load import TaskLoad, all_tasks


class Counted(NamedTuple):
    """A gauge that the database adds up, by app."""

    name: str
    meaning: str
    app: ColumnElement[str]
    condition: ColumnElement[bool]
    total: ColumnElement[Any] = func.count()


COUNTED = [
    Counted(
        "runs_queued",
        "Runs waiting to start.",
        jobs.c.app,
        HAS_WAITING_RUNS,
        func.sum(jobs.c.queued),
    ),
    Counted("runs_running", "Runs sent and not yet ended.", runs.c.app, runs.c.state.in_(ACTIVE)),
    Counted("jobs_failing", "Jobs with an unmended failure.", jobs.c.app, jobs.c.failing_run > 0),
    Counted(
        "jobs_starved",
        "Jobs with a run waiting for an executor.",
        jobs.c.app,
        jobs.c.starved_at > 0,
    ),
]
TASK_GAUGES: list[tuple[str, str, Callable[[TaskLoad], float]]] = [
    ("task_queued", "Runs waiting to start, due or not.", lambda task: task.queued),
    (
        "task_oldest_due_seconds",
        "How long the oldest run that is due has waited.",
        lambda task: (task.oldest_wait or 0) / 1000,
    ),
    ("task_running", "Runs sent and not yet ended.", lambda task: task.running),
    ("task_failures", "Failures that are neither mended nor dismissed.", lambda t: t.failures),
    ("task_held", "1 if the task is held.", lambda task: task.held),
]
POOL_GAUGES = {
    "running": "Runs of the pool's jobs that are sent and not yet ended.",
    "queued": "Runs of the pool's jobs that are waiting to start.",
    "concurrency": "The most runs that the pool allows at once.",
}


@dataclass
class Scrape(Collector):
    """Every app has every series, at zero if need be, so that rules see the first failure."""

    ctx: Context
    who: Principal

    def collect(self) -> Iterable[Metric]:
        with self.ctx.db.read() as conn:
            visible = select(apps.c.name).where(self.who.sees(apps.c.name)).order_by(apps.c.name)
            names = list(conn.scalars(visible))
            found = [*self._counters(conn, names), *self._gauges(conn, names)]
        return [*found, self._executors(names), *self._tasks(), *self._pools(), *self._own_health()]

    def _counters(self, conn: Connection, names: list[str]) -> Iterator[Metric]:
        of_apps = select(metric_totals).where(metric_totals.c.metric.in_(("runs", "lateness")))
        rows = conn.execute(of_apps.where(self.who.sees(metric_totals.c.app)))
        totals = Counter({(metric, app, label): total for metric, app, label, total in rows})
        ended = CounterMetricFamily("jobroll_runs", "Runs that ended.", labels=["app", "state"])
        for app, state in product(names, ENDED):
            ended.add_metric([app, state], totals["runs", app, state])
        yield ended
        lateness = HistogramMetricFamily(
            "jobroll_run_lateness_seconds", "From a run's due time to its sending.", labels=["app"]
        )
        for app in names:
            counts = accumulate(totals["lateness", app, bucket] for bucket in BUCKETS)
            buckets = list(zip(BUCKETS, counts, strict=True))
            lateness.add_metric([app], buckets, totals["lateness", app, SUM] / 1000)
        yield lateness

    def _gauges(self, conn: Connection, names: list[str]) -> Iterator[Metric]:
        for name, meaning, app, condition, total in COUNTED:
            key = unindexed(app)
            query = select(key, total).where(condition).group_by(key)
            counts = Counter({of: int(count) for of, count in conn.execute(query)})
            yield _gauge(name, meaning, ["app"], {(each,): counts[each] for each in names})

    def _executors(self, names: list[str]) -> Metric:
        membership = self.ctx.mirror.current()
        counts: dict[tuple[str, ...], int] = {}
        for app in names:
            members = membership.of(app).by_address.values()
            counts[app, "ready"] = sum(member.takes_work for member in members)
            counts[app, "draining"] = sum(member.draining for member in members)
        return _gauge("executors", "Executors, by whether they get work.", ["app", "state"], counts)

    def _tasks(self) -> Iterator[Metric]:
        labels = ["app", "task"]
        tasks = {(task.app, task.name): task for task in all_tasks(self.ctx, self.who)}
        for name, meaning, read in TASK_GAUGES:
            yield _gauge(name, meaning, labels, {key: read(task) for key, task in tasks.items()})
        starts = CounterMetricFamily("jobroll_task_starts", "Runs that were sent.", labels=labels)
        for key, task in tasks.items():
            starts.add_metric(key, task.starts)
        yield starts

    def _pools(self) -> Iterator[Metric]:
        pools = list_pools(self.ctx, self.who)
        for field, meaning in POOL_GAUGES.items():
            values = {(pool.app, pool.name): getattr(pool, field) for pool in pools}
            known = {key: value for key, value in values.items() if value is not None}
            yield _gauge(f"pool_{field}", meaning, ["app", "pool"], known)

    def _own_health(self) -> Iterator[Metric]:
        yield _gauge(
            "alerts_stuck",
            "Alerts waiting for a channel that is failing or missing.",
            ["app", "channel"],
            {(stuck.app, stuck.channel): stuck.count for stuck in list_stuck(self.ctx, self.who)},
        )
        if self.who.sees_all:
            working = sum(not node.problem for node in list_nodes(self.ctx, SYSTEM))
            yield _gauge("nodes", "Nodes whose engine is working.", [], {(): working})


def _gauge(name: str, meaning: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    gauge = GaugeMetricFamily(f"jobroll_{name}", meaning, labels=labels)
    for key, value in values.items():
        gauge.add_metric(key, value)
    return gauge
