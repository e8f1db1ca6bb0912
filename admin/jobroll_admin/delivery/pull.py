"""Work for executors that the admin cannot reach, which they come and fetch.

The engine claims their runs like any other. One that is still `sending` has surely not been
fetched, so it can go elsewhere if its executor stays away. One that has been handed over stays on
offer until a later poll lists it as held, so a reply that never arrived costs nothing.
"""

from functools import partial

from sqlalchemy import select

from jobroll_admin.context import Context
from jobroll_admin.db.tables.runs import runs
from jobroll_admin.model.records import ACTIVE, Run
from jobroll_admin.runs import state_machine as transitions
from jobroll_admin.runs.deliveries import Delivery, record_deliveries
from jobroll_admin.runs.unit_of_work import RUNS, Ledger, in_ledger
from jobroll_admin.runs.work import assignments
from jobroll_admin.watch import Watch
from jobroll_executor.wire import PULL_SCHEME, Assignment, Pull, Stop, Work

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
        waited = self.watch.wait(lambda seen: not seen.get(pull.boot, known) <= known, pull.wait)
        # It may have died while it waited, so it gets its work only by asking once more.
        return work, not waited

    def _collect(self, pull: Pull) -> tuple[Work, set[tuple[int, int, bool]]]:
        held, stopping = set(pull.runs), set(pull.stopping)
        query = RUNS.where(runs.c.app == pull.app, runs.c.boot == pull.boot, *ON_OFFER)
        with self._ctx.db.read() as conn:
            offered = [Run(*row) for row in conn.execute(query.order_by(runs.c.id))]
        to_start = [run for run in offered if not run.stopping]
        if taken := [run for run in to_start if (run.id, run.claim) in held]:
            news = [Delivery("taken", run.job_id, run.id, run.claim) for run in taken]
            record_deliveries(self._ctx, news)
        fresh = [run for run in to_start if (run.id, run.claim) not in held][:RUNS_PER_REPLY]
        new = in_ledger(self._ctx, partial(_hand_over, fresh)) if fresh else []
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


def _hand_over(offered: list[Run], ledger: Ledger) -> list[Assignment]:
    ledger.lock({run.job_id for run in offered})
    claims = {(run.id, run.claim) for run in offered}
    current = ledger.get([run.id for run in offered]).values()
    still_its = [run for run in current if run.state in ACTIVE and (run.id, run.claim) in claims]
    for run in still_its:
        if run.state == "sending":
            transitions.doubt(ledger, run, f"{run.address} has only just fetched it")
    return assignments(ledger.conn, [(run, ledger.jobs[run.job_id].rules) for run in still_its])
