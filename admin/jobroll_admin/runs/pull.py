"""Work for executors that the admin cannot reach, which they come and fetch.

The engine claims their runs like any other. A claimed run simply stays on offer until a later
poll lists it as held, so a reply that never arrived costs nothing.
"""

from sqlalchemy import select

from jobroll_admin.context import Context
from jobroll_admin.db.sets import among
from jobroll_admin.db.tables.jobs import jobs
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.runs.deliveries import Delivery, record_deliveries
from jobroll_admin.runs.ledger import RUNS
from jobroll_admin.runs.records import ACTIVE, Run
from jobroll_admin.runs.work import assignments
from jobroll_admin.watch import Watch
from jobroll_executor.wire import PULL_SCHEME, Pull, Stop, Work

# How soon a run claimed by another node is noticed. This node's engine says so at once.
LOOK_SECONDS = 0.2
RUNS_PER_REPLY = 200

UNDELIVERED = (runs.c.state == "sending") | runs.c.unconfirmed
ON_OFFER = (runs.c.state.in_(ACTIVE), UNDELIVERED | runs.c.stopping.is_not(None))

Offers = dict[str, set[tuple[int, int, bool]]]
"""By boot: each run's id and claim, and whether it is to stop."""


class PullDesk:
    def __init__(self, ctx: Context, places: int) -> None:
        self._ctx = ctx
        self.watch = Watch("pull-watch", self._look, LOOK_SECONDS, places)

    def serve(self, pull: Pull) -> tuple[Work, bool]:
        """Also returns whether the wait was refused for lack of a place."""
        work, known = self._collect(pull)
        if work.runs or work.stops or pull.wait <= 0:
            return work, False
        if not self.watch.wait(lambda seen: not seen.get(pull.boot, known) <= known, pull.wait):
            return work, True
        return self._collect(pull)[0], False

    def _collect(self, pull: Pull) -> tuple[Work, set[tuple[int, int, bool]]]:
        ctx, held, stopping = self._ctx, set(pull.runs), set(pull.stopping)
        query = RUNS.where(runs.c.app == pull.app, runs.c.boot == pull.boot, *ON_OFFER)
        with ctx.db.read() as conn:
            offered = [Run(*row) for row in conn.execute(query.order_by(runs.c.id))]
            to_start = [run for run in offered if not run.stopping]
            fresh = [run for run in to_start if (run.id, run.claim) not in held][:RUNS_PER_REPLY]
            versions = select(jobs.c.id, jobs.c.version)
            rows = conn.execute(versions.where(among(jobs.c.id, {run.job_id for run in fresh})))
            rules = ctx.rules.load(conn, {id: version for id, version in rows})  # noqa: C416
            new = assignments(conn, [(run, rules[run.job_id]) for run in fresh])
        if taken := [run for run in to_start if (run.id, run.claim) in held]:
            record_deliveries(ctx, [Delivery("taken", r.job_id, r.id, r.claim) for r in taken])
        stops = [Stop(r.id, r.stopping) for r in offered if r.stopping and r.id not in stopping]
        return Work(pull.boot, new, stops), {(r.id, r.claim, bool(r.stopping)) for r in offered}

    def _look(self) -> Offers:
        query = select(runs.c.boot, runs.c.id, runs.c.claim, runs.c.stopping).where(
            runs.c.address.startswith(PULL_SCHEME), *ON_OFFER
        )
        offers: Offers = {}
        with self._ctx.db.read() as conn:
            for boot, id, claim, stopping in conn.execute(query):
                offers.setdefault(boot, set()).add((id, claim, bool(stopping)))
        return offers
