"""Real nodes and executors on one database, and the evidence of what they did."""

from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property

from sqlalchemy import (
    BigInteger,
    Column,
    Integer,
    MetaData,
    String,
    Table,
    func,
    make_url,
    select,
    text,
)

from harness.admin import ACCESS_TOKEN
from harness.faults.checker import History, Limit, Plan, Write, check
from harness.faults.journal import HOLD, ITEMS, LIST, Journal
from harness.faults.processes import Executor, Node
from harness.faults.relay import Relay
from harness.waiting import wait_for
from jobroll_admin.access.principal import SYSTEM
from jobroll_admin.config import Settings
from jobroll_admin.context import Context
from jobroll_admin.db.connect import open_engine
from jobroll_admin.db.migrate import migrate
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.model.records import OPEN, Run
from jobroll_admin.model.spec import parse_pool, parse_spec
from jobroll_admin.runs.unit_of_work import RUNS
from jobroll_admin.services.jobs.editor import create_jobs, set_enabled
from jobroll_admin.services.jobs.pools import put_pool
from jobroll_admin.services.runs import triggers

# A run's row shows only how it ended, so the database is told to keep each write to it.
WRITES = Table(
    "writes",
    MetaData(),
    Column("number", Integer, primary_key=True),
    Column("run", BigInteger),
    Column("state", String(16)),
    Column("claim", BigInteger),
)
NOTE = "INSERT INTO writes (run, state, claim) VALUES (NEW.id, NEW.state, NEW.claim)"
ON_WRITES = [f"CREATE TRIGGER on_{w} AFTER {w} ON runs FOR EACH ROW" for w in ("insert", "update")]
TRIGGERS = {
    "sqlite": [f"{on_write} BEGIN {NOTE}; END" for on_write in ON_WRITES],
    "mysql": [f"{on_write} {NOTE}" for on_write in ON_WRITES],
    "postgresql": [
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql "
        f"AS 'BEGIN {NOTE}; RETURN NULL; END'",
        *(f"{on_write} EXECUTE FUNCTION note()" for on_write in ON_WRITES),
    ],
}
POOL = {"concurrency": 4, "rate": "40/s"}


class Cluster(ExitStack):
    """With no `server` it is one node on SQLite. The harness itself never goes through a relay."""

    def __init__(
        self, folder, server=None, *, nodes=1, lease=4, sweep=None, heartbeat=0.5, relays=True
    ):
        super().__init__()
        sweep = sweep or lease / 8
        self.folder, self.server, self.lease = folder, server, lease
        self.url = server.create_database() if server else f"sqlite:///{folder}/jobroll.db"
        self.ctx = Context(Settings(database_url=self.url))
        self.callback(self.ctx.db.close)
        self.journal = self.enter_context(closing(Journal(folder / "journal")))
        self.nodes = [
            self._node(n, relays, dead_seconds=lease, sweep_seconds=sweep) for n in range(nodes)
        ]
        self.executors = []
        self.accepted = set()
        self._heartbeat = heartbeat
        self._jobs = {}

    def start(self, *nodes, migrated=True):
        """These nodes at once, or else all. Unless `migrated`, they race to make the schema."""
        if migrated:
            migrate(self.ctx.db.url)
        nodes = nodes or self.nodes
        for node in nodes:
            node.start(wait=False)
        for node in nodes:
            node.wait_until_healthy()
        self.ctx.db.write(WRITES.create)
        for statement in TRIGGERS[self.dialect]:
            self.ctx.db.write(lambda conn, statement=statement: conn.execute(text(statement)))
        return self

    @cached_property
    def dialect(self):
        return self.ctx.db.engine.dialect.name

    @contextmanager
    def database_stopped(self):
        self.server.stop()
        try:
            yield
        finally:
            self.server.start()
            self.reconnect()

    def reconnect(self):
        """After a short outage, the harness's own connections are too fresh to be checked first."""
        self.ctx.db.close()

    def worker(self, app="ours", *habits, **env):
        return self._executor("worker", app, habits, env)

    def xxl_executor(self, app="theirs", *habits, **env):
        return self._executor("xxl_executor", app, habits, env)

    def addresses(self):
        apps = self.ctx.mirror.current().apps.values()
        return {address for members in apps for address in members.by_address}

    def wait_for_executors(self):
        listed = [e for e in self.executors if e.process and "unlisted" not in e.habits]
        wait_for(lambda: len(self.addresses()) >= len(listed), "the executors to register")

    def mixed_fleet(self):
        """Ours by push and by pull, and one of XXL-JOB's, all busy with the usual jobs."""
        fleet = self.worker(), self.worker("ours", "pull"), self.xxl_executor()
        self.wait_for_executors()
        self.add_usual_jobs("ours")
        self.add_usual_jobs("theirs")
        self.add_backlog("ours"), self.add_backlog("theirs")
        return fleet

    def add_jobs(self, app, count=1, **fields):
        """Returns their ids. A job is due `every` so many seconds, `at` a time, or `after` one."""
        names = [f"job-{len(self._jobs) + number}" for number in range(count)]
        specs = [parse_spec({"app": app, "name": n, "handler": "work"} | fields) for n in names]
        ids = create_jobs(self.ctx, SYSTEM, specs)
        self._jobs |= zip(ids, specs, strict=True)
        return ids

    def add_usual_jobs(self, app):
        """A job of each kind that crashes could trip up, due every second."""
        [parent] = self.add_jobs(app, every=1, params="0.4", retries=1, retry_delay=0)
        self.add_jobs(app, after=[parent], overlap="allow")
        self.add_jobs(app, every=1, params="1.3", overlap="skip")
        self.add_jobs(app, every=1, params="flaky", retries=2, retry_delay=0, shards=2)
        self.add_jobs(app, every=1, grace=1, misfire="skip")
        self.add_jobs(app, every=1, grace=1, misfire="all")

    def add_backlog(self, app, count=5):
        """Accepted work that waits through the faults, and that no grace may end."""
        [job] = self.add_jobs(app, params="0.2", grace=0, misfire="skip")
        self.enqueue(job, count)

    def add_limited_jobs(self, app):
        """Tasks and a scheduled job, with limits of their own and a pool. Returns the tasks."""
        put_pool(self.ctx, SYSTEM, parse_pool({"app": app, "name": "pool"} | POOL))
        task = {"task": True, "overlap": "allow", "retry_lost": 3}
        self.add_jobs(app, every=1, params="0.1", pool="pool", shards=2)
        ids = self.add_jobs(app, **task, pool="pool", concurrency=2)
        ids += self.add_jobs(app, **task, pool="pool") + self.add_jobs(app, **task, rate="20/s")
        return [self._jobs[id] for id in ids]

    def add_map(self):
        """A list, a map over it and a child of that, due every second. Returns the map's id."""
        [listed] = self.add_jobs("ours", every=1, params=LIST, retry_lost=3)
        [mapped] = self.add_jobs("ours", map_over=listed, params="flaky", retries=3, retry_delay=0)
        self.add_jobs("ours", after=[mapped], overlap="allow")
        return mapped

    def trigger(self, app, **fields):
        """Fire a new job once, and return its run's id."""
        return self.enqueue(*self.add_jobs(app, **fields))[0]

    def enqueue(self, job_id, count=1):
        """Trigger a job so many times, and return the ids of its runs."""
        ids = [id for _ in range(count) for id in triggers.trigger(self.ctx, SYSTEM, job_id)]
        self.accepted.update(ids)
        return ids

    def hold(self, app, **fields):
        """Start a run that lasts until the journal is released, and return its id."""
        run_id = self.trigger(app, params=HOLD, **fields)
        wait_for(lambda: run_id in self.journal.runs(), f"run {run_id} to start")
        return run_id

    @contextmanager
    def holding(self, lock):
        """Run this statement in a transaction that no time limit ends."""
        engine = open_engine(self.ctx.db.url, unlimited=True)
        try:
            with engine.connect() as conn:
                conn.exec_driver_sql(lock)
                yield
        finally:
            engine.dispose()

    def runs(self, *where):
        with self.ctx.db.read() as conn:
            return [Run(*row) for row in conn.execute(RUNS.where(*where).order_by(runs.c.id))]

    def wait_for_run(self, run_id, *states, seconds=60):
        found = runs.c.id == run_id, runs.c.state.in_(states)
        return wait_for(lambda: self.runs(*found), f"run {run_id} to be {states}", seconds)[0]

    def ever_lost(self):
        return set(self._column(select(WRITES.c.run).where(WRITES.c.state == "lost")))

    def wait_for_progress(self, seconds=120):
        """Until every recurring job has succeeded with a fire that is not yet due."""
        recurring = {id for id, spec in self._jobs.items() if spec.every}
        newest = self._column(select(func.coalesce(func.max(runs.c.id), 0)))[0]
        query = select(runs.c.job_id).where(runs.c.id > newest, runs.c.state == "succeeded")

        def all_succeeded():
            recurring.difference_update(self._column(query.where(among(runs.c.job_id, recurring))))
            return not recurring

        wait_for(all_succeeded, "every job to succeed", seconds)

    def settle(self, seconds=120):
        """Pause the jobs, let their runs end and the executors leave, and return the evidence."""
        self.journal.release()
        began = self.ctx.db.now()
        set_enabled(self.ctx, SYSTEM, [id for id, s in self._jobs.items() if s.every], False)
        paused = range(began, self.ctx.db.now() + 1)
        # The checker will say what did not end.
        with suppress(AssertionError):
            wait_for(self._is_quiet, seconds=seconds)
        for executor in self.executors:
            executor.stop()
        stored = {run.id: run for run in self.runs()}
        with self.ctx.db.read() as conn:
            writes = [Write(*row[1:]) for row in conn.execute(WRITES.select().order_by("number"))]
        plans = self._plans(stored, paused)
        return History(plans, stored, self.journal.read(), writes, self.ever_lost(), self.accepted)

    def verify(self):
        """The cluster is working again, and has kept its promises."""
        self.wait_for_progress()
        return self.check()

    def check(self, **options):
        verdict = check(self.settle(), **options)
        assert not verdict.violations, verdict.summary()
        assert verdict.executed
        return verdict

    def _is_quiet(self):
        """No late result is on its way, which could fire a child, and no run is open."""
        lost = {run.id for run in self.runs(runs.c.state == "lost")}
        late = any(lost.intersection(each.runs()) for each in self.executors if each.process)
        return not (late or self._column(select(runs.c.id).where(runs.c.state.in_(OPEN)).limit(1)))

    def _plans(self, stored, paused):
        with self.ctx.db.read() as conn:
            created = dict(conn.execute(select(jobs.c.id, jobs.c.created_at)).all())
        # A due time that passed while the jobs were being paused may go either way.
        until = dict.fromkeys(created, paused.start)
        for run in stored.values():
            step = 1000 * (self._jobs[run.job_id].every or 0)
            if (last := run.scheduled_at + (run.count - 1) * step) in paused:
                until[run.job_id] = max(until[run.job_id], last)
        return {id: _plan(spec, created[id], until[id]) for id, spec in self._jobs.items()}

    def _column(self, query):
        with self.ctx.db.read() as conn:
            return conn.scalars(query).all()

    def _node(self, number, has_relay, **settings):
        url, relay = self.url, None
        if self.server and has_relay:
            relay = self.enter_context(closing(Relay(make_url(url).port)))
            url = make_url(url).set(port=relay.port)
        node = Node(self.folder / f"node-{number}", relay, database_url=str(url), **settings)
        return self.enter_context(closing(node))

    def _executor(self, kind, app, habits, env):
        first = len(self.executors) % len(self.nodes)
        shared = {
            "JOBROLL_ADMIN_URL": ",".join(n.url for n in self.nodes[first:] + self.nodes[:first]),
            "JOBROLL_ACCESS_TOKEN": ACCESS_TOKEN,
            "JOBROLL_HEARTBEAT_SECONDS": str(self._heartbeat),
            "JOBROLL_STATE_DIR": str(self.folder / f"state-{len(self.executors)}"),
        }
        self.executors.append(Executor(kind, app, habits, self.journal, shared | env))
        self.callback(self.executors[-1].kill)
        return self.executors[-1].start()


def _plan(spec, created_at, paused_at):
    """Worked out here, so that the product's schedules are not their own judge."""
    due = range(0)
    if spec.every:
        step, origin = spec.every * 1000, _millis(spec.starts_at) if spec.starts_at else 0
        first = max(origin, created_at + step - (created_at - origin) % step)
        due = range(first, paused_at + 1, step)
    elif spec.at:
        due = range(_millis(spec.at), _millis(spec.at) + 1)
    shards, parent = ITEMS if spec.map_over else spec.shards, next(iter(spec.parents), None)
    limits = (
        [_limit(spec.name, spec.concurrency, spec.rate)] if spec.concurrency or spec.rate else []
    )
    limits += [_limit(f"the pool of {spec.app}", **POOL)] if spec.pool else []
    return Plan(due, spec.overlap, shards, parent, spec.priority, tuple(limits))


def _limit(name, concurrency, rate):
    return Limit(name, concurrency, rate and int(rate.removesuffix("/s")))


def _millis(moment):
    return round(moment.timestamp() * 1000)
